"""Right and wrong attempts at the shipped templates, in real Linux applications."""

import asyncio
from pathlib import Path

import pytest
from test_linux import ENV, TASKS, episode, needs_sandbox, own_template, run_async

from waa_rl.actions import Done, Fail, Key, Type
from waa_rl.envs.linux import LinuxEnv
from waa_rl.envs.linux.known_noise import known_noise
from waa_rl.envs.templates.library import with_expert
from waa_rl.envs.templates.source import read_file
from waa_rl.envs.templates.steps import finished, read_steps
from waa_rl.episode import Fault
from waa_rl.errors import UserError

WINDOWS = LinuxEnv(templates=str(ENV.shipped.parents[1] / "waa/templates"))
WINDOWS_TASKS = {task.id: task for task in WINDOWS.local_tasks().train}
FILE = Path(__file__).with_name("linux_attempts.yaml")
ATTEMPTS = {
    (template.written, side.written, name.written): steps
    for template, sides in read_file(FILE, 1, "").pairs()
    for side, attempts in sides.pairs()
    for name, steps in attempts.pairs()
}


async def play(template, steps):
    """The reward and the reason for it."""
    env, task = (ENV, TASKS[template]) if template in TASKS else (WINDOWS, WINDOWS_TASKS[template])
    task = with_expert(task, finished(read_steps(steps.given(env.variant_of(task).params), reasons=False)))
    async with episode(task, env) as (desktop, _):
        while (action := await desktop.expert(task)) and not isinstance(action, Done | Fail):
            await desktop.step(action)
        reward = await desktop.score(task, action)
        assert action, desktop.score_note
        return reward, desktop.score_note


def test_every_shipped_template_has_another_route():
    routed = {template for template, side, _ in ATTEMPTS if side == "right"}
    assert {*TASKS, *WINDOWS_TASKS} - routed == {"explorer-extract"}  # The Linux desktop cannot open an archive.


@pytest.mark.parametrize(("template", "side", "name"), ATTEMPTS)
@needs_sandbox
def test_an_attempt_earns_what_it_should(template, side, name):
    reward, note = asyncio.run(play(template, ATTEMPTS[template, side, name]))
    if side == "right":
        assert (reward, note) == (1, "")
    else:
        assert reward == 0
        assert name.partition(" => ")[2] in note


@needs_sandbox
def test_a_setting_that_has_its_default_is_no_task(tmp_path):
    text = """\
app: editor
params: {size: {one_of: [4, 8]}}
check: {.config/glib-2.0/settings/keyfile: {settings: {org/xfce/mousepad/preferences/view/tab-width: $size}}}
"""
    task, env = own_template(tmp_path, text)
    assert {env.variant_of(env.variant(task, n, held_out=False)).params["size"] for n in range(20)} == {"4"}
    with pytest.raises(UserError, match="holds before anything is done"):
        own_template(tmp_path, text.replace("[4, 8]", "[8]"))


@needs_sandbox
def test_defaults_are_read_from_what_is_installed():
    settings = known_noise(app.noise for app in ENV.applications.values()).settings
    office = settings[".config/libreoffice/4/user/registrymodifications.xcu"].defaults()
    assert office["org.openoffice.Office.Linguistic/SpellChecking/IsSpellAuto"] == "true"
    assert (
        settings[".config/glib-2.0/settings/keyfile"].defaults()["org/xfce/mousepad/preferences/view/tab-width"] == "8"
    )


@run_async
async def test_calc_cannot_take_the_hosts_memory():
    task = TASKS["spreadsheet-set-cell"]
    async with episode(task) as (desktop, first):
        with pytest.raises(Fault, match=r"limit: .* 768 MB .*env\.memory_mb"):
            for action in Key(("ctrl", "shift", "f5")), Type("A1:W1048576\n"), Type("=Z1"), Key(("alt", "enter")):
                await desktop.step(action)
            await desktop.score(task, Done())
        assert (await desktop.reset(task)).size == first.size


@pytest.mark.parametrize(
    ("program", "setting"),
    [
        ("for n in $(seq 400); do sleep 60 & done; wait", "max_processes"),
        (
            "for n in 1 2 3 4; do python3 -c 'import time; a = b\"x\" * 60_000_000; time.sleep(60)' & done; wait",
            "memory_mb",
        ),
    ],
    ids=["processes", "memory"],
)
@run_async
async def test_the_limits_hold_for_all_processes_together(tmp_path, program, setting):
    (apps := tmp_path / "apps").mkdir()
    (apps / "greedy.sh").write_text(f"galculator &\n{program}")
    (apps / "greedy.yaml").write_text("command: sh $here/greedy.sh\nmounts: greedy.sh\nlearn_noise: false")
    limits = {"memory_mb": 256, "max_processes": 100}
    task, env = own_template(tmp_path, "app: greedy\ncheck: {done: exists}", apps=str(apps), **limits)
    with pytest.raises(Fault, match=rf"limit: .*env\.{setting}"):
        async with episode(task, env) as (desktop, _):
            await asyncio.sleep(5)
            await desktop.glance()
