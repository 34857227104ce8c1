"""A browser writes its profile late, so tasks that read it are scored after a wait, and no others are."""

import asyncio

import pytest
from fake_vm import FakeVm, task_named
from sim_expert import expert_steps
from support import DATA, needs_data

from waa_rl.actions import Done, Fail, Wait
from waa_rl.envs.sim.env import sim_task
from waa_rl.envs.waa import WaaEnv
from waa_rl.envs.waa.findings import findings, reads_browser_profile
from waa_rl.envs.waa.task_files import load_tasks
from waa_rl.episode import Task

SOLUTION = [action for _, action in expert_steps(sim_task("press", 3))[:-1]]
NEVER = 3600


def score(task_id, *episodes, final=None, lag=0.5, thinking=0, **settings):
    """The last episode's score. Each is a list of actions, and a wait of NEVER times out."""

    async def go():
        try:
            for actions in episodes:
                await desktop.reset(task)
                for action in actions:
                    await asyncio.sleep(thinking if action == Wait() else 0)
                    await desktop.step(action)
            return await asyncio.wait_for(desktop.score(task, final or Done()), 20)
        finally:
            await desktop.close()

    with FakeVm() as vm:
        vm.machine.write_seconds = lag
        task, (desktop,) = task_named(vm, task_id), vm.env(**settings).desktops()
        return asyncio.run(go())


def test_a_correct_episode_scores_0_at_once_and_1_after_the_wait():
    assert score("late_press-3", SOLUTION, lag=NEVER, flush_seconds=0) == 0
    assert score("late_press-3", SOLUTION, flush_seconds=0.6) == 1
    assert score("late_press-3", SOLUTION[:-1], flush_seconds=0.6) == 0


def test_the_default_wait_outlasts_the_served_lag():
    assert WaaEnv().flush_seconds == 12 > FakeVm().machine.write_seconds


def test_time_since_the_last_action_counts_towards_the_wait(monkeypatch):
    asked, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: asked.append(seconds) or sleep(seconds))
    assert score("late_press-3", [*SOLUTION, Wait()], thinking=0.7, flush_seconds=0.6) == 1
    assert asked[-1] < 0


@pytest.mark.parametrize(
    ("task_id", "episodes", "final", "expected"),
    [
        ("press-3", [SOLUTION], None, 1),
        ("late_press-3", [[]], None, 0),
        ("late_press-3", [[Wait()]], None, 0),
        ("late_press-3", [SOLUTION, []], None, 0),
        ("late_press-3", [SOLUTION], Fail(), 0),
    ],
    ids=["another task", "no action", "only waiting", "a new episode", "FAIL"],
)
def test_there_is_no_wait_where_it_could_change_nothing(task_id, episodes, final, expected):
    assert score(task_id, *episodes, final=final, flush_seconds=NEVER) == expected


@pytest.mark.parametrize(
    ("result", "late"),
    [
        (
            {"type": "vm_file", "path": "C:\\Users\\Docker\\AppData\\Local\\Microsoft\\Edge\\User Data\\Local State"},
            True,
        ),
        ([{"type": "open_tabs_info"}, {"type": "chrome_language"}], True),
        ({"type": "vm_command_line", "command": ["cat", "/home/me/.config/chromium/Default/Preferences"]}, True),
        ({"type": "vm_file", "path": "C:\\Users\\Docker\\Downloads\\chrome history.txt"}, False),
    ],
)
def test_a_task_of_the_users_own_is_recognised_by_its_getter_or_path(result, late):
    assert reads_browser_profile(Task("t", "Do it", spec={"evaluator": {"func": "f", "result": result}})) == late


@needs_data
def test_the_stock_tasks_that_wait_and_those_that_can_pay_for_nothing():
    tasks = load_tasks(str(DATA / "waa-tasks"))
    preferences = "030eeff7 2ae9ba84 480bcfea 9656a811 99146c54 af630914 bb5e4c0d "
    preferences += "004587f8 1a1ec621 1c9d2c6c 2acd62b4 58f493b5 5b46f4a4 98cfcec4 ccb22f83"
    bookmarks_history_and_cookies = "7a5a7856 049d3788 44ee5668 1376d5e7 7b6c7e24 4d34ff3b"
    waiting = sorted(task.id[:8] for task in tasks if reads_browser_profile(task))
    assert waiting == sorted(f"{preferences} {bookmarks_history_and_cookies}".split())
    free = {task.id[:8] for task in tasks if "pay for doing nothing" in " ".join(findings(task)["issues"])}
    assert free == {"99146c54", "7b6c7e24", "4d34ff3b"}
