"""What applications change by themselves, and what their unset settings mean."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import translate

from waa_rl.envs.state.bounded import Parts
from waa_rl.envs.state.files import parents_of


class Patterns:
    """Shell patterns for paths or keys. One that matches a folder or a group of keys matches all that is in it."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self.patterns = tuple(patterns)
        either = (translate(pattern + below) for pattern in self.patterns for below in ("", "/*"))
        self._regex = re.compile("|".join(either) or "(?!)")

    def match(self, name: str) -> bool:
        return bool(self._regex.match(name))


_LITTER = re.compile(
    r"(.*/)?(\.~lock\..*|~\$.*|\.goutputstream-\w+|lu\w+\.tmp|desktop\.ini|thumbs\.db)", re.IGNORECASE | re.DOTALL
)
"""Lock files, half-written copies and folder settings, which programs leave beside the user's files."""


@dataclass(frozen=True)
class SettingsFile:
    noise: Patterns = field(default_factory=Patterns)
    only: Patterns | None = None
    """Where an application keeps more records than settings in a file, the keys that are settings."""
    defaults: Callable[[], Parts] = dict
    """The value that each key has while it is unset. It is called only when one is needed."""

    def is_noise(self, key: str) -> bool:
        return self.noise.match(key) or not (self.only is None or self.only.match(key))


@dataclass(frozen=True)
class Noise:
    paths: Patterns = field(default_factory=Patterns)
    settings: Mapping[str, SettingsFile] = field(default_factory=dict)
    """By path. These files count even if they lie among `paths`."""

    def hides(self, path: str) -> bool:
        return path not in self.settings and (self.paths.match(path) or bool(_LITTER.fullmatch(path)))

    def skipper(self, needed: Collection[str]) -> Callable[[str], bool]:
        """For `read_state`: it skips the noise, but not the way to the settings and to the `needed` paths."""
        kept = {place for path in (*needed, *self.settings) for place in (*parents_of(path), path)}
        return lambda path: path not in kept and self.hides(path) and path.rpartition("/")[0] not in needed
