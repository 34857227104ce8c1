"""Mousepad, operated through WAA's unedited guest server and scored by WAA's own client.

docs/reference/waa.md says how to enable these tests.
Each command gets a desktop of its own from real_guest.py. The coroutines here run beside it, as `FILE NAME FOLDER`.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import real_guest
from fake_vm import one_group

from waa_rl.actions import Click, Done, Key, Type
from waa_rl.actions.types import to_record
from waa_rl.envs.waa import WaaEnv
from waa_rl.episode import Fault

NEEDED = ("WAA_ROOT", "WAA_PYTHON", "WAA_GUEST_PYTHON")
needs_guest = pytest.mark.skipif(
    not all(map(os.environ.get, NEEDED)), reason=f"set {', '.join(NEEDED)} (docs/reference/waa.md)"
)

ROOT = Path(__file__).resolve().parents[1]
TRAINED, HELD_OUT = "apple", "pear"
SETTINGS = {
    "server_url": f"http://127.0.0.1:{real_guest.GUEST_PORT}",
    "evaluate_url": f"http://127.0.0.1:{real_guest.SCORER_PORT}",
    "task_ids": [TRAINED],
    "eval_task_ids": [HELD_OUT],
    "cleanup": ["close_all"],  # the server has no clear_task_files for Linux
    "settle_seconds": 2,
    "quiet_seconds": 0.2,
    "max_steps": 2,
}


def task_file(word, folder):
    """Its set-up does not end the last episode's editor: that is the client's clean-up."""
    path = str(folder / "home" / f"{word}.txt")

    def step(kind, **parameters):
        return {"type": kind, "parameters": parameters}

    opened = f"for i in $(seq 300); do wmctrl -l | grep -q {word}.txt && exit; sleep 0.1; done"
    return {
        "instruction": f"Type {word} into the open file.",
        "config": [
            step("execute", command=["truncate", "-s", "0", path]),
            step("launch", command=f"exec mousepad --disable-server ~/{word}.txt", shell=True),
            step("execute", command=["sh", "-c", opened]),
        ],
        "evaluator": {
            "postconfig": [
                step("execute", command=["python", "-c", "import pyautogui; pyautogui.hotkey('ctrl', 's')"]),
                step("sleep", seconds=1),
            ],
            "func": "exact_match",
            "result": {"type": "vm_command_line", "command": ["cat", path]},
            "expected": {"type": "rule", "rules": {"expected": word}},
        },
    }


@pytest.fixture
def folder(tmp_path):
    missing = [name for name in real_guest.PROGRAMS if not shutil.which(name, path=real_guest.SYSTEM_PATH)]
    assert not missing, f"install {', '.join(missing)}"
    for word in (TRAINED, HELD_OUT):
        real_guest.write(tmp_path / f"tasks/mousepad/{word}.json", json.dumps(task_file(word, tmp_path)))
    return tmp_path


def succeed(command):
    path = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    done = subprocess.run(command, capture_output=True, text=True, timeout=3600, env=os.environ | {"PYTHONPATH": path})
    print(done.stdout, done.stderr)
    assert done.returncode == 0, done.stderr[-3000:]


def beside_the_guest(folder, coroutine):
    succeed(real_guest.isolated(folder, sys.executable, __file__, coroutine.__name__, folder))


@asynccontextmanager
async def opened(folder, **changes):
    env = WaaEnv(task_dir=str(folder / "tasks"), **SETTINGS | changes)
    (desktop,), tasks = env.desktops(), env.local_tasks()
    try:
        yield desktop, {task.id: task for task in tasks.train + tasks.held_out}
    finally:
        await desktop.close()


async def titles(desktop):
    return [line.split(None, 3)[3] for line in (await desktop.guest.run(["wmctrl", "-l"]) or "").splitlines()]


async def leave_a_save_prompt(folder):
    async with opened(folder, spared_windows=["*"]) as (desktop, tasks):
        await desktop.reset(tasks[HELD_OUT])
        await desktop.step(Type("unsaved"))
        await desktop.guest.run(["wmctrl", "-c", "Mousepad"])  # what close_all does on Windows
        while "Save Changes" not in await titles(desktop):
            await asyncio.sleep(0.1)
        (folder / "prompt.png").write_bytes((await desktop.guest.screenshot()).png)
        await desktop.reset(tasks[TRAINED])
        assert "Save Changes" in await titles(desktop), "the server's own clean-up should leave the prompt"
    async with opened(folder) as (desktop, tasks):
        (folder / "after_reset.png").write_bytes((await desktop.reset(tasks[TRAINED])).png)
        (title,) = await titles(desktop)
        assert title.endswith("apple.txt - Mousepad")
        await desktop.step(Type(TRAINED))
        assert await desktop.score(tasks[TRAINED], Done()) == 1
    assert (folder / "home/pear.txt").read_text() == ""


async def empty_the_screen(folder):
    async with opened(folder, blank_seconds=1) as (desktop, tasks):
        await desktop.reset(tasks[TRAINED])
        await desktop.step(Click(400, 300))
        with pytest.raises(Fault, match="one flat colour") as caught:
            await desktop.step(Key(("ctrl", "q")))  # there is no wallpaper and no panel behind it
            await desktop.score(tasks[TRAINED], Done())
        (folder / "empty.png").write_bytes(caught.value.frame.png)
        assert len(caught.value.frame.image.getcolors()) > 1, "the pointer should be on it"


async def play_a_windows_template(folder):
    settings = SETTINGS | {"task_ids": ["notepad-append"], "eval_task_ids": []}
    env = WaaEnv(templates="shipped", **settings)
    (desktop,), (task,) = env.desktops(), (await env.tasks()).held_out
    typing = Key(("ctrl", "end")), Type(env.library.variant_of(task).params["new"])
    try:
        for actions, reward in (((*typing, Key(("ctrl", "s"))), 1), (typing, 0)):  # the second is never saved
            await desktop.reset(task)
            for action in actions:
                await desktop.step(action)
            assert await desktop.score(task, Done()) == reward
            assert (".txt: its text is" in desktop.score_note) == (not reward)
    finally:
        await desktop.close()
    assert len(list((folder / "home/Tasks").iterdir())) == 1


async def demonstrate(folder):
    """One demonstration types the wrong word, so that a group has both rewards and RL has a gradient."""
    async with opened(folder) as (desktop, tasks):
        for word, typed in ((TRAINED, TRAINED), (TRAINED, "plum"), (HELD_OUT, HELD_OUT)):
            demo = folder / "demos" / typed
            frames = await desktop.reset(tasks[word]), await desktop.step(Type(typed))
            assert await desktop.score(tasks[word], Done()) == (typed == word)
            steps = [{"screenshot": f"{n}.png", "action": to_record(a)} for n, a in enumerate((Type(typed), Done()))]
            content = {"format": 1, "instruction": tasks[word].instruction, "steps": steps}
            real_guest.write(demo / "demo.yaml", json.dumps(content))
            for number, frame in enumerate(frames):
                (demo / f"{number}.png").write_bytes(frame.png)


def test_the_guest_server_is_not_started_outside_its_namespaces(tmp_path):
    if not shutil.which("ip", path=real_guest.SYSTEM_PATH):
        pytest.skip("needs ip")
    done = subprocess.run([sys.executable, real_guest.__file__, tmp_path, "true"], capture_output=True, env={})
    assert done.returncode == 1 and b"is not started" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.long
@needs_guest
def test_a_save_prompt_does_not_survive_a_reset(folder):
    beside_the_guest(folder, leave_a_save_prompt)


@pytest.mark.long
@needs_guest
def test_a_screen_with_only_the_servers_pointer_is_a_fault(folder):
    beside_the_guest(folder, empty_the_screen)


@pytest.mark.long
@needs_guest
def test_a_template_pays_for_saved_work_and_not_for_the_last_episodes(folder):
    beside_the_guest(folder, play_a_windows_template)


@pytest.mark.long
@needs_guest
def test_smolvlm_validates_trains_two_steps_and_resumes(folder):
    def main(name, *overrides):
        env = [f"env.{key}={json.dumps(value, separators=(',', ':'))}" for key, value in SETTINGS.items()]
        common = "policy=smolvlm", "policy.describe_actions=false", "env=waa", *env, f"hydra.run.dir='{folder / name}'"
        return [sys.executable, str(ROOT / "main.py"), *common, *overrides]

    def rows(path):
        return [json.loads(line) for line in path.read_text().splitlines()]

    def adapter(step):
        return (folder / f"run/checkpoints/step_{step}/adapter_model.safetensors").read_bytes()

    beside_the_guest(folder, demonstrate)
    # Outside the namespaces, as it may have to download the model. It contacts no VM.
    nowhere = "env.server_url=http://127.0.0.1:9", "env.evaluate_url=http://127.0.0.1:10", "trainer.eval_episodes=0"
    lesson = "mode=sft", f"sft.data='{folder / 'demos'}'", "sft.batch_size=6", "trainer.steps=30", "trainer.lr=1e-3"
    succeed(main("taught", *lesson, *nowhere, f"env.task_dir='{folder / 'tasks'}'", "trainer.save_every=30"))
    taught = f"policy.lora_checkpoint='{folder / 'taught'}'", *one_group(4), "trainer.eval_episodes=1"

    succeed(real_guest.isolated(folder, *main("validate", "mode=validate", *taught)))
    report = json.loads((folder / "validate/validate.json").read_text())
    assert [phase["passed"] for phase in report["phases"]] == [True] * 5

    succeed(real_guest.isolated(folder, *main("run", *taught, "trainer.steps=2")))
    two_steps, weights = rows(folder / "run/metrics.jsonl"), adapter(2)
    assert weights != adapter(0)
    succeed(real_guest.isolated(folder, *main("run", *taught, "trainer.steps=3")))
    metrics = [row for row in rows(folder / "run/metrics.jsonl") if "train/episodes" in row]
    assert [(row["step"], row["train/episodes"]) for row in metrics] == [(1, 4), (2, 4), (3, 4)]
    assert [row["train/reward"] for row in metrics[:2]] == [r["train/reward"] for r in two_steps if "train/reward" in r]
    assert adapter(2) == weights and adapter(3)

    assert not json.loads((folder / "run/summary.json").read_text())["faults"]
    episodes = [record for path in (folder / "run/episodes").glob("*.jsonl") for record in rows(path)]
    for episode in episodes:  # the reward is what the text in Mousepad deserves
        actions = [turn["action"] for turn in episode["turns"] if turn["action"]]
        if {action["type"] for action in actions} <= {"type", "done"}:
            typed = "".join(action.get("text", "") for action in actions)
            assert episode["reward"] == (typed == episode["task"]["id"]), episode
    assert {episode["reward"] for episode in episodes} == {0, 1}


if __name__ == "__main__":
    asyncio.run(asyncio.wait_for(globals()[sys.argv[1]](Path(sys.argv[2])), 900))
