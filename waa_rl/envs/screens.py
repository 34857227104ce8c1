"""Whether two screenshots show the same state, and whether one shows anything."""

import numpy as np
from numpy.typing import NDArray

from waa_rl.episode import Observation

_POINTER_WIDTH, _POINTER_HEIGHT = 13, 21  # the arrow that WAA's guest pastes, tip at its top left
_LARGEST_POINTER = 48  # on Linux that guest pastes the real pointer, of any shape
_CARET_WIDTH, _CARET_HEIGHT = 2, 48
# A wedge and not the arrow's whole box: a box that was just ticked lies right under the pointer.
_ARROW = np.arange(_POINTER_WIDTH)[None, :] <= np.arange(_POINTER_HEIGHT)[:, None] + 2

Pixels = NDArray[np.uint32]


def pixels(observation: Observation, stride: int = 1) -> Pixels:
    """One number for each `stride`-th pixel of each `stride`-th row."""
    width, height = observation.size
    packed = np.frombuffer(observation.image.tobytes("raw", "RGBX"), np.uint32).reshape(height, width)
    return np.ascontiguousarray(packed[::stride, ::stride])


def changed(a: Observation, b: Observation, a_pixels: Pixels, b_pixels: Pixels, stride: int = 1) -> NDArray[np.bool_]:
    """Where two screens of one size differ, outside their clocks and pointers."""
    mask: NDArray[np.bool_] = a_pixels != b_pixels
    for observation in (a, b):
        for box in observation.volatile:
            left, top, right, bottom = (-(-edge // stride) for edge in box)
            mask[top:bottom, left:right] = False
        if observation.pointer is not None:
            x, y = observation.pointer
            arrow = _ARROW[-y % stride :: stride, -x % stride :: stride]
            under = mask[-(-y // stride) :, -(-x // stride) :][: arrow.shape[0], : arrow.shape[1]]
            under &= ~arrow[: under.shape[0], : under.shape[1]]
    return mask


def at_most_a_caret(mask: NDArray[np.bool_], stride: int = 1) -> bool:
    """Whether all that changed fits in one thin upright bar."""
    rows = np.flatnonzero(mask.any(axis=1))
    if not rows.size:
        return True
    if (rows[-1] - rows[0]) * stride >= _CARET_HEIGHT:
        return False
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(axis=0))
    return bool((columns[-1] - columns[0]) * stride < _CARET_WIDTH)


def blank(observation: Observation) -> bool:
    """One flat colour but for the pointer, which the guest pastes on a dead display too."""
    packed = pixels(observation)
    height, width = packed.shape
    corners = np.sort(packed[[0, 0, -1, -1], [0, -1, 0, -1]])
    marked = packed != corners[1]  # the pointer covers one corner at most
    rows, columns = np.flatnonzero(marked.any(axis=1)), np.flatnonzero(marked.any(axis=0))
    if not rows.size:
        return True
    (top, bottom), (left, right) = rows[[0, -1]], columns[[0, -1]]
    if max(bottom - top, right - left) >= _LARGEST_POINTER:
        return False
    x, y = observation.pointer or (-width, -height)
    where_it_was_left = left - 4 <= x <= right + 4 and top - 4 <= y <= bottom + 4
    upright, cut_off = bottom - top > right - left, bottom == height - 1 or right == width - 1
    return bool(where_it_was_left or upright or cut_off)


def same_state(a: Observation, b: Observation) -> bool:
    """Equal but for the clock, the pointer and a blinking caret.

    No share of equal pixels could decide this: a ticked box changes fewer pixels than the clock does.
    """
    if a.digest == b.digest:
        return True
    return a.size == b.size and at_most_a_caret(changed(a, b, pixels(a), pixels(b)))
