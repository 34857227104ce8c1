"""Reads the text on a screenshot with Tesseract.

Tesseract's own layout analysis is made for printed pages, and takes a second for a screen. So the screen is cut into
short lines here, and each distinct line is read only once. Most lines of a screen were on an earlier one.
"""

import hashlib
import io
import os
import subprocess
import threading
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage

from waa_rl.episode import Box, Observation
from waa_rl.errors import UserError

_LEAST_CONTRAST = 40  # of 255, between neighbouring pixels
_RULE_HEIGHT = 19  # An upright edge this long belongs to a frame, and not to a letter.
_WORD_GAP = 9
_HEIGHTS, _LEAST_WIDTH = range(7, 25), 4
_ENLARGED, _MARGIN = 3, 12
_KEPT_LINES, _KEPT_SCREENS = 100_000, 4096


class Word(NamedTuple):
    text: str
    box: Box


Line = tuple[Word, ...]
Pixels = NDArray[np.uint8]


def _line_boxes(grey: Pixels) -> list[Box]:
    """Letters are full of short upright edges, which a frame or a plain background lacks."""
    edges = np.abs(np.diff(grey.astype(np.int16), axis=1)) > _LEAST_CONTRAST
    rules = ndimage.maximum_filter1d(ndimage.minimum_filter1d(edges, _RULE_HEIGHT, axis=0), _RULE_HEIGHT + 4, axis=0)
    joined = ndimage.maximum_filter1d(edges & ~rules, _WORD_GAP, axis=1)
    found = ndimage.find_objects(ndimage.label(joined)[0])
    spare = _WORD_GAP // 2
    boxes = ((across.start + spare, down.start, across.stop - spare + 1, down.stop) for down, across in found)
    return [box for box in boxes if box[3] - box[1] in _HEIGHTS and box[2] - box[0] >= _LEAST_WIDTH]


def _page(piece: Pixels) -> Image.Image:
    """Tesseract reads best what is large, and dark on white."""
    ink = np.abs(piece.astype(np.int16) - int(np.median(piece)))
    image = Image.fromarray((255 - ink * (255 / max(1, ink.max()))).astype(np.uint8))
    image = image.resize((_ENLARGED * image.width, _ENLARGED * image.height), Image.Resampling.BICUBIC)
    return ImageOps.expand(image, _MARGIN, 255)


def _recognised(pieces: list[Pixels]) -> list[list[tuple[str, int, int]]]:
    """The words of each piece, with their left and right ends. Each piece is a page, so none affects another."""
    first, *others = map(_page, pieces)
    first.save(pages := io.BytesIO(), "TIFF", save_all=True, append_images=others)
    command = "tesseract stdin stdout --psm 7 --dpi 300 -l eng -c tessedit_do_invert=0 tsv"
    variables = os.environ | {"OMP_THREAD_LIMIT": "1"}
    done = subprocess.run(command.split(), input=pages.getvalue(), capture_output=True, env=variables, check=False)
    if done.returncode:
        raise UserError(f"Tesseract failed: {done.stderr.decode()[-300:].strip()} Run: apt install tesseract-ocr-eng")
    words: list[list[tuple[str, int, int]]] = [[] for _ in pieces]
    for row in done.stdout.decode().splitlines()[1:]:
        _, page, _, _, _, _, left, _, width, _, _, text = row.split("\t")
        if text.strip():
            start = int(left) - _MARGIN
            words[int(page) - 1].append((text, start // _ENLARGED, (start + int(width)) // _ENLARGED))
    return words


class Ocr:
    """A reading depends on the pixels alone, so all policies of a process share `OCR` and what it remembers."""

    def __init__(self) -> None:
        self._pieces: LRUCache[bytes, list[tuple[str, int, int]]] = LRUCache(_KEPT_LINES)
        self._screens: LRUCache[str, list[Line]] = LRUCache(_KEPT_SCREENS)
        self._lock = threading.Lock()

    def lines(self, screen: Observation) -> list[Line]:
        """From the top of the screen to its bottom."""
        with self._lock:
            if screen.digest not in self._screens:
                self._screens[screen.digest] = self._read(np.asarray(screen.image.convert("L")))
            return self._screens[screen.digest]

    def _read(self, grey: Pixels) -> list[Line]:
        boxes = _line_boxes(grey)
        pieces = [
            grey[max(0, top - 2) : bottom + 2, max(0, left - 1) : right + 1] for left, top, right, bottom in boxes
        ]
        keys = [hashlib.sha256(repr(piece.shape).encode() + piece.tobytes()).digest() for piece in pieces]
        if new := {key: piece for key, piece in zip(keys, pieces, strict=True) if self._pieces.get(key) is None}:
            self._pieces.update(zip(new, _recognised(list(new.values())), strict=True))
        return [
            tuple(Word(text, (left + start, top, left + end, bottom)) for text, start, end in self._pieces[key])
            for key, (left, top, _, bottom) in zip(keys, boxes, strict=True)
            if self._pieces[key]
        ]


OCR = Ocr()
