"""A template's `setup` and `verify`, each of which names a command or a Python function of the user's."""

import re
from dataclasses import dataclass
from pathlib import Path

from waa_rl.envs.templates.source import Node
from waa_rl.errors import brief

_FUNCTION = re.compile(r"(.+\.py):([A-Za-z_]\w*)")


@dataclass(frozen=True)
class Hook:
    folder: Path
    """The template's folder, in which the hook runs."""
    command: tuple[str, ...] = ()
    function: tuple[str, str] | None = None
    """The module's file and the function's name."""
    files: tuple[Path, ...] = ()
    """The files of the folder that it names. It sees no others, so that it works the same on a remote machine."""


def read_hook(node: Node) -> Hook:
    if node.is_text or node.is_list:
        raise node.error("write {command: ./my-script $name}, or {function: my_checks.py:name}.")
    fields, folder = node.fields(["command", "function", "needs"]), node.file.parent
    if len(fields.keys() & {"command", "function"}) != 1:
        raise node.error("give either `command` or `function`.")
    needs = [_file(item, item.written) for item in fields["needs"].items()] if "needs" in fields else []
    if "function" in fields:
        if not (match := _FUNCTION.fullmatch(fields["function"].written.strip())):
            raise fields["function"].error("name the file and the function, as my_checks.py:name.")
        return Hook(folder, function=(match[1], match[2]), files=(_file(fields["function"], match[1]), *needs))
    # The values are left out here, so that no parameter can choose a file.
    words = fields["command"].given(dict.fromkeys(node.params, "?")).command()
    named = [_file(node, word) for word in words if word.startswith("./") or _is_in(folder, word)]
    return Hook(folder, fields["command"].command(), files=(*named, *needs))


def _is_in(folder: Path, name: str) -> bool:
    return len(name) < 200 and (folder / name).is_file() and (folder / name).resolve().is_relative_to(folder.resolve())


def _file(node: Node, name: str) -> Path:
    folder = node.file.parent
    if not _is_in(folder, name) or Path(name).is_absolute() or ".." in Path(name).parts:
        raise node.error(f"there is no file {brief(name)} in the template's folder, {folder}. Put it there.")
    return folder / name
