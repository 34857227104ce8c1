"""How a run finds started VMs, and when it restores one. tests/guests starts and restores real ones."""

import asyncio
import base64
import time
import zlib

import pytest
from fake_vm import QUICK, FakeVm, play
from support import config_of, job_of, run

from waa_rl.envs.pool import Pool
from waa_rl.envs.waa.started import Started, StartedVm
from waa_rl.episode import Fault
from waa_rl.errors import UserError

OK = 200, {"status": "ok"}


class SavedVm(FakeVm):
    """Its scorer has a snapshot, and pays for anything. `confinement` is what the guest says of an episode."""

    def __init__(self, restore_seconds, confinement="confined"):
        super().__init__()
        self.state, self.is_fresh, self.order = "ready", True, ""

        def restore(_):
            time.sleep(restore_seconds)
            self.is_fresh, self.order = True, self.order + "R"
            return OK

        def set_up(_):
            self.is_fresh, self.order = False, self.order + "e"
            return 200, {"status": "ok", "results": []}

        def execute(real):
            source = self.requests[-1].body["command"][-2].split("'")
            if len(source) < 2 or b"tell_if_confined" not in zlib.decompress(base64.b64decode(source[1])):
                return real()
            return confinement and (200, {"status": "success", "output": confinement, "returncode": 0})

        def probe(_):
            snapshot = {"state": self.state, "fresh": self.is_fresh, "problem": "no room"}
            return 200, {"status": "ok", "service": "waa_rl_scorer", "protocol": 1, "snapshot": snapshot}

        paid = 200, {"success": True, "score": 1.0}
        self.scorer |= {"/probe": probe, "/restore": restore, "/setup": set_up, "/evaluate": paid}
        self.guest["/execute"] = execute


def rewards(vm, count, **settings):
    env = vm.env(templates="shipped", task_ids=["notepad-append"], **settings)

    async def go():
        async with Pool(env) as pool:
            await pool.check()
            return [(await play(pool, env.local_tasks().train[0], "done()")).reward for _ in range(count)]

    return asyncio.run(go())


def test_a_slow_restore_gives_way_to_clean_ups_but_not_for_more_than_seven():
    with SavedVm(restore_seconds=1) as vm:
        assert rewards(vm, 10) == [1] * 10
    assert vm.order.startswith("R" + "e" * 8 + "Re")


def test_a_quick_restore_is_used_once_a_clean_up_has_been_timed():
    with SavedVm(restore_seconds=0) as vm:
        vm.guest["/setup/close_all"] = lambda real: time.sleep(1) or real()
        rewards(vm, 5)
    assert vm.order.startswith("ReeReReRe") and vm.count("/setup/close_all") == 1


@pytest.mark.parametrize("confinement", ["no", None], ids=["a file outside", "no answer"])
def test_an_episode_that_may_have_left_something_is_scored_and_undone(confinement):
    with SavedVm(restore_seconds=0.3, confinement=confinement) as vm:
        assert rewards(vm, 3) == [1] * 3
    assert vm.order.startswith("ReReRe")


def test_no_episode_is_played_until_a_failed_restore_has_been_made_good():
    with SavedVm(restore_seconds=0) as vm:
        works, vm.scorer["/restore"] = vm.scorer["/restore"], (500, {"error": "loadvm: no such snapshot"})
        with pytest.raises(Fault, match=r"restore.*no such snapshot"):
            rewards(vm, 1)
        vm.scorer["/restore"] = works
        assert rewards(vm, 1) == [1]
    assert vm.order.startswith("Re")


def test_a_snapshot_that_could_not_be_taken_is_named_and_clean_ups_go_on(caplog):
    with SavedVm(restore_seconds=0) as vm:
        vm.state, vm.is_fresh = "failed", False
        assert rewards(vm, 2) == [1, 1]
        with pytest.raises(UserError, match=r"restore_when=paid.*no snapshot.*env.restore_command"):
            rewards(vm, 1, restore_when="paid")
    assert vm.order == "ee" and vm.count("/setup/close_all") == 2 and "no room" in caplog.text


def record(*ports):
    Started(vms=[StartedVm(f"vm-{port}", None, "docker", port) for port in ports]).write()


def guest_ports(config):
    return [int(vm.server_url.rpartition(":")[2]) for vm in config.env.all_vms()]


def test_a_run_takes_the_started_vms_unless_it_has_addresses_or_serves(monkeypatch, tmp_path):
    monkeypatch.setenv("WAA_RL_VMS", str(tmp_path / "vms.json"))
    record(15000, 15010)
    assert guest_ports(config_of("env=waa")) == [15000, 15010]
    assert guest_ports(config_of("env=waa", "env.server_url=http://localhost:7000")) == [7000]
    assert guest_ports(config_of("env=waa", "env.vms=[]")) == guest_ports(config_of("env=waa", "mode=serve")) == [5000]


def test_a_resumed_run_takes_added_vms_only_if_it_was_on_a_started_one(monkeypatch, tmp_path):
    monkeypatch.setenv("WAA_RL_VMS", str(tmp_path / "vms.json"))
    settings = (
        *QUICK,
        "env.task_ids=[press-1]",
        "trainer.steps=1",
        "trainer.tasks_per_step=1",
        "trainer.eval_episodes=0",
    )
    with FakeVm() as vm:
        run(tmp_path / "run", *settings, vm.override)
    (port,) = guest_ports(config_of(*settings, vm.override))
    record(15000)
    assert guest_ports(job_of(tmp_path / "run", *settings).config) == [port]
    record(port, 15000)
    assert guest_ports(job_of(tmp_path / "run", *settings).config) == [port, 15000]
