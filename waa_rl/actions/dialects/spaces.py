"""Coordinate spaces. Each dialect declares its own; none is guessed from the size of a number."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from waa_rl.actions.types import InvalidAction, Point, Size


@dataclass(frozen=True)
class Frame:
    """What a reply is read against."""

    screen: Size
    shown: Size
    """The size of the resized image that the model saw."""
    pointer: Point | None = None


class Space(ABC):
    @abstractmethod
    def extent(self, frame: Frame) -> Size:
        """The coordinates of the screen's bottom right corner."""

    def describe(self, frame: Frame) -> str:
        width, height = self.extent(frame)
        return f"x runs from 0 at the left to {width} at the right, y from 0 at the top to {height} at the bottom."

    def read(self, x: object, y: object, frame: Frame) -> Point:
        (extent_x, extent_y), (width, height) = self.extent(frame), frame.screen
        return _to_pixel(x, extent_x, width), _to_pixel(y, extent_y, height)

    def write(self, x: int, y: int, frame: Frame) -> tuple[float, float]:
        (extent_x, extent_y), (width, height) = self.extent(frame), frame.screen
        return self._from_pixel(x, extent_x, width), self._from_pixel(y, extent_y, height)

    def _from_pixel(self, pixel: int, extent: int, length: int) -> float:
        """The whole number that reads back nearest to `pixel`."""
        below = pixel * extent // length
        return min((below, below + 1), key=lambda value: abs(_to_pixel(value, extent, length) - pixel))


class Fractions(Space):
    def extent(self, frame: Frame) -> Size:
        return 1, 1

    def _from_pixel(self, pixel: int, extent: int, length: int) -> float:
        """The shortest decimal that reads back as `pixel`."""
        candidates = (round((pixel + 0.5) / length, digits) for digits in range(1, 9))
        return next(value for value in candidates if _to_pixel(value, extent, length) == pixel)


class Thousandths(Space):
    def extent(self, frame: Frame) -> Size:
        return 1000, 1000


class ShownPixels(Space):
    def extent(self, frame: Frame) -> Size:
        return frame.shown


def _to_pixel(value: object, extent: int, length: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InvalidAction("a coordinate is missing or is not a number")
    if not 0 <= value <= extent:
        raise InvalidAction(f"a coordinate lies outside 0 to {extent}")
    return min(int(value * length / extent), length - 1)
