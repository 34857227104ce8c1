"""The files with which an application is explored."""

from waa_rl.authoring.capture.capturing import Start
from waa_rl.envs.apps.app import FOLDERS, App
from waa_rl.envs.state import databases
from waa_rl.envs.state.files import File, Stored
from waa_rl.envs.templates.documents import Document, Table
from waa_rl.envs.templates.sql import Database

NAME = "agenda"
"""The name of the sample file, without its ending."""
WORD = "melon"
"""The word in it that is selected."""

_SENTENCES = "Notes for Tuesday", f"Pears and {WORD} are on the list", "Another line comes last"
# Commands for tabs, spaces and order each find something to change here.
_TEXT = f"{_SENTENCES[0]}\n{_SENTENCES[1]}  \n\tThis has a tab\n        This has spaces\n{_SENTENCES[2]}\n"
_ROWS = ("pears", "12"), (WORD, "7"), ("apples", "30")


def _sample(ending: str) -> File:
    if ending == ".docx":
        return Document([{"text": sentence} for sentence in _SENTENCES])
    if ending == ".xlsx":
        cells = {
            f"{c}{n}": {"value": text} for n, row in enumerate(_ROWS, 1) for c, text in zip("AB", row, strict=True)
        }
        return Table({"Sheet1": cells})
    if ending in databases.SUFFIXES:
        table = Database([("create table stock (name text, count integer)", [])])
        table.statements.extend(("insert into stock values (?, ?)", [name, count]) for name, count in _ROWS)
        return table
    return Stored(
        "".join(f"{name},{count}\n" for name, count in _ROWS).encode() if ending == ".csv" else _TEXT.encode()
    )


def starts_for(app: App) -> list[Start]:
    """The first of these at which the application shows the sample is used, or else the last."""
    if FOLDERS in app.opens:
        files = {f"Documents/{name}.txt": _sample(".txt") for name in (NAME, "shopping")}
        return [Start([app.name], {**files, "Documents/Projects": None}, ["Documents"])]
    path = f"Documents/{NAME}{next(iter(app.opens), '.txt')}"
    with_file = Start([app.name], {path: Stored(_sample(path[path.index(".") :]).data)}, [path])
    bare, is_web_page = Start([app.name], {}, []), any(word.startswith("--app=") for word in app.command)
    return [with_file] if app.opens else [bare] if is_web_page else [with_file, bare]
