"""mode=vms and the snapshot, with real podman, QEMU and sshd around a small Linux guest."""

import asyncio
import hashlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import httpx
import psutil
import pytest
from small_guest import IMAGE, podman, prepared_disk
from sshd import sshd
from support import config_of, run, wait_for

from waa_rl.actions import Click, Done
from waa_rl.agents import Agent
from waa_rl.envs.pool import Pool
from waa_rl.envs.waa.started import Started, record_path
from waa_rl.episode import Turn
from waa_rl.errors import UserError
from waa_rl.rollout.play import play, play_unscored
from waa_rl.runs.episodes import read_records

pytestmark = pytest.mark.long

SMALL = "mode=vms", "vms.engine=podman", f"vms.image={IMAGE}", "vms.memory_gib=0.5", "vms.cores=1", "vms.kvm=false"
QUICK = "env=waa", "env.settle_seconds=0", "env.probe_seconds=0.2", "env.max_steps=2", "env.blocking_windows=[]"
CLEAN = 0, 0, 0


def engine(*arguments):
    return subprocess.check_output(["podman", *arguments], text=True).split()


def digests(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in folder.iterdir()}


def task_file(folder, name, command):
    rule = {"type": "rule", "rules": {"expected": "yes\n"}}
    evaluator = {"func": "exact_match", "result": {"type": "vm_command_line", "command": command}, "expected": rule}
    (folder / f"{name}.json").write_text(json.dumps({"instruction": "Open Mail", "config": [], "evaluator": evaluator}))


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vms")
    with podman(folder) as variables, sshd(folder / "sshd", **variables) as server:
        prepared_disk(folder / "it's WAA")
        (folder / "tasks").mkdir()
        task_file(folder / "tasks", "mark", ["sh", "-c", "test -e /marked && echo yes"])
        task_file(folder / "tasks", "always", ["echo", "yes"])
        yield folder, server


def up(folder, *overrides):
    run(folder / "out", *SMALL, "vms.action=up", f'''vms.storage="{folder}/it's WAA"''', *overrides)


def guest(vm, *command):
    return httpx.post(f"{vm.vm.server_url}/execute", json={"command": command}, trust_env=False, timeout=20).json()


def process_of(vm, word):
    (pid,) = engine("inspect", "--format={{.State.Pid}}", vm.name)
    return next(one for one in psutil.Process(int(pid)).children(recursive=True) if word in " ".join(one.cmdline()))


def monitor(vm, line):
    source = f"import scorer; print(scorer.Qemu('qmp').monitor({line!r}))"
    return subprocess.check_output(["nsenter", "-m", "-t", str(process_of(vm, "qemu").pid), "sh", "-c",
        'cd /waa_rl && /guest/python -c "$0"', source], text=True)  # fmt: skip


class Clicker(Agent):
    """Clicks once and is done. `then` runs after its click."""

    def __init__(self, then=lambda: None):
        self._then = then

    async def act(self, context):
        if context.turns:
            self._then()
        return Turn.scripted(context.observation, Done() if context.turns else Click(5, 5), "test")


def marks(observation):
    return observation.image.convert("RGB").getpixel((0, 0))


def in_pool(folder, vm, work, task="mark"):
    addresses = f'env.vms=[{{server_url:"{vm.vm.server_url}",evaluate_url:"{vm.vm.evaluate_url}",ssh:"{vm.ssh}"}}]'
    options = f"env.ssh_options={Started.read().ssh_options}"
    env = config_of(*QUICK, addresses, options, f"env.task_dir={folder}/tasks", f"env.task_ids=[{task}]").env

    async def go():
        async with Pool(env) as pool:
            await pool.check()
            return await work(pool, env.local_tasks().train[0])

    return asyncio.run(go())


def assert_episodes_start_clean(folder, vm, agent=None):
    async def twice(pool, task):
        return [await play(agent or Clicker(), task, pool) for _ in range(2)]

    for episode in in_pool(folder, vm, twice):
        assert [marks(turn.observation) for turn in episode.turns] == [CLEAN, (1, 1, 0)] and episode.reward == 1


