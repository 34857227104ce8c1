"""Does tasks in three applications that we do not ship, through the recording page in a real browser.

python tests/own_apps/demonstrate.py outputs/captured

A script takes the person's place. It finds where to click in a sandbox of its own, which it keeps in step with the
page's. The page gets only mouse and key events.
"""

import argparse
import asyncio
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

sys.path.extend(str(Path(__file__).parents[2] / name) for name in ("tests", "benchmarks"))

from recorder import Page
from selenium.webdriver import Keys
from support import chromium, config_of, started

from waa_rl.actions import types as a
from waa_rl.authoring.capture.capturing import env_at
from waa_rl.envs.linux.widgets import find, listing
from waa_rl.envs.templates import Target
from waa_rl.modes.capture import start_of

APPS = f"env.apps={Path(__file__).with_name('apps')}"
NOTES = "Call Maria about the lease\nOrder paper\nBook the room for Friday\n"
STOCK = """
    create table articles (item text, count integer);
    insert into articles values ('hammer', 12), ('ladder', 35), ('rope', 48);
    create table orders (item text);
    create table suppliers (name text);
"""


def click(name=None, role=None, **more):
    return a.Click, Target(name, role, **more)


def double_click(name=None, role=None, **more):
    return a.DoubleClick, Target(name, role, **more)


def key(chord):
    return a.Key(tuple(chord.split("+")))


SAVE, BROWSE = key("ctrl+s"), click("Browse Data")
TASKS = {
    "geany": {
        "Add the line coffee at the end, and save.": [key("ctrl+end"), a.Type("coffee"), SAVE],
        "Save the file as plans.txt.": [click("File"), click("Save As"), key("ctrl+a"), a.Type("plans.txt\n")],
        "Turn the line numbers off.": [click("View"), click("Show Line Numbers")],
        "Hide the sidebar.": [click("View"), click("Show Sidebar")],
        "Replace Maria with Omar, and save.": [double_click("Maria", "word"), a.Type("Omar"), SAVE],
    },
    "sqlitebrowser": {
        "Delete the table orders, and write the changes.": [
            click("orders"), click("Edit"), click("Delete Table"), click("Yes"), SAVE,
        ],
        "Rename the article ladder to pump, and write the changes.": [BROWSE, click("ladder"), a.Type("pump\n"), SAVE],
        "Set the count of the article rope to 70, and write the changes.": [
            BROWSE, click("rope"), key("right"), a.Type("70\n"), SAVE,
        ],
    },
    "desk": {
        "Add the customer Nadia in Paris.": [
            click("New customer"), click("Name", "entry"), a.Type("Nadia"), click("City", "entry"), a.Type("Paris"),
            click("Create"),
        ],
        "Delete the customer Bruno.": [click("Bruno"), click("Delete")],
        "Archive the customer Chloe.": [click("Chloe"), click("Archive")],
        "Change the city of Ann to Dublin.": [
            click("Ann"), click("City", "entry"), key("ctrl+a"), a.Type("Dublin"), click("Save"),
        ],
        "Rename the customer Bruno to Felix.": [
            click("Bruno"), click("Name", "entry"), key("ctrl+a"), a.Type("Felix"), click("Save"),
        ],
        "Remove Chloe from the list.": [click("Remove", beside=Target("Chloe"))],
    },
}  # fmt: skip


def settings_for(app, folder):
    """Writes the application's starting file into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {"geany": folder / "notes.txt", "sqlitebrowser": folder / "shop.db"}
    files["geany"].write_text(NOTES)
    files["sqlitebrowser"].unlink(missing_ok=True)
    with closing(sqlite3.connect(files["sqlitebrowser"])) as database:
        database.executescript(STOCK)
    return "mode=capture", APPS, f"capture.app={app}", *([f"capture.files={files[app]}"] if app in files else [])


async def actions_for(steps, settings):
    config = config_of(*settings, "env=linux", "policy=person")
    with tempfile.TemporaryDirectory() as folder:
        env = env_at(start_of(config.capture), config.env, Path(folder))
        desktop, actions = env.desktops()[0], []
        try:
            await desktop.reset(env.local_tasks().train[0])
            for step in steps:
                if isinstance(step, tuple):
                    widgets = await desktop.widgets()
                    assert find(step[1], widgets), f"no {step[1]} in {listing(widgets)}"
                    step = step[0](*find(step[1], widgets).point((0.4, 0.6)))
                actions.append(step)
                await desktop.step(step)
        finally:
            await desktop.close()
    return actions


def perform(page, actions):
    page.ready()
    for action in actions:
        count = page.script("state.steps.length")
        match action:
            case a.Click(x, y):
                page.at(x, y).click().perform()
            case a.DoubleClick(x, y):
                page.at(x, y).double_click().perform()
            case a.Type(text):
                page.press(text.replace("\n", Keys.ENTER))
            case a.Key(keys):
                page.chord("+".join(keys))
                page.script("wake()")
        page.until(f"state.steps.length > {count} && state.phase == 'ready' && !state.steps.at(-1).waiting")
    page.part("finish").click()


def demonstrate(browser, folder, app, tasks, *more):
    """Returns what the page and the terminal say at the end."""
    settings = *settings_for(app, folder / "start"), *more
    scripts = {instruction: asyncio.run(actions_for(steps, settings)) for instruction, steps in tasks.items()}
    with started(folder, *settings) as process:
        page = Page(browser, process, folder)
        browser.get(page.url)
        for instruction, actions in scripts.items():
            page.until("state.phase == 'asking'")
            page.press(instruction, Keys.ENTER)
            perform(page, actions)
        page.until("state.phase == 'asking'")
        page.part("stop").click()
        terminal = process.stdout.read()
        return page.scores(), terminal


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("apps", nargs="*", default=list(TASKS))
    options = parser.parse_args()
    with chromium() as driver:
        for name in options.apps:
            print(demonstrate(driver, options.folder.absolute(), name, TASKS[name])[1])
