"""Reading one template, and drawing its variants."""

import glob
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

from waa_rl.envs.state.files import Stored, suffix_of
from waa_rl.envs.templates.builder import Builder
from waa_rl.envs.templates.documents import Copied, size_of
from waa_rl.envs.templates.novelty import Novelty
from waa_rl.envs.templates.params import Params, hashed
from waa_rl.envs.templates.siblings import names_a_window, rivals_of, sibling_values
from waa_rl.envs.templates.source import PLACEHOLDER, Node, read_file
from waa_rl.envs.templates.steps import Target, read_shown, turns_needed
from waa_rl.envs.templates.variant import Platform, Variant
from waa_rl.episode import Task
from waa_rl.errors import UserError, brief, suggest

FORMAT = 1
FIRST_TRAINING_SEED = 1_000_000
"""Variants with lower seeds are held out."""

_KEYS = (
    *("format", "app", "instruction", "params", "files", "setup", "open"),
    *("check", "verify", "allow", "shows", "answer", "expert", "solution", "near_misses"),
)
_TASK_KEYS = ("app", "instruction", "params", "files", "open", "check", "shows", "answer")
_MAX_TRIED = 200  # listed values that are validated when a template is read
_MAX_DRAWS = 50  # attempts at one variant before the template counts as broken


