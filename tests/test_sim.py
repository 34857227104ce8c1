import asyncio
from typing import get_args

import pytest
from fake_vm import play
from sim_expert import expert_steps

from waa_rl.actions import types as a
from waa_rl.algo.state_keys import state_keys
from waa_rl.envs.pool import Pool
from waa_rl.envs.sim.env import SimEnv, sim_task
from waa_rl.envs.sim.families import FAMILIES


def reward_of(env, task, actions):
    async def play():
        desktop = env.desktops()[0]
        await desktop.reset(task)
        for action in actions[:-1]:
            await desktop.step(action)
        return await desktop.score(task, actions[-1])

    return asyncio.run(play())


def expert(env, task):
    return [action for _, action in expert_steps(task, env.screen())]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("env", "layouts"), [(SimEnv(), 40), (SimEnv(width=640, height=361), 3)])
def test_the_expert_wins_and_each_of_its_actions_is_needed(family, env, layouts):
    for layout in range(layouts):
        task = sim_task(family, layout)
        actions = expert(env, task)
        assert len(actions) <= env.max_steps
        assert reward_of(env, task, actions) == 1
        assert reward_of(env, task, [*actions[:-1], a.Done() if task.infeasible else a.Fail()]) == 0
        for skipped in range(len(actions) - 1 if layout < 2 else 0):
            assert reward_of(env, task, actions[:skipped] + actions[skipped + 1 :]) == 0


def test_the_families_need_every_basic_action_between_them():
    used = {type(action) for family in FAMILIES for action in expert(SimEnv(), sim_task(family, 0))}
    assert used == set(get_args(a.Action)) - {*a.EXTRA_ACTIONS, a.Sequence}


def test_layouts_are_seeded_and_held_out_ones_never_come_up_in_training():
    env, task = SimEnv(), sim_task("confirm", 0)

    def first_screen(number, held_out):
        return expert_steps(env.variant(task, number, held_out=held_out))[0][0].digest

    assert first_screen(5, True) == first_screen(5, True)
    assert len({first_screen(number, held_out) for number in range(50) for held_out in (True, False)}) == 100
    assert env.variant(task, 2**40 + 3, held_out=True).seed < env.variant(task, 0, held_out=False).seed


@pytest.mark.parametrize("family", ["tick", "write_note"])
def test_state_keys_follow_the_embedded_desktops_state(family):
    screens = [screen for screen, _ in expert_steps(sim_task(family, 1))]
    assert state_keys(screens) == {"tick": [0, 1, 2], "write_note": [0, 1, 1, 2, 3]}[family]  # focus is only a caret


def test_an_invalid_turn_is_counted_changes_nothing_and_does_not_end_the_episode():
    episode = asyncio.run(play(Pool(SimEnv()), sim_task("open_app", 0), "I am DONE, I think", ""))
    assert (episode.ending, episode.reward) == ("max_steps", 0)
    assert [turn.action for turn in episode.turns] == [None, None]
    assert episode.turns[0].observation.digest == episode.turns[1].observation.digest
