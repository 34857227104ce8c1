"""What applications change by themselves, and what their unset settings mean."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import translate

from waa_rl.envs.state.bounded import Parts
from waa_rl.envs.state.databases import LOGS
from waa_rl.envs.state.files import parents_of


class Patterns:
    """Shell patterns for paths or keys. One that matches a folder or a group of keys matches all that is in it."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        either = (translate(pattern + below) for pattern in patterns for below in ("", "/*"))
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
    """The keys that are settings, for a file in which an application also keeps other records."""
    defaults: Callable[[], Parts] = dict
    """Returns the value that each key has while it is unset. It is called only when one is needed."""

    def is_noise(self, key: str) -> bool:
        return self.noise.match(key) or not (self.only is None or self.only.match(key))


@dataclass(frozen=True)
class Noise:
    paths: Patterns = field(default_factory=Patterns)
    settings: Mapping[str, SettingsFile] = field(default_factory=dict)
    """The known settings files, by path. They count even if they match `paths`."""
    keys: Mapping[str, Patterns] = field(default_factory=dict)
    """By path, the keys that are noise in a file of another kind."""

    def hides(self, path: str) -> bool:
        return path not in self.settings and (self.paths.match(path) or bool(_LITTER.fullmatch(path)))

    def skipper(self, needed: Collection[str]) -> Callable[[str], bool]:
        """Return a `skip` for `read_state` that skips noise, but keeps settings, `needed` paths and their folders."""
        kept = {entry for path in (*needed, *self.settings) for entry in (*parents_of(path), path)}
        kept |= {path + ending for path in needed for ending in LOGS}
        return lambda path: path not in kept and self.hides(path) and path.rpartition("/")[0] not in needed
