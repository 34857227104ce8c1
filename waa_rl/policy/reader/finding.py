"""Finds a name among the lines of text that were read off a screen."""

import math
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from waa_rl.actions.types import Point
from waa_rl.episode import Box, Observation
from waa_rl.policy.reader.ocr import OCR, Line

_LEAST_LIKENESS = 0.88
_LOOKALIKES = str.maketrans("il|!0", "1111o")
_PART_OF_A_LINE = 0.2  # is taken off a match that leaves other words on its line
_MOST_STRAY_LETTERS = 2  # A tick box or an icon before a name is read as a letter or two.
_BESIDE, _NTH = "beside ", re.compile(r"(.*) \(([2-9])\)")
_FIELD_CONTRAST, _MAX_FIELD_GAP = 6, 400
_FIELD_INSET = 22  # GTK ignores a click on the padding of a spin button, which is 14 pixels wide.
_MOST_MISS, _MOST_WORDS = 400, 16


class Match(NamedTuple):
    score: float
    box: Box


@lru_cache(2**16)
def _plain(text: str) -> str:
    """Without what OCR often gets wrong: case, spaces, punctuation, and letters that look alike."""
    return re.sub(r"[\W_]", "", text.casefold().translate(_LOOKALIKES)) or text


def _likeness(one: str, other: str) -> float:
    is_near = min(len(one), len(other)) >= _LEAST_LIKENESS * max(len(one), len(other)) - 1
    return _ratio(one, other) if is_near else 0.0


@lru_cache(2**18)
def _ratio(one: str, other: str) -> float:
    """Names that differ only in a number are different things."""
    matcher = SequenceMatcher(None, one, other, autojunk=False)
    has_same_digits = re.findall("[2-9]", one) == re.findall("[2-9]", other)
    return matcher.ratio() if has_same_digits and matcher.quick_ratio() >= _LEAST_LIKENESS else 0.0


def _matches(name: str, lines: Sequence[Line]) -> Iterator[Match]:
    wanted = _plain(name)
    for line in lines:
        words = [_plain(word.text) for word in line]
        for first in range(len(line)):
            for last in range(first, min(len(line), first + len(name.split()) + 2)):
                if (score := _likeness(wanted, "".join(words[first : last + 1]))) >= _LEAST_LIKENESS:
                    is_whole = (
                        max(len("".join(rest)) for rest in (words[:first], words[last + 1 :])) <= _MOST_STRAY_LETTERS
                    )
                    yield Match(score - (not is_whole) * _PART_OF_A_LINE, (*line[first].box[:2], *line[last].box[2:]))


def _middle(box: Box) -> Point:
    return (box[0] + box[2]) // 2, (box[1] + box[3]) // 2


def _holds(box: Box, point: Point) -> bool:
    return box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]


def bare_name(phrase: str) -> str:
    """The name in a phrase, as a task would write it."""
    return " ".join(_NTH.sub(r"\1", phrase.removeprefix(_BESIDE)).split()).rstrip(".…: ") or phrase


class Reader:
    """`screens` are always those of an episode so far, of which the last is the current one."""

    def _places(self, name: str, screens: Sequence[Observation]) -> list[Box]:
        """Where the name is. Of equal matches the newest is first, as it is in the menu or dialog that has opened."""
        found: list[Match] = []
        for match in sorted(_matches(name, OCR.lines(screens[-1])), reverse=True):
            if not any(_holds(other.box, _middle(match.box)) for other in found):
                found.append(match)

        def age(match: Match) -> int:
            earlier = (_matches(name, OCR.lines(screen)) for screen in screens[:-1])
            return sum(any(_holds(one.box, _middle(match.box)) for one in matches) for matches in earlier)

        if len(found) > 1:
            found.sort(key=lambda one: (one.score < _LEAST_LIKENESS, age(one), -one.score, one.box[1], one.box[0]))
        return [match.box for match in found]

    def find(self, phrase: str, screens: Sequence[Observation]) -> Point | None:
        """Where to click for `NAME`, `NAME (2)` or `beside NAME`. None if the name is not on the screen."""
        name, number = phrase.removeprefix(_BESIDE), 1
        if nth := _NTH.fullmatch(name):
            name, number = nth[1], int(nth[2])
        for box in self._places(name, screens)[number - 1 : number]:
            return _field_beside(box, screens[-1]) if phrase.startswith(_BESIDE) else _middle(box)
        return None

    def phrase_for(self, name: str, point: Point, screens: Sequence[Observation]) -> str:
        """The phrase that comes nearest to a demonstrated click on the widget of this name."""
        name = bare_name(name)
        choices = [(float(_MOST_MISS), name)]
        for number, box in enumerate(self._places(name, screens)[:9], 1):
            phrase = name if number == 1 else f"{name} ({number})"
            nearest = min(max(point[0], box[0]), box[2]), min(max(point[1], box[1]), box[3])
            choices.append((_miss(nearest, point), phrase))
            if point[0] > box[2] and (field := _field_beside(box, screens[-1])):
                choices.append((_miss(field, point), _BESIDE + phrase))
        return min(choices)[1]

    def shown_of(self, text: str, screen: Observation) -> list[str]:
        """The runs of words in `text` that are whole lines of the screen, in the text's order."""
        words = text.split()
        runs = {
            (first, last): _plain("".join(words[first:last]))
            for first in range(len(words))
            for last in range(first + 1, min(len(words), first + _MOST_WORDS) + 1)
            if _plain(words[first]).isalnum() and _plain(words[last - 1]).isalnum()
        }
        found = set()
        for line in OCR.lines(screen):
            readings = [_plain("".join(word.text for word in line[skip:])) for skip in _strays(line)]
            scored = ((_likeness(run, one), span) for span, run in runs.items() for one in readings)
            score, span = max(scored, default=(0, (0, 0)))
            if score >= _LEAST_LIKENESS and len(runs[span]) > 1:
                found.add(span)
        outermost = (one for one in found if not any(o != one and o[0] <= one[0] and one[1] <= o[1] for o in found))
        return list(dict.fromkeys(" ".join(words[first:last]).rstrip(".,") for first, last in sorted(outermost)))


def _strays(line: Line) -> range:
    """How many words at the start of the line may be a tick box or an icon."""
    return range(2 if len(line) > 1 and len(line[0].text) <= _MOST_STRAY_LETTERS else 1)


def _miss(found: Point, wanted: Point) -> float:
    """Widgets are wide and low, so a miss upwards counts for more."""
    return math.hypot(found[0] - wanted[0], 10 * (found[1] - wanted[1]))


def _field_beside(label: Box, screen: Observation) -> Point | None:
    """A point just inside the first thing to the right of a label."""
    start, row = label[2] + 5, _middle(label)[1]
    pixels = np.asarray(screen.image.crop((start, row, start + _MAX_FIELD_GAP, row + 1)).convert("L"), dtype=int)[0]
    edges = np.flatnonzero(np.abs(pixels - pixels[0])[: max(0, screen.size[0] - start)] > _FIELD_CONTRAST)
    return (min(start + int(edges[0]) + _FIELD_INSET, screen.size[0] - 1), row) if len(edges) else None
