"""Reading commands and example files out of the docs."""

import re
import shlex

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def first_cells(header):
    """Of the tables whose header begins so."""
    text = "\n".join(page.read_text() for page in PAGES)
    tables = re.findall(rf"^\| {re.escape(header)}.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return " ".join(re.findall(r"^\| (.*?) \|", "".join(tables), re.MULTILINE))


def commands(page):
    """The words of each line of a shell block, and of each command of ours within the text."""
    text = page.read_text()
    found = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()
    found += re.findall(r"(?<!`)`((?:python|make|pip install|pytest) [^`]+)`", text)
    return list(filter(None, (shlex.split(line, comments=True) for line in found)))


def write_examples(folder, page=ROOT / "docs/reference/extending.md"):
    """The files that the page on extending names."""
    text = page.read_text()
    for name, content in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL | re.MULTILINE):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def write_first_task(folder):
    """As it stands at the end of its page."""
    parts = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/guide/3-write-tasks.md").read_text(), re.DOTALL)
    (folder / "my_tasks").mkdir()
    (folder / "my_tasks/archive.yaml").write_text("".join(parts))
