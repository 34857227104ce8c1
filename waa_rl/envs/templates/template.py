"""Reading one template, and drawing its variants."""

import glob
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from waa_rl.envs.state.files import State, Stored
from waa_rl.envs.templates.documents import Copied, read_files, size_of
from waa_rl.envs.templates.expectations import read_allow, read_check
from waa_rl.envs.templates.novelty import Novelty
from waa_rl.envs.templates.params import Params, hashed
from waa_rl.envs.templates.siblings import names_a_window, rivals_of, sibling_values
from waa_rl.envs.templates.source import PLACEHOLDER, Node, count_names, parse
from waa_rl.envs.templates.steps import Target, finished, read_shown, read_steps, turns_needed
from waa_rl.envs.templates.unasked import Check
from waa_rl.envs.templates.variant import Platform, Solution, Variant
from waa_rl.episode import Task
from waa_rl.errors import UserError, brief, suggest
from waa_rl.files import read_text
from waa_rl.limits import MAX_INSTRUCTION, MAX_TEMPLATE_BYTES, MAX_VARIANT_BYTES, MAX_VARIANT_TEXT, MB

FORMAT = 1
FIRST_TRAINING_SEED = 1_000_000
"""Lower seeds are held out."""

_KEYS = (
    *("format", "app", "instruction", "params", "files", "open"),
    *("check", "allow", "shows", "answer", "expert", "solution", "near_misses"),
)
_TASK_KEYS = ("app", "instruction", "params", "files", "open", "check", "shows", "answer")
_TRIED = 200  # of the values in its lists, when a template is read
_DRAWS = 50  # for one variant, before a template counts as broken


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
        self._misses = self._fields["near_misses"].items() if "near_misses" in self._fields else []
        self._phrasings = fields["instruction"].items()
        texts = {key: node.texts() for key, node in self._fields.items()}
        self._uses = {key: count_names(written) for key, written in texts.items() if key != "params"}
        self._written_size = sum(map(len, chain(*texts.values())))
        self._novelty = Novelty(self._params, platform.home)
        self._read_first_variants()

    def _read_first_variants(self) -> None:
        """It keeps only what a listing needs of them, because a variant can be large and templates can be many."""
        # A draw passes over values that make no task, so a mistake in them would not show there.
        raw = {seed: self._build(self._values(seed), seed, task_only=seed > 0) for seed in (0, FIRST_TRAINING_SEED)}
        for values in islice(self._params.each_listed_value(raw[0].params), _TRIED):
            self._build(values, 0)
        for miss in self._misses:
            self._missing(raw[0], miss)
        held_out, training = (
            variant if self._fits(variant, seed) else self.draw(seed) for seed, variant in raw.items()
        )
        self.has_held_out_variants = self._novelty.is_new(held_out.params, self._shown_names(0))
        self.fingerprint = self._fingerprint(held_out)
        self.expert_turns = turns_needed(held_out.expert) if held_out.expert else None
        self.first_paths = tuple(training.files)
        self.first_size, self.first_text_size = size_of(training.files), self._text_size(held_out.params)
        self._first_tasks = {0: self._task(held_out, 0), FIRST_TRAINING_SEED: self._task(training, FIRST_TRAINING_SEED)}

    def _fingerprint(self, first: Variant) -> str:
        """It tells the task from others, whatever its name, comments, layout and expert."""
        plain = [file.data for file in first.files.values() if isinstance(file, Stored | Copied)]
        task = [_bare(self._fields[key]) if key in self._fields else None for key in _TASK_KEYS]
        if "allow" in self._fields:
            task.append(_bare(self._fields["allow"]))
        return hashlib.sha256(repr((task, plain)).encode()).hexdigest()[:16]

    @property
    def near_misses(self) -> list[int]:
        """The line of each."""
        return [miss.line for miss in self._misses]

    @property
    def copied_files(self) -> set[Path]:
        """Those beside it that any variant may copy."""
        patterns = {glob.escape(node.written.replace("\\", "/")) for node in _copies(self._root)}
        return {path for pattern in patterns for path in self.path.parent.glob(PLACEHOLDER.sub("*", pattern))}

    def node(self, key: str) -> Node:
        return self._fields.get(key, self._fields["app"])

    @property
    def first_training_task(self) -> Task:
        return self.task(FIRST_TRAINING_SEED)

    def task(self, seed: int) -> Task:
        return self._first_tasks.get(seed) or self._task(self.variant(seed), seed)

    def _task(self, variant: Variant, seed: int) -> Task:
        spec = {"waa_rl_template": self.fingerprint, "waa_rl_variant": variant.identity}
        return Task(self.id, variant.instruction, self.app, seed, variant.infeasible, spec)

    def variant(self, seed: int, *, near_miss: int | None = None, home: str | None = None) -> Variant:
        """With `near_miss`, the expert and the solution are those of that entry of `near_misses`."""
        variant = _drawn(self, seed)
        if home:
            variant = self._build(self._params.derive(variant.params, {"home": home}), seed)
        return variant if near_miss is None else self._missing(variant, self._misses[near_miss])

    def siblings(self, variant: Variant) -> dict[str, list[Variant]]:
        """By the parameter that the instruction names, the variants that ask for one of its siblings in its place."""
        found: dict[str, list[Variant]] = {}
        for name, choices in self._sibling_values(variant).items():
            for values in choices:
                with suppress(UserError):  # These values make no task.
                    found.setdefault(name, []).append(self._build(values, 0))
        return {name: variants for name, variants in found.items() if variants}

    def rivals(self, variant: Variant) -> tuple[Target, ...]:
        own = [target for group in variant.shows for target in group]
        if not any(map(names_a_window, own)):
            return ()
        siblings = [(name, values) for name, choices in self._sibling_values(variant).items() for values in choices]
        shown = (item for _, values in siblings for item in self._fields["shows"].given(values).items())
        theirs = [target for item in shown for target in read_shown(item)]
        return rivals_of(own, theirs, (values[name] for name, values in siblings))

    def _sibling_values(self, variant: Variant) -> dict[str, list[dict[str, str]]]:
        set_up = (text for key in ("files", "params") if key in self._fields for text in self._fields[key].texts())
        return sibling_values(self._params, variant.params, self._uses["instruction"], set_up)

    def draw(self, seed: int) -> Variant:
        """Values that make no task, such as a list that is sorted already, are drawn again.

        So are held-out values that make a training variant, unless the template has no others.
        """
        problem = self.node("check").error("the check holds before anything is done, so the task pays for nothing.")
        fallback = None
        for attempt in range(_DRAWS):
            try:
                variant = self._build(self._values(seed, attempt), seed)
            except UserError as error:
                problem = error
                continue
            if self._fits(variant, seed):
                return variant
            if fallback is None and not variant.is_done_at_start():
                fallback = variant
            if fallback and not self._novelty.can_be_new(self._shown_names(seed)):
                break
        if fallback is None:
            raise problem
        return fallback

    def _fits(self, variant: Variant, seed: int) -> bool:
        is_on_its_side = seed >= FIRST_TRAINING_SEED or self._novelty.is_new(variant.params, self._shown_names(seed))
        return is_on_its_side and not variant.is_done_at_start()

    def _values(self, seed: int, attempt: int = 0) -> dict[str, str]:
        return self._params.draw((seed, attempt), held_out=seed < FIRST_TRAINING_SEED, home=self._platform.home)

    def _phrasing(self, seed: int) -> Node:
        """A held-out variant must be new, so it passes over a phrasing that names no parameter if it has to."""
        place = hashed(seed, "phrasing") % len(self._phrasings)
        in_turn = self._phrasings[place:] + self._phrasings[:place]
        if seed >= FIRST_TRAINING_SEED or len(in_turn) == 1:
            return in_turn[0]
        return next((one for one in in_turn if self._novelty.can_be_new(self._names_with(one))), in_turn[0])

    def _shown_names(self, seed: int) -> tuple[str, ...]:
        return self._names_with(self._phrasing(seed))

    def _names_with(self, phrasing: Node) -> tuple[str, ...]:
        """The parameters in what a variant asks and sets up."""
        return *phrasing.names(), *self._uses.get("files", ()), *self._uses.get("open", ())

    def _text_size(self, values: dict[str, str]) -> int:
        """The characters of the whole template, once these values are put in."""
        uses = (use for names in self._uses.values() for use in names.items())
        return self._written_size + sum(count * len(values.get(name, "")) for name, count in uses)

    def _build(self, values: dict[str, str], seed: int, *, task_only: bool = False) -> Variant:
        """`task_only` leaves out the expert and the solution, which take longest."""
        fields, windows = {name: node.given(values) for name, node in self._fields.items()}, self._platform.windows
        if self._text_size(values) > MAX_VARIANT_TEXT:
            raise self.node("files").error(
                f"with its parameters and aliases the template has over {MAX_VARIANT_TEXT:,} characters. "
                "Bring large content in with `copy`."
            )
        for key in ("expert", "solution") if task_only else ():
            fields.pop(key, None)
        phrasings = [item.filled().strip() for item in fields["instruction"].items()]
        if not phrasings or max(map(len, phrasings)) > MAX_INSTRUCTION:
            raise fields["instruction"].error(f"an instruction has 1 to {MAX_INSTRUCTION} characters.")
        phrasing, files = self._phrasing(seed), self._files(fields.get("files"))
        check = fields.get("check")
        infeasible = bool(check and check.is_text and check.choice("check", ["infeasible"]))

        def listed(key: str) -> list[Node]:
            return fields[key].items() if key in fields else []

        variant = Variant(
            platform=self._platform,
            app=self.app,
            instruction=phrasing.given(values).text().strip(),
            request=(self._phrasings[0].written, *sorted(f"{name}={values[name]}" for name in {*phrasing.names()})),
            params=values,
            files=files,
            open=tuple(item.path(windows=windows) for item in listed("open")),
            check=Check(
                read_check(None if infeasible else check, files, windows=windows), read_allow(fields.get("allow"))
            ),
            shows=tuple(map(read_shown, listed("shows"))),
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

    def _files(self, node: Node | None) -> State:
        files = read_files(node, windows=self._platform.windows)
        if node and size_of(files) > MAX_VARIANT_BYTES:
            raise node.error(f"these files have over {MAX_VARIANT_BYTES // MB} MB together. Set up fewer.")
        return files

    def _solution(self, node: Node | None) -> Solution | None:
        if node is None:
            return None
        fields, windows = node.fields(["files", "remove"]), self._platform.windows
        remove = [item.path(windows=windows) for item in fields["remove"].items()] if "remove" in fields else []
        return Solution(self._files(fields.get("files")), tuple(remove))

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


@lru_cache(64)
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
