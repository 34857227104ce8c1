"""mode=capture, by a script on the page in a real browser, and by a served model."""

import json

import pytest
from chat_server import ChatServer, says
from demonstrate import APPS, TASKS, click, demonstrate, key
from support import config_of, read, run
from test_linux import needs_sandbox
from test_own_apps import needs_programs

from waa_rl.actions import types as a
from waa_rl.authoring.capture.parameters import Data, Parameters, candidates
from waa_rl.authoring.capture.recording import Act, Recording
from waa_rl.authoring.capture.writing import write_template
from waa_rl.envs.state.files import Stored
from waa_rl.envs.state.noise import Noise
from waa_rl.envs.templates.template import Template
from waa_rl.envs.templates.variant import Platform
from waa_rl.errors import UserError


@needs_sandbox
def test_the_page_asks_for_one_task_after_another(browser, tmp_path):
    task = "Change the city of Ann to Dublin."
    tasks = {task: TASKS["desk"][task], "Look at <b>Ann</b>.": [click("Ann"), key("tab")]}
    _, terminal = demonstrate(browser, tmp_path, "desk", tasks)
    made, refused = read(tmp_path / "captured.json")
    assert made["verdict"] == "clean" and "changed nothing" in refused["reason"] and "1 of 2 task(s)" in terminal
    assert len(list((tmp_path / "drafts").glob("*.yaml"))) == 2
    listed = browser.find_element("id", "results").text
    assert f"Template {made['id']}" in listed and "Look at <b>Ann</b>." in listed

    env = config_of("env=linux", APPS, f"env.templates={tmp_path}/templates").env
    (task,) = env.local_tasks().held_out
    variants = [env.variant_of(env.variant(task, number, held_out=True)) for number in range(12)]
    assert len({variant.instruction for variant in variants}) > 6
    rows = {next(row for row in "123" if one.params[f"name_{row}"] == one.params["name"]) for one in variants}
    assert rows == {*"123"} and all(target.name for step in variants[0].expert for target in step.targets)


def model_that_says(*replies):
    def answer(body):
        prompt = json.dumps(body["messages"][1:])
        done = sum(prompt.count(call) for call in ("KEY(", "TYPE(", "CLICK("))
        return says([*replies, "DONE()"][done] if "shopping" in prompt else "CLICK(x=0.5, y=0.5)")

    return ChatServer(answer)


def capture_by(server, folder, instruction):
    (folder / "list.txt").write_text("milk\n")
    settings = "mode=capture", "env=linux", APPS, "capture.app=geany", f"capture.files={folder}/list.txt"
    model = *server.settings[1:], "policy.dialect=calls", "policy.history=9"
    run(folder / "run", *model, *settings, f"capture.instruction='{instruction}'")


@needs_programs
@needs_sandbox
def test_a_model_can_do_the_task_and_unsaved_work_is_refused(tmp_path):
    typing = 'KEY(key="ctrl+end")', 'TYPE(text="12 eggs")'
    with model_that_says(*typing) as server, pytest.raises(UserError, match="changed nothing that lasts"):
        capture_by(server, tmp_path, "Add 12 eggs to the shopping, and save.")
    assert not (tmp_path / "run/templates").exists()
    with model_that_says(*typing, 'KEY(key="ctrl+s")') as server:
        capture_by(server, tmp_path, "Add 12 eggs to the shopping, and save.")
    (made,) = (tmp_path / "run/templates").iterdir()
    assert "eggs" not in made.read_text()
    assert [entry["verdict"] for entry in read(tmp_path / "run/captured.json")] == ["refused", "clean"]


@needs_programs
@needs_sandbox
def test_a_recording_that_does_not_replay_is_refused(tmp_path):
    (tmp_path / "apps").mkdir()
    script = "import tkinter as t, time; w = t.Tk(); w.bind('x', lambda _: open('a', 'w').write(str(time.time()))); "
    (tmp_path / "apps/clock.yaml").write_text(f'command: [python3, -c, "{script}w.mainloop()"]')
    settings = "mode=capture", "env=linux", f"env.apps={tmp_path}/apps", "capture.app=clock", "policy.history=9"
    with model_that_says('KEY(key="x")') as server, pytest.raises(UserError, match="does not replay"):
        run(tmp_path / "run", *server.settings[1:], "policy.dialect=calls", *settings, "capture.instruction=shopping")


@pytest.mark.parametrize(
    ("instruction", "typed", "wanted"),
    [
        ("Save it as plans.txt.", "plans.txt\n", ["plans"]),
        ("Book Ann Lee for 2027-03-05, room 12.", "Ann Lee\t2027-03-05\t12", ["Ann Lee", "12"]),
        ("Count the rows from stock.", "select count(*) from stock", []),
        ("Delete the line about Maria.", "", ["Maria"]),
        ("Set the code to 007.", "007", []),
    ],
)
def test_which_values_become_parameters(instruction, typed, wanted):
    recording = Recording(instruction, [Act(a.Type(typed), "", [])] if typed else [], "done", {}, {}, Noise(), "")
    found = candidates(recording, Data({"a.txt": Stored(b"Call Maria about the lease")}))
    assert [one.value for one in found] == wanted


@pytest.mark.parametrize(
    "data",
    [b"$x: it's #1 \n\tC:\\new\n\n- [a], {b}\n", b'no end, "quoted"', b"a\r\nb\r\n", b"\xff\x00", b"", b"\n"],
)
def test_a_written_template_sets_up_the_very_same_bytes(tmp_path, data):
    files = {"it's $5, a: b.yaml": Stored(data), "Empty": None}
    fields = {"app": "editor", "instruction": "Say 'a: #b'", "check": {"x": "exists"}}
    write_template(tmp_path / "t.yaml", fields, files, Parameters((), Data({})))
    variant = Template(tmp_path / "t.yaml", Platform(("editor",), "/home")).variant(0)
    assert {path: file and Stored(file.data) for path, file in variant.files.items()} == files
    assert variant.instruction == "Say 'a: #b'" and list(tmp_path.rglob("*.yaml")) == [tmp_path / "t.yaml"]
