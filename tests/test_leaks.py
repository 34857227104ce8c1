"""No episode is paid for work that an earlier one left, whichever process played that and however it ended."""

import asyncio
import signal
import threading

import pytest
from common import lines
from fake_vm import QUICK, FakeVm, play, solution, task_named
from support import numbers, run, started, wait_for
from test_pool import CRASH, PAID, SMALL, outcomes
from test_verl_env import spec

from waa_rl.actions import Done, Scroll
from waa_rl.backends.verl.engine import env as engine_env
from waa_rl.envs.pool import Pool
from waa_rl.envs.pool.lease import lease_folder
from waa_rl.episode import Fault
from waa_rl.errors import UserError
from waa_rl.rollout.groups import demonstrate

*WORK, DONE = solution("press-3")
SCROLL = 'SCROLL(x=0.9, y=0.9, direction="up")'


@pytest.fixture
def vm():
    with FakeVm() as vm:
        vm.task = task_named(vm, "press-3")
        yield vm


def leak_after_first_success(vm, restored=None):
    """Like a Windows setting: once it is flipped, it stays flipped."""
    flipped = []

    def evaluate(real):
        if restored and restored.exists():
            restored.unlink()
            flipped.clear()
        reply = real()
        flipped.extend([1] * int(reply[1]["score"]))
        return PAID if flipped else reply

    vm.scorer["/evaluate"] = evaluate


def test_a_task_that_starts_paying_for_nothing_is_caught_before_it_pays(vm, caplog):
    leak_after_first_success(vm)
    assert outcomes(vm.env(leak_check_every=8), vm.task, 3) == [1, "leak", "skipped"]
    assert "press-3 pays for doing nothing" in caplog.text


def test_a_leak_can_be_only_warned_of(vm, caplog):
    leak_after_first_success(vm)
    assert outcomes(vm.env(leak_check_every=8, on_leak="warn"), vm.task, 3) == [1, 1, 1]
    assert caplog.text.count("pays for doing nothing") == 1


def test_a_leak_is_cured_by_the_restore_command(vm, tmp_path):
    leak_after_first_success(vm, tmp_path / "restored")
    env = vm.env(leak_check_every=8, restore_command=f"touch {tmp_path / 'restored'}")
    assert outcomes(env, vm.task, 7) == [1] * 7
    controls = [more["score"] for event, more in vm.events if event == "score"].count(0)
    assert controls == 1 + 2 * 6  # once it has leaked, every success is followed by a check


def test_an_episode_that_is_paid_for_doing_nothing_is_no_reward(vm):
    async def go():
        async with Pool(vm.env()) as pool:
            await play(pool, vm.task, "nonsense", "DONE()")

    vm.scorer["/evaluate"] = PAID
    with pytest.raises(Fault, match="leak"):
        asyncio.run(go())


def test_a_run_whose_only_task_leaks_stops_and_says_why(vm, tmp_path):
    vm.scorer["/evaluate"] = PAID
    with pytest.raises(UserError, match=r"No task is left(.|\n)*pays for doing nothing"):
        run(tmp_path, *SMALL, vm.override, "env.task_ids=[press-3]", "env.leak_check_every=8")
    assert numbers(tmp_path)[0]["train/success"] is None


class Disk:
    """Work that a reset leaves in place, and that only the restore command undoes."""

    def __init__(self, vm, folder, worth=1.0, untouched=0.0):
        self.work, self.restores = folder / "work", folder / "restores"
        self.restore = f"rm -f {self.work}; echo 1 >> {self.restores}"

        def act(real):
            reply, screen = real(), vm.machine._input.screen
            if screen.problem.score(screen.world, None):
                self.work.touch()
            return reply

        def evaluate(real):
            real()
            gave_up = vm.requests[-1].body["final_action"] == "FAIL"
            return 200, {"score": 0.0 if gave_up else worth if self.work.exists() else untouched}

        vm.guest["/execute_windows"], vm.scorer["/evaluate"] = act, evaluate


def in_turn(*episodes):
    """Each is an env and the replies. An env has one pool, as a run has; pools share nothing but the disk."""

    async def go():
        pools, results = {}, []
        for env, task, texts in episodes:
            try:
                results.append((await play(pools.setdefault(id(env), Pool(env)), task, *texts)).reward)
            except Fault as fault:
                results.append(fault.cause)
        for pool in pools.values():
            await pool.__aexit__(None)
        return results

    return asyncio.run(go())


@pytest.mark.parametrize("when", ["always", "paid"])
def test_a_run_that_is_killed_after_the_work_restores_before_it_plays_again(vm, tmp_path, when):
    disk, hold = Disk(vm, tmp_path), threading.Event()
    evaluate, vm.scorer["/evaluate"] = vm.scorer["/evaluate"], lambda real: hold.wait(600) and None
    settings = *SMALL, vm.override, "env.task_ids=[confirm-3]", "env.max_steps=1", "trainer.steps=1"
    settings += f"env.restore_when={when}", f"env.restore_command='{disk.restore}'"
    with started(tmp_path / "run", *settings) as process:
        wait_for(lambda: vm.count("/evaluate"), process)
        disk.work.touch()  # which takes three turns, so no episode of this run can have earned it
        process.send_signal(signal.SIGKILL)
        process.wait()
    hold.set()
    vm.scorer["/evaluate"] = evaluate
    run(tmp_path / "run", *settings)
    (row,) = numbers(tmp_path / "run")
    assert (row["train/episodes"], row["train/success"], row["train/faults"]) == (4, 0, 0)


