"""Our client, through our scorer and the real stock code, to a stand-in guest."""

import asyncio

import flask
import pytest
from fake_vm import play
from scorer_harness import ScorerProcess, StandInGuest, needs_waa, stock_client, stock_python
from sim_expert import expert_steps

from waa_rl.envs.pool import Pool
from waa_rl.envs.sim.env import sim_task
from waa_rl.envs.waa import WaaEnv
from waa_rl.episode import Fault
from waa_rl.errors import UserError

SAVE_IMAGE = "3544ac9a-6aee-4a0b-a203-bc7b59b272b6-WOS"


@needs_waa
def test_a_stock_task_pays_for_its_work_and_faults_when_the_guest_breaks(monkeypatch):
    screen = expert_steps(sim_task("press", 0))[0][0].png
    saved = []

    def act():
        saved.extend(["circle.png"] * ("hotkey" in flask.request.json["command"]))
        return {"status": "success"}

    async def rewards(env):
        async with Pool(env) as pool:
            (task,) = (await env.tasks()).train
            found = [(await play(pool, task, text, "DONE()")).reward for text in ("WAIT()", 'KEY(key="ctrl+s")')]
            guest.overrides["/file"] = {"status": "error"}, 500
            with pytest.raises(Fault, match="score"):
                await play(pool, task, "DONE()")
            return found

    with StandInGuest() as guest, ScorerProcess(guest, stock_client(), stock_python(), token="secret") as scorer:
        guest.overrides |= {
            "/screenshot": screen,
            "/screen_size": {"width": 128, "height": 128},
            "/execute_windows": act,
            "/setup/open_file": "File opened successfully",
            "/file": lambda: screen if saved else ({"error": "File not found"}, 404),
        }
        env = WaaEnv(server_url=guest.url, evaluate_url=scorer.url, task_ids=[SAVE_IMAGE], settle_seconds=0)
        with pytest.raises(UserError, match="WAA_RL_SCORER_TOKEN"):
            asyncio.run(env.desktops()[0].probe())
        monkeypatch.setenv("WAA_RL_SCORER_TOKEN", "secret")
        assert asyncio.run(rewards(env)) == [0, 1]
