"""Reading one template, and drawing its variants."""

import glob
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

from waa_rl.envs.templates import checks
from waa_rl.envs.templates.documents import Plain, read_files
from waa_rl.envs.templates.expectations import read_check
from waa_rl.envs.templates.params import Params, hashed
from waa_rl.envs.templates.source import PLACEHOLDER, Node, parse
from waa_rl.envs.templates.steps import finished, read_steps, read_target
from waa_rl.envs.templates.variant import Solution, Variant
from waa_rl.errors import UserError, brief, suggest
from waa_rl.files import read_text
from waa_rl.limits import MAX_INSTRUCTION, MAX_TEMPLATE_BYTES

FORMAT = 1
FIRST_TRAINING_SEED = 1_000_000
"""Lower seeds are held out."""

_KEYS = (
    *("format", "app", "instruction", "params", "files", "open"),
    *("check", "shows", "answer", "expert", "solution", "near_misses"),
)
_TASK_KEYS = ("app", "instruction", "params", "files", "open", "check", "shows", "answer")
_TRIED = 200  # of the values in its lists, when a template is read
_DRAWS = 50  # for one variant, before a template counts as broken


@dataclass(frozen=True)
class Platform:
    """What an env offers to its templates."""

    apps: tuple[str, ...]
    home: str
    windows: bool = False


