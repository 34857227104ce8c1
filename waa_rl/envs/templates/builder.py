"""Making a variant from a template's fields and the values of its parameters."""

from dataclasses import replace
from itertools import chain

from waa_rl.envs.state.bounded import MAX_FILE_BYTES
from waa_rl.envs.state.files import State
from waa_rl.envs.templates.documents import read_files, size_of
from waa_rl.envs.templates.expectations import read_allow, read_check
from waa_rl.envs.templates.hooks import read_hook
from waa_rl.envs.templates.params import Params
from waa_rl.envs.templates.source import Node, count_names
from waa_rl.envs.templates.steps import finished, read_shown, read_steps
from waa_rl.envs.templates.unasked import Check
from waa_rl.envs.templates.variant import Platform, Solution, Variant
from waa_rl.errors import brief, suggest
from waa_rl.limits import MAX_INSTRUCTION, MAX_VARIANT_BYTES, MAX_VARIANT_TEXT, MB


def _items(fields: dict[str, Node], key: str) -> list[Node]:
    return fields[key].items() if key in fields else []


class Builder:
    """Builds variants. Values that make no valid task raise a UserError with the file and line."""

    def __init__(self, fields: dict[str, Node], apps: tuple[str, ...], params: Params, platform: Platform) -> None:
        self._fields, self._apps, self._params, self._platform = fields, apps, params, platform
        texts = {key: node.texts() for key, node in fields.items()}
        self.uses = {key: count_names(written) for key, written in texts.items() if key != "params"}
        """How often each field uses each parameter."""
        self._written_size = sum(map(len, chain(*texts.values())))

    def text_size(self, values: dict[str, str]) -> int:
        """The number of characters in the whole template once these values are substituted."""
        uses = (use for names in self.uses.values() for use in names.items())
        return self._written_size + sum(count * len(values.get(name, "")) for name, count in uses)

    def _require_small(self, values: dict[str, str], where: Node) -> None:
        if self.text_size(values) > MAX_VARIANT_TEXT:
            raise where.error(
                f"with its parameters and aliases the template has over {MAX_VARIANT_TEXT:,} characters. "
                "Bring large content in with `copy`."
            )

    def variant(self, values: dict[str, str], phrasing: Node, *, task_only: bool = False) -> Variant:
        """Build one variant. `task_only` leaves out the expert and the solution, which take longest to read."""
        windows = self._platform.windows
        fields = {name: node.given(values) for name, node in self._fields.items()}
        self._require_small(values, self._fields.get("files", self._fields["app"]))
        if task_only:
            fields.pop("expert", None)
            fields.pop("solution", None)
        phrasings = [item.filled().strip() for item in fields["instruction"].items()]
        if max(map(len, phrasings)) > MAX_INSTRUCTION:
            raise fields["instruction"].error(f"an instruction has 1 to {MAX_INSTRUCTION} characters.")
        files = self._files(fields.get("files"))
        check = fields.get("check")
        infeasible = bool(check and check.is_text and check.choice("check", ["infeasible"]))
        variant = Variant(
            platform=self._platform,
            apps=self._apps,
            instruction=phrasing.given(values).text().strip(),
            request=(
                fields["instruction"].items()[0].written,
                *sorted(f"{name}={values[name]}" for name in {*phrasing.names()}),
            ),
            params=values,
            files=files,
            open=tuple(item.path(windows=windows) for item in _items(fields, "open")),
            check=Check(
                read_check(None if infeasible else check, files, windows=windows), read_allow(fields.get("allow"))
            ),
            shows=tuple(map(read_shown, _items(fields, "shows"))),
            answers=tuple(item.filled() for item in _items(fields, "answer")),
            infeasible=infeasible,
            expert=finished(read_steps(fields["expert"], reasons=True)) if "expert" in fields else (),
            solution=self._solution(fields.get("solution")),
            setup=read_hook(fields["setup"]) if "setup" in fields else None,
            verify=read_hook(fields["verify"]) if "verify" in fields else None,
        )
        for item, path in zip(_items(fields, "open"), variant.open, strict=True):
            is_there = any(f"{other}/".startswith(f"{path}/") for other in (*files, *self._platform.given_paths))
            if not (is_there or path == "." or variant.setup):
                raise item.error(f"`files` sets up no {brief(path)} to open.{suggest(path, files)}")
        return variant

    def _files(self, node: Node | None) -> State:
        if node is None:
            return {}
        files = read_files(node, windows=self._platform.windows)
        sizes = {path: size_of({path: file}) for path, file in files.items()}
        if sum(sizes.values()) > MAX_VARIANT_BYTES:
            raise node.error(f"these files have over {MAX_VARIANT_BYTES // MB} MB together. Set up fewer.")
        if large := [path for path, size in sizes.items() if size > MAX_FILE_BYTES]:
            raise node.error(f"{brief(large[0])} has over {MAX_FILE_BYTES:,} bytes, more than a check can read.")
        return files

    def _solution(self, node: Node | None) -> Solution | None:
        if node is None:
            return None
        windows = self._platform.windows
        fields = node.fields(["files", "remove"])
        remove = [item.path(windows=windows) for item in _items(fields, "remove")]
        return Solution(self._files(fields.get("files")), tuple(remove))

    def near_miss(self, variant: Variant, miss: Node) -> Variant:
        """The variant with the expert and the solution of one entry of `near_misses`."""
        fields = miss.given(variant.params).fields(["with", "skip", "expert", "solution"])
        swapped = {}
        if "with" in fields:
            for key, value in fields["with"].pairs():
                name = key.written.removeprefix("$")
                if name not in variant.params:
                    raise key.error(f"there is no parameter {brief(name)}.{suggest(name, variant.params)}")
                swapped[name] = value.text()
        values = self._params.derive(variant.params, swapped)
        self._require_small(values, miss)
        own = {key: fields[key] for key in ("expert", "solution") if key in fields}
        scripts = own or {key: self._fields[key] for key in ("expert", "solution") if key in self._fields}
        if not fields or not scripts or ("skip" in fields and "expert" not in scripts):
            raise miss.error("a near miss changes the template's `expert` or `solution`, or brings its own.")
        steps = read_steps(scripts["expert"].given(values), reasons=False) if "expert" in scripts else []
        skipped = {item.whole(1, len(steps)) for item in _items(fields, "skip")}
        kept = [step for number, step in enumerate(steps, 1) if number not in skipped]
        solution = self._solution(scripts["solution"].given(values)) if "solution" in scripts else None
        return replace(variant, expert=finished(kept) if steps else (), solution=solution)
