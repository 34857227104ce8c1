"""Decides whether another wording of an instruction asks for the same change.

An audit plays a task's steps, and cannot test its words. So a wording may differ only in words that join the labels.
"""

import re
from collections.abc import Iterable

from waa_rl.authoring.capture.parameters import alone, holds

_ON = frozenset({"on", "enable", "enabled", "activate", "tick"})
_OFF = frozenset({"off", "disable", "disabled", "deactivate", "untick", "uncheck"})
_ACTING = (_ON | _OFF) - {"on", "off"} | {
    *("pick", "choose", "select", "click", "press", "apply", "run", "use"),
    *("set", "change", "switch", "turn", "toggle", "adjust", "make"),
}
_JOINING = """
    a an the its it this that please i you we would like want need could can should be is so sure and then next finally
    to in into inside within under of for at as with using via through go open navigate find
    setting settings option menu tab page dialog box checkbox button command item field list value
"""
FREE_WORDS = _ON | _OFF | _ACTING | frozenset(_JOINING.split())
"""A wording may add or drop these."""
_WORD = re.compile(r"""\w+(?:['\u2019]\w+)?|[^\w\s.,:;?>"\u201c\u201d]""")
_MOST_ADDED_WORDS = 10


def _words(text: str, labels: list[str]) -> list[str]:
    """Each label counts as one word, which is told from the others by its brackets."""
    pattern = "|".join(map(alone, labels)) or "(?!)"
    words: list[str] = []
    for number, part in enumerate(re.split(f"({pattern})", text)):
        words += [f"[{part}]"] if number % 2 else _WORD.findall(part.casefold())
    return words


def _meaning(words: list[str]) -> tuple[list[str], bool, bool]:
    kept = [word for word in words if word not in FREE_WORDS]
    return kept, not _ON.isdisjoint(words), not _OFF.isdisjoint(words)


def asks_the_same(instruction: str, other: str, labels: Iterable[str]) -> bool:
    """It must name the same things in the same order, and switch in the same direction."""
    named = sorted({label for label in labels if label and holds(instruction, label)}, key=len, reverse=True)
    old, new = _words(instruction, named), _words(other, named)
    is_a_request = not _ACTING.isdisjoint(new)
    return is_a_request and _meaning(new) == _meaning(old) and len(new) <= len(old) + _MOST_ADDED_WORDS