class Template:
    """Making one raises a UserError, with the file and line, for every mistake that needs no desktop to be seen."""

    def __init__(self, path: Path, platform: Platform) -> None:
        if path.is_file() and path.stat().st_size > MAX_TEMPLATE_BYTES:
            raise UserError(f"{path} has over {MAX_TEMPLATE_BYTES:,} bytes. Bring large content in with `copy`.")
        self.id, self.path, self._platform = path.stem, path, platform
        root = self._root = parse(read_text(path).rstrip("\x1a"), path)
        for key, value in root.pairs():  # first, as a later format will have keys that are unknown here
            if key.written.casefold() == "format" and value.whole(1, 10**6) > FORMAT:
                raise value.error(f"this release reads templates up to format {FORMAT}. Upgrade waa_rl.")
        fields = root.fields(_KEYS, ("app", "instruction"))
        self._fields = {name: node for name, node in fields.items() if node.value or name in ("app", "instruction")}
        if not self._fields.keys() & {"check", "shows", "answer"}:
            raise root.error("`check` is missing, so nothing could score the task.")
        if platform.windows and "shows" in self._fields:
            raise fields["shows"].error("only env=linux can read the screen's widgets. Check a file.")
        if platform.windows and "open" not in self._fields:
            raise root.error("`open` is missing. Windows starts the application that belongs to what is opened.")
        if len({item.line for item in fields["instruction"].items()}) < len(fields["instruction"].items()):
            raise fields["instruction"].error("a comma would split this. Give each phrasing a line, after a dash.")
        self.app = fields["app"].choice("application of this env", platform.apps)
        self._params = Params(fields.get("params"))
        self.has_held_out_variants = self._params.holds_out
        self._misses = self._fields["near_misses"].items() if "near_misses" in self._fields else []
        self._validate()

    @property
    def near_misses(self) -> list[int]:
        """The line of each."""
        return [miss.line for miss in self._misses]

    @property
    def fingerprint(self) -> str:
        """Of the task, whatever its name, comments, layout and expert."""
        copied = [file.data for file in self.variant(0).files.values() if isinstance(file, Plain)]
        task = [_bare(self._fields[key]) if key in self._fields else None for key in _TASK_KEYS]
        return hashlib.sha256(repr((task, copied)).encode()).hexdigest()[:16]

    @property
    def copied_files(self) -> set[Path]:
        """Those beside it that any variant may copy."""
        patterns = {glob.escape(node.written.replace("\\", "/")) for node in _copies(self._root)}
        return {path for pattern in patterns for path in self.path.parent.glob(PLACEHOLDER.sub("*", pattern))}

    def node(self, key: str) -> Node:
        return self._fields.get(key, self._fields["app"])

    def variant(self, seed: int, *, near_miss: int | None = None, home: str | None = None) -> Variant:
        """With `near_miss`, the expert and the solution are those of that entry of `near_misses`."""
        variant = _drawn(self, seed)
        if home:
            variant = self._build(self._params.derive(variant.params, {"home": home}), hashed(seed, "phrasing"))
        return variant if near_miss is None else self._missing(variant, self._misses[near_miss])

    def draw(self, seed: int) -> Variant:
        """Values that make no task, such as a list that is sorted already, are drawn again."""
        problem = self.node("check").error("the check holds before anything is done, so the task pays for nothing.")
        for attempt in range(_DRAWS):
            try:
                variant = self._build(self._values(seed, attempt), hashed(seed, "phrasing"))
            except UserError as error:
                problem = error
            else:
                if not self._is_done(variant):
                    return variant
        raise problem

    def _values(self, seed: int, attempt: int = 0) -> dict[str, str]:
        return self._params.draw((seed, attempt), held_out=seed < FIRST_TRAINING_SEED, home=self._platform.home)

    def _is_done(self, variant: Variant) -> bool:
        # A hidden file that the template does not write may come with the desktop, so nothing is known of it.
        unknown = any(path.startswith(".") and path != "." and path not in variant.files for path in variant.check)
        try:
            failure = variant.failure_at_start()
        except checks.DAMAGED as error:
            raise self.node("files").error(f"a copied file is not what its name says ({error}).") from None
        return not (failure or unknown or variant.infeasible or variant.shows or variant.answers)

    def _validate(self) -> None:
        sampled = [self._values(first + number) for first in (0, FIRST_TRAINING_SEED) for number in range(2)]
        for number, values in enumerate([*sampled, *islice(self._params.each_listed_value(sampled[0]), _TRIED)]):
            variant = self._build(values, number)
            for miss in self._misses if number < len(sampled) else ():
                self._missing(variant, miss)
        for seed in (0, FIRST_TRAINING_SEED):
            self.variant(seed)

    def _build(self, values: dict[str, str], phrasing: int) -> Variant:
        fields, windows = {name: node.given(values) for name, node in self._fields.items()}, self._platform.windows
        phrasings = [item.filled().strip() for item in fields["instruction"].items()]
        if not phrasings or max(map(len, phrasings)) > MAX_INSTRUCTION:
            raise fields["instruction"].error(f"an instruction has 1 to {MAX_INSTRUCTION} characters.")
        files = read_files(fields.get("files"), windows=windows)
        check = fields.get("check")
        infeasible = bool(check and check.is_text and check.choice("check", ["infeasible"]))

        def listed(key: str) -> list[Node]:
            return fields[key].items() if key in fields else []

        variant = Variant(
            app=self.app,
            instruction=phrasings[phrasing % len(phrasings)],
            params=values,
            files=files,
            open=tuple(item.path(windows=windows) for item in listed("open")),
            check=read_check(None if infeasible else check, files, windows=windows),
            shows=tuple(map(read_target, listed("shows"))),
            answers=tuple(item.filled() for item in listed("answer")),
            infeasible=infeasible,
            expert=finished(read_steps(fields["expert"], reasons=True)) if "expert" in fields else (),
            solution=self._solution(fields.get("solution")),
        )
        for item, path in zip(listed("open"), variant.open, strict=True):
            if path != "." and not any(f"{other}/".startswith(f"{path}/") for other in files):
                raise item.error(f"`files` sets up no {brief(path)} to open.{suggest(path, files)}")
            if windows and {"%", "$"} & set(path):
                raise item.error(f"WAA would take the % or $ in {brief(path)} for a variable. Open another path.")
        return variant

    def _solution(self, node: Node | None) -> Solution | None:
        if node is None:
            return None
        fields, windows = node.fields(["files", "remove"]), self._platform.windows
        remove = [item.path(windows=windows) for item in fields["remove"].items()] if "remove" in fields else []
        return Solution(read_files(fields.get("files"), windows=windows), tuple(remove))

    def _missing(self, variant: Variant, miss: Node) -> Variant:
        fields = miss.given(variant.params).fields(["with", "skip", "expert", "solution"])
        swapped = {}
        for key, value in fields["with"].pairs() if "with" in fields else ():
            if (name := key.written.removeprefix("$")) not in variant.params:
                raise key.error(f"there is no parameter {brief(name)}.{suggest(name, variant.params)}")
            swapped[name] = value.text()
        values = self._params.derive(variant.params, swapped)
        own = {key: fields[key] for key in ("expert", "solution") if key in fields}
        ways = own or {key: self._fields[key] for key in ("expert", "solution") if key in self._fields}
        if not fields or not ways or ("skip" in fields and "expert" not in ways):
            raise miss.error("a near miss changes the template's `expert` or `solution`, or brings its own.")
        steps = read_steps(ways["expert"].given(values), reasons=False) if "expert" in ways else []
        skipped = {item.whole(1, len(steps)) for item in fields["skip"].items()} if "skip" in fields else set()
        kept = [step for number, step in enumerate(steps, 1) if number not in skipped]
        solution = self._solution(ways["solution"].given(values)) if "solution" in ways else None
        return replace(variant, expert=finished(kept) if steps else (), solution=solution)


@lru_cache(256)
def _drawn(template: Template, seed: int) -> Variant:
    return template.draw(seed)


def _copies(node: Node) -> Iterator[Node]:
    for item in node.items() if node.is_list else ():
        yield from _copies(item)
    for key, value in () if node.is_text or node.is_list else node.pairs():
        yield from [value] if key.written.casefold() == "copy" and value.is_text else _copies(value)


def _bare(node: Node) -> object:
    if node.is_text:
        return node.written
    return [_bare(item) for item in node.items()] if node.is_list else {k.written: _bare(v) for k, v in node.pairs()}