class Template:
    """One template file. Reading it raises a UserError for any mistake that can be seen without a desktop."""

    def __init__(self, path: Path, platform: Platform) -> None:
        self.id, self.path = path.stem, path
        root = self._root = read_file(path, FORMAT, "docs/guide/3-write-tasks.md has a template to start from.")
        fields = root.fields(_KEYS, ("app", "instruction"))
        self._fields = {name: node for name, node in fields.items() if node.value or name in ("app", "instruction")}
        if not self._fields.keys() & {"check", "verify", "shows", "answer"}:
            raise root.error("`check` is missing, so nothing could score the task.")
        if platform.windows and "shows" in self._fields:
            raise fields["shows"].error("only env=linux can read the screen's widgets. Check a file.")
        for key in ("setup", "verify"):
            if platform.windows and key in self._fields:
                raise fields[key].error(f"`{key}` needs the sandbox of env=linux. On Windows, use `files` and `check`.")
        if len({item.line for item in fields["instruction"].items()}) < len(fields["instruction"].items()):
            raise fields["instruction"].error("a comma would split this. Give each phrasing a line, after a dash.")
        self.apps = _read_apps(fields["app"], platform)
        opened = self._fields["open"].items() if "open" in self._fields else []
        if platform.windows and not opened and self.apps[0] in platform.needs_open:
            raise root.error("`open` is missing. Windows starts the application that belongs to what is opened.")
        self._platform = platform = platform.narrowed(self.apps, {suffix_of(item.written) for item in opened})
        self._params = Params(fields.get("params"))
        self._misses = self._fields["near_misses"].items() if "near_misses" in self._fields else []
        self._phrasings = fields["instruction"].items()
        if not self._phrasings:
            raise fields["instruction"].error("the value is missing.")
        self._builder = Builder(self._fields, self.apps, self._params, platform)
        self._novelty = Novelty(self._params, platform.home)
        self._read_first_variants()

    def _read_first_variants(self) -> None:
        """Validate the first variants. Only what a listing needs is kept, as there may be many large templates."""
        # `draw` skips values that make no task, which would hide a mistake in them.
        raw = {seed: self._build(self._values(seed), seed, task_only=seed > 0) for seed in (0, FIRST_TRAINING_SEED)}
        for values in islice(self._params.each_listed_value(raw[0].params), _MAX_TRIED):
            self._build(values, 0)
        for miss in self._misses:
            self._builder.near_miss(raw[0], miss)
        held_out, training = (
            variant if self._fits(variant, seed) else self.draw(seed) for seed, variant in raw.items()
        )
        self.has_held_out_variants = self._novelty.is_new(held_out.params, self._shown_names(0))
        self.fingerprint = self._fingerprint(held_out)
        self.expert_turns = turns_needed(held_out.expert) if held_out.expert else None
        self._hook_files = {file for hook in (held_out.setup, held_out.verify) if hook for file in hook.files}
        self.first_paths = tuple(training.files)
        self.first_size = size_of(training.files)
        self.first_text_size = self._builder.text_size(held_out.params)
        self._first_tasks = {0: self._task(held_out, 0), FIRST_TRAINING_SEED: self._task(training, FIRST_TRAINING_SEED)}

    def _fingerprint(self, first: Variant) -> str:
        """A hash of the task that ignores the template's name, comments, formatting and expert."""
        plain = [file.data for file in first.files.values() if isinstance(file, Stored | Copied)]
        task = [_bare(self._fields[key]) if key in self._fields else None for key in _TASK_KEYS]
        if "allow" in self._fields:
            task.append(_bare(self._fields["allow"]))
        task += filter(None, map(self._platform.marks.get, self.apps))
        for key, hook in (("setup", first.setup), ("verify", first.verify)):
            if hook:
                task.append((key, _bare(self._fields[key])))
                plain += [file.read_bytes() for file in hook.files]
        return hashlib.sha256(repr((task, plain)).encode()).hexdigest()[:16]

    @property
    def near_misses(self) -> list[int]:
        """The line on which each near miss is written."""
        return [miss.line for miss in self._misses]

    @property
    def copied_files(self) -> set[Path]:
        """The files beside the template that any variant may copy or run."""
        patterns = {glob.escape(node.written.replace("\\", "/")) for node in _copies(self._root)}
        copied = {path for pattern in patterns for path in self.path.parent.glob(PLACEHOLDER.sub("*", pattern))}
        return copied | self._hook_files

    def node(self, key: str) -> Node:
        return self._fields.get(key, self._fields["app"])

    def task(self, seed: int) -> Task:
        return self._first_tasks.get(seed) or self._task(self.variant(seed), seed)

    def _task(self, variant: Variant, seed: int) -> Task:
        spec = {"waa_rl_template": self.fingerprint, "waa_rl_variant": variant.identity}
        return Task(self.id, variant.instruction, self.apps[0], seed, variant.infeasible, spec)

    def variant(self, seed: int, *, near_miss: int | None = None, home: str | None = None) -> Variant:
        """Return a variant. With `near_miss`, its expert and solution are those of that entry of `near_misses`."""
        variant = _drawn(self, seed)
        if home:
            variant = self._build(self._params.derive(variant.params, {"home": home}), seed)
        return variant if near_miss is None else self._builder.near_miss(variant, self._misses[near_miss])

    def instructions(self, seed: int) -> list[str]:
        """The instruction of a variant in each of the template's phrasings."""
        values = self.variant(seed).params
        return [phrasing.given(values).text().strip() for phrasing in self._phrasings]

    def siblings(self, variant: Variant) -> dict[str, list[Variant]]:
        """Map each parameter in the instruction to the variants that ask for one of its siblings instead."""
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
        return sibling_values(self._params, variant.params, self._builder.uses["instruction"], set_up)

    def draw(self, seed: int) -> Variant:
        """Draw a variant, trying again if the values make no task, such as a list that is already sorted.

        Held-out values that make a training variant are also drawn again, unless the template has no others.
        """
        problem = self.node("check").error("the check holds before anything is done, so the task pays for nothing.")
        fallback = None
        for attempt in range(_MAX_DRAWS):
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

    def _build(self, values: dict[str, str], seed: int, *, task_only: bool = False) -> Variant:
        return self._builder.variant(values, self._phrasing(seed), task_only=task_only)

    def _fits(self, variant: Variant, seed: int) -> bool:
        is_on_its_side = seed >= FIRST_TRAINING_SEED or self._novelty.is_new(variant.params, self._shown_names(seed))
        return is_on_its_side and not variant.is_done_at_start()

    def _values(self, seed: int, attempt: int = 0) -> dict[str, str]:
        return self._params.draw((seed, attempt), held_out=seed < FIRST_TRAINING_SEED, home=self._platform.home)

    def _phrasing(self, seed: int) -> Node:
        """Pick the instruction's phrasing. A held-out variant skips any phrasing with which it cannot be new."""
        index = hashed(seed, "phrasing") % len(self._phrasings)
        in_turn = self._phrasings[index:] + self._phrasings[:index]
        if seed >= FIRST_TRAINING_SEED or len(in_turn) == 1:
            return in_turn[0]
        return next((one for one in in_turn if self._novelty.can_be_new(self._names_with(one))), in_turn[0])

    def _shown_names(self, seed: int) -> tuple[str, ...]:
        return self._names_with(self._phrasing(seed))

    def _names_with(self, phrasing: Node) -> tuple[str, ...]:
        """The parameters that appear in this phrasing, the files and the paths to open."""
        return *phrasing.names(), *(name for key in ("files", "open") for name in self._builder.uses.get(key, ()))


def _read_apps(node: Node, platform: Platform) -> tuple[str, ...]:
    names = []
    for item in node.items() or [replace(node, value="")]:
        name = item.text().strip().casefold()
        if name not in platform.apps:
            own = f"put {name or 'NAME'}.yaml in a folder, and name that in env.apps"
            known = f"{suggest(name, platform.apps)} Use one of: {', '.join(platform.apps)}."
            raise item.error(f"{brief(name)} is no application of this env.{known} To add your own, {own}.")
        names.append(name)
    return tuple(dict.fromkeys(names))


@lru_cache(64)
def _drawn(template: Template, seed: int) -> Variant:
    return template.draw(seed)


def _copies(node: Node) -> Iterator[Node]:
    """Yield the value of every `copy` key in the tree."""
    if node.is_list:
        for item in node.items():
            yield from _copies(item)
    elif not node.is_text:
        for key, value in node.pairs():
            yield from [value] if key.written.casefold() == "copy" and value.is_text else _copies(value)


def _bare(node: Node) -> object:
    if node.is_text:
        return node.written
    return [_bare(item) for item in node.items()] if node.is_list else {k.written: _bare(v) for k, v in node.pairs()}
