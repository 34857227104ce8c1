"""The extra actions and sequences, on the embedded desktop, on the same behind WAA's protocol, and on a user's own."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from fake_vm import FakeVm, Says, play, times
from PIL import Image
from sim_expert import expert_steps

from waa_rl.actions import types as a
from waa_rl.actions.held import NOTHING
from waa_rl.envs import Desktop
from waa_rl.envs.pool import Pool
from waa_rl.envs.pool.leaks import acted
from waa_rl.envs.sim.env import SimDesktop, SimEnv, sim_task
from waa_rl.episode import Fault, Observation
from waa_rl.rollout import play as rollout
from waa_rl.rollout.acting import carry_out

CTRL_DOWN, CTRL_UP = a.KeyDown(("ctrl",)), a.KeyUp(("ctrl",))


def solution(family):
    return [action for _, action in expert_steps(sim_task(family, 3))]


@asynccontextmanager
async def served(vm, family, **settings):
    env = vm.env(task_ids=[f"{family}-3"], **settings)
    (desktop,) = env.desktops()
    await desktop.probe()
    try:
        yield desktop, (await env.tasks()).train[0]
    finally:
        await desktop.close()


async def score(desktop, task, *actions):
    _, final = await carry_out(desktop, a.joined(actions), await desktop.reset(task))
    return await desktop.score(task, final)


@pytest.fixture(scope="module")
def shared_vm():
    with FakeVm() as vm:
        yield vm


@pytest.fixture
def vm(shared_vm):
    shared_vm.guest.clear()
    shared_vm.machine.boot()
    return shared_vm


@pytest.fixture(params=["sim", "waa"])
def reward(request, vm):
    async def scored(family, *actions):
        if request.param == "sim":
            return await score(SimDesktop("sim", (128, 128)), sim_task(family, 3), *actions)
        async with served(vm, family) as (desktop, task):
            return await score(desktop, task, *actions)

    return lambda *arguments: asyncio.run(scored(*arguments))


def test_a_triple_click_selects_the_field_and_a_held_key_makes_a_chord(reward):
    app, field, word, save, done = solution("write_note")
    wrong = app, field, a.Type("wrong")
    assert reward("write_note", *wrong, a.TripleClick(field.x, field.y), word, save, done) == 1
    assert reward("write_note", *wrong, a.DoubleClick(field.x, field.y), word, save, done) == 0
    assert reward("write_note", app, field, word, CTRL_DOWN, a.Key(("s",)), done) == 1
    assert reward("write_note", app, field, word, CTRL_DOWN, CTRL_UP, a.Key(("s",)), done) == 0


def test_a_held_button_drags_or_clicks_and_a_move_or_a_middle_click_does_neither(reward):
    drag, _ = solution("bin_file")
    down, up = a.MouseDown(drag.x, drag.y), a.MouseUp(drag.end_x, drag.end_y)
    assert reward("bin_file", down, a.Move(64, 64), up) == 1
    assert reward("bin_file", a.Move(drag.x, drag.y), up) == 0
    ((x, y),) = a.points_of(solution("open_app")[0])
    assert reward("open_app", a.MouseDown(x, y), a.MouseUp(x, y)) == 1
    assert reward("open_app", a.Move(x, y), a.MiddleClick(x, y)) == 0


def test_a_wait_must_be_long_enough(reward):
    app, get, *_ = solution("install")
    assert reward("install", app, get, a.Wait(0.5)) == 0
    assert reward("install", app, get, a.Wait(0.5), a.Move(9, 9), a.Wait(2), a.Done("It is there.")) == 1
    assert reward("install", app, get, a.Wait(2), a.Fail()) == 0


@pytest.mark.parametrize("ending", ["score", "reset", "close", "kill", "lost answer"])
def test_nothing_stays_held_on_a_vm(vm, ending):
    def held():
        return vm.machine._input.screen.held

    async def main():
        async with served(vm, "open_app") as (desktop, task), served(vm, "open_app") as (of_next_process, _):
            await desktop.reset(task)
            await desktop.step(a.MouseDown(5, 5))
            keys = a.KeyDown(("shift",) if ending == "kill" else ("shift", "f2"))
            if ending == "lost answer":
                vm.guest["/execute_windows"] = times(1, lambda real: real() and (500, {}))
                with pytest.raises(Fault):
                    await desktop.step(keys)
            else:
                await desktop.step(keys)
            assert (held().keys, held().button) == (keys.keys, (5, 5))
            if ending == "score":
                await desktop.score(task, None)
            elif ending == "close":
                await desktop.close()
            else:
                await (of_next_process if ending == "kill" else desktop).reset(task)
            assert held() == NOTHING

    asyncio.run(main())


def test_a_vm_is_looked_at_once_for_a_held_click_and_once_for_a_repeated_key(vm):
    async def main():
        async with served(vm, "open_app") as (desktop, task):
            seen = await desktop.reset(task)
            for parts, looks in (
                ((CTRL_DOWN, a.Click(5, 5), CTRL_UP), 1),
                ((a.Key(("down",)),) * 4, 1),
                ((a.Click(5, 5), a.Type("a")), 2),
            ):
                before = vm.count("/screenshot"), vm.count("/execute_windows")
                await carry_out(desktop, a.Sequence(parts), seen)
                assert (vm.count("/screenshot") - before[0], vm.count("/execute_windows") - before[1]) == (
                    looks,
                    len(parts),
                )

    asyncio.run(main())


class OwnDesktop(Desktop):
    """Written for the first ten actions. A click ends its task."""

    async def reset(self, task):
        self.got, self.finished = [], False
        return Observation(Image.new("RGB", (128, 128)))

    async def step(self, action):
        self.got.append(action)
        self.finished = isinstance(action, a.Click)
        return Observation(Image.new("RGB", (128, 128)))

    async def score(self, task, final_action):
        self.got.append(final_action)
        return 1.0


def played_on(desktop, *replies):
    class OwnEnv(SimEnv):
        def desktops(self):
            return [desktop]

    return asyncio.run(play(Pool(OwnEnv()), sim_task("open_app", 3), *replies))


def test_a_users_desktop_gets_single_actions_until_the_episode_ends():
    desktop = OwnDesktop()
    episode = played_on(desktop, 'SEQUENCE(WAIT(seconds=3), TYPE(text="a"), DONE(answer="seven"))', "WAIT()")
    assert desktop.got == [a.Wait(), a.Type("a"), a.Done()] and desktop.got[-1].answer == "seven"
    assert (episode.ending, len(episode.turns)) == ("done", 1)
    episode = played_on(desktop, 'SEQUENCE(CLICK(x=0, y=0), TYPE(text="a"), FAIL())', "WAIT()")
    assert (desktop.got, episode.ending) == ([a.Click(0, 0), None], "verdict")


def test_an_action_that_a_desktop_does_not_list_makes_the_whole_turn_invalid():
    desktop, reply = OwnDesktop(), 'SEQUENCE(TYPE(text="a"), MOVE(x=0, y=0))'
    (turn,) = played_on(desktop, reply).turns
    assert (desktop.got, turn.action, turn.problem) == ([None], None, "this desktop does not offer move")
    desktop.extra_actions = (a.Move,)
    played_on(desktop, reply)
    assert desktop.got == [a.Type("a"), a.Move(0, 0), None]


@pytest.mark.parametrize(
    ("reply", "idle"),
    [
        ('SEQUENCE(WAIT(seconds=9), DONE(answer="yes"))', True),
        ("SEQUENCE(WAIT(), FAIL())", True),
        ('SEQUENCE(KEY(key="a"), DONE())', False),
    ],
)
def test_waits_an_answer_and_giving_up_leave_the_desktop_alone(reply, idle):
    assert acted(played_on(OwnDesktop(), reply).turns) != idle


@pytest.mark.parametrize(
    ("replies", "ending"),
    [
        (["WAIT(seconds=5)", "SEQUENCE(WAIT(), WAIT())"] * 3, ("max_steps", 6)),
        (['KEY_DOWN(key="ctrl")', "MOVE(x=0.5, y=0.5)", "MOUSE_DOWN(x=0.5, y=0.5)", "DONE()"], ("done", 4)),
        (["MOVE(x=0.5, y=0.5)"] * 6, ("stuck", 3)),
        (['SEQUENCE(WAIT(), KEY(key="a"))'] * 6, ("stuck", 2)),
    ],
)
def test_waiting_and_preparing_are_not_being_stuck_but_repeating_is(replies, ending):
    pool = Pool(SimEnv(stuck_after=2, max_steps=len(replies)))
    episode = asyncio.run(rollout.play(Says(*replies), sim_task("open_app", 3), pool))
    assert (episode.ending, len(episode.turns)) == ending