def check_a_training_run(folder):
    out, tasks = folder / "run", (f"env.task_dir={folder}/tasks", "env.task_ids=[mark]", "trainer.eval_episodes=0")
    run(out, *QUICK, *tasks, "trainer.steps=2", "trainer.tasks_per_step=1", "record.groups_per_step=9")
    records = list(read_records(out / "episodes"))
    assert len(records) >= 8 and len({record["desktop"] for record in records}) == 2
    assert sum(record["reward"] for record in records) >= 3, "too few episodes left work behind to tell"
    firsts = {record["turns"][0]["screen"] for record in records}
    assert len(firsts) == 1 and all(record["screen"] not in firsts for record in records if record["reward"])


def check_recoveries(folder, vm):
    """Each of these would leave a VM that has no snapshot dirty or dead."""
    guest(vm, "touch", "/marked")
    monitor(vm, "o/h 0x604 0x2000")  # A system that shuts down ends with this write to the ACPI port.
    with pytest.raises(UserError, match="1 of 2 VM"):
        run(folder / "out", "mode=vms")
    run(folder / "out", "mode=vms", "vms.action=reset")
    assert guest(vm, "test", "-e", "/marked")["returncode"] == 1
    assert abs(int(guest(vm, "date", "+%s")["output"]) - time.time()) < 10

    monitor(vm, "stop")
    os.kill(process_of(vm, "scorer.py").pid, signal.SIGKILL)
    up(folder, "vms.count=2", f"vms.ssh={vm.ssh}")
    assert_episodes_start_clean(folder, vm)


def check_a_task_that_is_done_in_the_snapshot(folder, vm):
    async def refused(pool, task):
        with pytest.raises(Exception, match="pays for doing nothing"):
            await play(Clicker(), task, pool)
        return pool.unusable()

    assert in_pool(folder, vm, refused, "always") == {"always"}


def check_that_acting_is_not_undone(folder, vm):
    for wanted in (1, 2):
        episode = in_pool(folder, vm, lambda pool, task: play_unscored(Clicker(), task, pool, 0, id))
        assert marks(episode.turns[-1].observation) == (wanted, wanted, 0)
    assert_episodes_start_clean(folder, vm)


def check_a_lost_snapshot(folder, vm):
    monitor(vm, "delvm waa_rl")
    with pytest.raises(UserError, match=r"not restored.*loadvm.*does not exist"):
        run(folder / "out", "mode=vms", "vms.action=reset")
    assert "running" in monitor(vm, "info status")
    engine("restart", vm.name)
    up(folder, "vms.count=2", f"vms.ssh={vm.ssh}")
    assert_episodes_start_clean(folder, vm)


def test_two_vms_come_up_train_recover_and_leave_nothing(host):
    folder, server = host
    storage = folder / "it's WAA/src/win-arena-container/vm/storage"
    before, _ = digests(storage), engine("create", "--name=someone-elses", IMAGE, "true")
    up(folder, "vms.count=2", f"vms.ssh={server.target}", server.override("vms.ssh_options"))
    started = Started.read()
    vm = started.vms[0]
    addresses = {one.laddr.ip for one in psutil.net_connections() if one.status == "LISTEN"}
    assert addresses <= {"127.0.0.1"} and record_path().stat().st_mode & 0o777 == 0o600
    assert httpx.post(f"{vm.vm.evaluate_url}/restore", json={}, trust_env=False).status_code == 401
    assert started.token not in " ".join(engine("inspect", vm.name))

    check_a_training_run(folder)
    check_a_task_that_is_done_in_the_snapshot(folder, vm)
    check_that_acting_is_not_undone(folder, vm)
    check_recoveries(folder, vm)
    check_a_lost_snapshot(folder, vm)

    machines = [process_of(one, "qemu") for one in started.vms]
    run(folder / "out", "mode=vms", "vms.action=down")
    wait_for(lambda: not any(one.is_running() for one in machines), seconds=30)
    assert engine("ps", "--all", "--format={{.Names}}") == ["someone-elses"] and not engine("volume", "ls", "--quiet")
    assert digests(storage) == before and not record_path().exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("vms.storage=/nowhere", "holds no data.img"),
        ("vms.image=other", "no image other"),
        ("vms.memory_gib=100000", r"need 100001 GiB of memory.*enough for 0"),
        ("vms.cores=100000", r"(?s)has ended.*Invalid SMP CPUs"),
    ],
)
def test_what_cannot_work_is_named_and_leaves_nothing(host, override, message):
    with pytest.raises(UserError, match=message):
        up(host[0], override)
    assert not Path(record_path()).exists() and not any("waa_rl" in word for word in engine("ps", "--all"))