def test_a_restore_that_was_cut_short_is_finished_first(vm, tmp_path):
    disk, began = Disk(vm, tmp_path), tmp_path / "began"

    async def stopped():
        async with Pool(vm.env(restore_when="always", restore_command=f"touch {began}; sleep 600")) as pool:
            episode = asyncio.create_task(play(pool, vm.task, DONE))
            await asyncio.to_thread(wait_for, began.exists)
            episode.cancel()
            await asyncio.gather(episode, return_exceptions=True)

    asyncio.run(stopped())
    assert outcomes(vm.env(restore_command=disk.restore), vm.task, 1) == [1]
    assert len(lines(disk.restores)) == 1


def test_a_run_restores_what_another_run_has_used(vm, tmp_path):
    disk = Disk(vm, tmp_path)
    careful, careless = vm.env(restore_when="paid", restore_command=disk.restore), vm.env()
    episodes = (careful, [SCROLL]), (careless, WORK), (careful, [SCROLL])
    assert in_turn(*((env, vm.task, texts) for env, texts in episodes)) == [0, 1, 0]


@pytest.mark.parametrize(
    ("ending", "first"), [("paid", 1), ("partly paid", 0.5), ("given up", 0), ("unscored", "score")]
)
@pytest.mark.parametrize("curable", [False, True])
def test_work_that_one_run_did_pays_no_other(vm, tmp_path, ending, first, curable):
    disk = Disk(vm, tmp_path, worth=0.5 if ending == "partly paid" else 1)
    if ending == "unscored":  # after a control and an episode for the other run, and a control for this
        evaluate = vm.scorer["/evaluate"]
        vm.scorer["/evaluate"] = lambda real: CRASH if vm.count("/evaluate") == 4 else evaluate(real)
    one, other = (vm.env(leak_check_every=8, restore_command=disk.restore if curable else None) for _ in range(2))
    episodes = (other, [SCROLL]), (one, [*WORK, "FAIL()" if ending == "given up" else DONE]), (other, [SCROLL])
    assert in_turn(*((env, vm.task, texts) for env, texts in episodes)) == [0, first, 0 if curable else "leak"]


def test_verls_env_shares_the_history(vm, tmp_path, monkeypatch):
    Disk(vm, tmp_path)
    monkeypatch.setattr(engine_env, "_desktops", {})
    env = engine_env.DesktopEnv(spec(*QUICK, vm.override, "env.task_ids=[press-3]"))

    async def go():
        await env.reset(seed=0)
        assert (await env.step(DONE))[1:3] == (0, True)
        async with Pool(vm.env()) as pool:
            assert (await play(pool, vm.task, *WORK)).success
        await env.reset(seed=0)

    with pytest.raises(Fault, match="leak"):
        asyncio.run(go())


def test_a_task_that_leaks_only_after_many_successes_never_pays_for_it(vm):
    def evaluate(real):
        reply = real()
        return PAID if sum(more["score"] for event, more in vm.events if event == "score") >= 4 else reply

    vm.scorer["/evaluate"] = evaluate
    assert outcomes(vm.env(leak_check_every=8), vm.task, 5) == [1, 1, 1, 1, "leak"]


def test_controls_follow_rewards_and_not_failures(vm):
    env = vm.env(leak_check_every=8)
    replies = [SCROLL], [SCROLL], ["FAIL()"], WORK, [SCROLL], [SCROLL], WORK, WORK
    assert in_turn(*((env, vm.task, texts) for texts in replies)) == [0, 0, 0, 1, 0, 0, 1, 1]
    assert vm.count("/evaluate") == 8 + 3  # before the first episode, and after the first two rewards


def test_the_credit_that_an_untouched_file_earns_is_no_leak_and_costs_no_control(vm, tmp_path):
    Disk(vm, tmp_path, worth=0.8, untouched=0.3)
    env = vm.env(leak_check_every=8)
    replies = [SCROLL], [DONE], WORK, [SCROLL]
    assert in_turn(*((env, vm.task, texts) for texts in replies)) == [0.3, 0.3, 0.8, "leak"]
    assert vm.count("/evaluate") == 3 + 2


def test_a_task_is_checked_again_once_others_have_been_paid(vm, tmp_path):
    Disk(vm, tmp_path)  # on which any task's work satisfies every other
    env, other = vm.env(leak_check_every=1), task_named(vm, "press-4")
    assert in_turn((env, other, [SCROLL]), (env, vm.task, WORK), (env, other, [SCROLL])) == [0, 1, "leak"]


def test_a_restore_command_that_undoes_nothing_is_found_out(vm, tmp_path):
    Disk(vm, tmp_path)
    env = vm.env(leak_check_every=8, restore_when="paid", restore_command="true")
    assert in_turn((env, vm.task, WORK), (env, vm.task, [SCROLL])) == [1, "leak"]


@pytest.mark.parametrize("damage", [b"", b'{"format": 1, "used": fal', b"[]", b"\xff\0"])
def test_a_damaged_history_counts_as_the_worst(vm, tmp_path, damage):
    disk = Disk(vm, tmp_path)

    async def go():
        async with Pool(vm.env(leak_check_every=8)) as pool:
            await play(pool, vm.task, SCROLL)
            disk.work.touch()
            (history,) = lease_folder().glob("*.json")
            history.write_bytes(damage)
            await play(pool, vm.task, SCROLL)

    with pytest.raises(Fault, match="leak"):
        asyncio.run(go())


def test_the_expert_is_not_paid_for_earlier_work_either(vm, tmp_path):
    async def go():
        async with Pool(vm.env(leak_check_every=8)) as pool:
            (desktop,) = pool.desktops
            plan = iter([Scroll(1, 1, "up"), Done()])
            desktop.expert = lambda task: asyncio.sleep(0, next(plan))
            await play(pool, vm.task, *WORK)
            return await demonstrate(vm.task, pool)

    Disk(vm, tmp_path)
    assert asyncio.run(go()) is None
