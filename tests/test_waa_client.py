"""One VM that misbehaves in each known way: the episode is right, or it is a fault."""

import asyncio
import io
import re
import socket
import threading
import time
from contextlib import contextmanager

import pytest
from fake_vm import OPENADAPT, FakeVm, play, solution, task_named, times
from PIL import Image

from waa_rl.envs.addresses import Vm
from waa_rl.envs.pool import NoDesktops, Pool
from waa_rl.envs.waa import WaaEnv
from waa_rl.envs.waa.http import Server
from waa_rl.episode import Fault, Task
from waa_rl.errors import UserError

CRASH = 500, {"status": "error", "message": "boom"}


@pytest.fixture
def vm():
    with FakeVm() as vm:
        vm.task = task_named(vm, "press-3")
        vm.requests.clear()
        yield vm


def episode_on(vm, *texts, task=None, **settings):
    async def go():
        async with Pool(vm.env(**settings)) as pool:
            return await play(pool, task or vm.task, *(texts or solution("press-3")))

    return asyncio.run(go())


def fault_on(vm, *texts, **settings):
    with pytest.raises(Fault) as caught:
        episode_on(vm, *texts, **settings)
    return caught.value


def check(server_url, evaluate_url, **settings):
    async def go():
        async with Pool(WaaEnv(vms=[Vm(server_url=server_url, evaluate_url=evaluate_url)], **settings)) as pool:
            await pool.check()

    asyncio.run(go())


def png(colour, mark=None):
    image, buffer = Image.new("RGB", (128, 128), colour), io.BytesIO()
    if mark is not None:
        image.paste("white", (mark, 10, mark + 8, 18))
    image.save(buffer, "PNG")
    return 200, buffer.getvalue()


@contextmanager
def raw_server(serve):
    """Hands each connection to `serve`."""

    def loop():
        try:
            while True:
                with listener.accept()[0] as connection:
                    connection.recv(65536)
                    serve(connection)
        except OSError:
            return

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=loop, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_a_solved_episode_earns_one_and_an_unsolved_one_zero(vm):
    assert (episode_on(vm).reward, episode_on(vm, "DONE()").reward) == (1, 0)


def test_running_out_of_turns_is_scored_and_the_final_action_is_sent(vm):
    assert episode_on(vm, *solution("press-3")[:-1]).reward == 1
    assert episode_on(vm, *solution("press-3")[:-1], "FAIL()").reward == 0
    assert [request.body["final_action"] for request in vm.requests if request.path == "/evaluate"] == [None, "FAIL"]


@pytest.mark.parametrize(
    "reply",
    [
        (500, {"success": False, "score": 0.0, "reason": "Error: boom"}),
        (200, {"success": False, "score": 0.0, "reason": "No evaluator config"}),
        (200, {"success": False}),
        (200, {"score": "1"}),
        (200, {"score": float("nan")}),
        (200, {"score": 7}),
        (200, "<html>"),
        None,
    ],
    ids=str,
)
def test_what_could_not_be_scored_is_a_fault_and_is_not_asked_twice(vm, reply):
    vm.scorer["/evaluate"] = reply
    assert fault_on(vm).cause == ("score" if reply else "dropped")
    assert vm.count("/evaluate") == 1


@pytest.mark.parametrize(("score", "reward"), [(True, 1), (1, 1), (0.25, 0.25)])
def test_scores_of_any_numeric_type_are_taken(vm, score, reward):
    vm.scorer["/evaluate"] = 200, {"score": score}
    assert episode_on(vm).reward == reward


def test_openadapts_zero_for_a_dead_guest_is_a_fault(vm):
    def die(real):
        vm.guest["/probe"] = None
        return 200, {"success": False, "score": 0.0, "reason": "Score: 0.00"}

    vm.scorer |= {"/probe": OPENADAPT, "/evaluate": die}
    assert fault_on(vm).cause == "dropped"


def test_openadapts_zero_for_a_task_that_it_cannot_reward_is_a_fault(vm):
    vm.scorer["/probe"] = OPENADAPT
    assert episode_on(vm).reward == 1
    task = Task("t", "Sum it", spec={"evaluator": {"func": "compare_table"}})
    assert "options" in fault_on(vm, "DONE()", task=task).message


def test_fail_follows_the_benchmarks_rule_on_openadapts_server_too(vm):
    vm.scorer |= {"/probe": OPENADAPT, "/evaluate": (200, {"score": 1.0})}
    impossible = task_named(vm, "missing_app-1")
    assert [episode_on(vm, text, task=impossible).reward for text in ("FAIL()", "DONE()")] == [1, 0]
    assert episode_on(vm, "FAIL()").reward == 0


@pytest.mark.parametrize(
    "reply",
    [
        (422, {"status": "error", "results": [{"type": "open", "status": "error", "error": "no file"}]}),
        (200, {"status": "ok", "results": [{"type": "chrome_open_tabs", "status": "skipped"}]}),
        CRASH,
    ],
)
def test_a_bad_set_up_is_a_fault(vm, reply):
    vm.scorer["/setup"] = reply
    assert fault_on(vm).cause == "setup"
    assert (vm.count("/setup"), vm.count("/evaluate")) == (1, 0)


def test_a_scorer_that_is_still_busy_is_waited_for(vm):
    vm.scorer["/probe"] = times(3, (200, {"service": "waa_rl_scorer", "busy": True}))
    assert episode_on(vm).reward == 1
    assert [request.path for request in vm.requests].index("/setup/close_all") == 8


def test_cleanup_is_time_limited_followed_by_a_probe_and_optional(vm):
    vm.guest["/setup/close_all"] = lambda real: time.sleep(1)
    assert "env.cleanup" in fault_on(vm, request_timeout=0.3).message

    def kill(real):
        vm.guest["/probe"] = None
        return real()

    vm.guest["/setup/close_all"] = kill
    assert fault_on(vm).cause == "cleanup"
    del vm.guest["/probe"]
    assert episode_on(vm, cleanup=["clear_task_files"]).reward == 1


@pytest.mark.parametrize("blocker", ["lock", "dialog", "black"])
def test_a_blocked_first_screen_is_a_fault_that_keeps_the_frame(vm, blocker):
    def answer(real):
        output = '"LogonUI.exe"' if blocker == "lock" else '"LibreOffice Document Recovery"'
        return 200, {"status": "success", "output": output, "returncode": 0}

    vm.guest |= {"/screenshot": png("black")} if blocker == "black" else {"/execute": answer}
    fault = fault_on(vm)
    assert fault.cause == "start" and fault.frame.size == (128, 128)
    assert {"lock": "LogonUI", "dialog": "Recovery", "black": "flat colour"}[blocker] in fault.message


def test_swapped_and_mistaken_urls_are_named(vm):
    guest, scorer = vm.vm.server_url, vm.vm.evaluate_url
    with pytest.raises(UserError, match=f"swapped.*env.server_url={guest} env.evaluate_url={scorer}"):
        check(scorer, guest)
    with FakeVm() as other:
        with pytest.raises(UserError, match="is a guest server, which cannot score"):
            check(guest, other.vm.server_url)
        with pytest.raises(UserError, match="is a scorer"):
            check(other.vm.evaluate_url, scorer)
    with pytest.raises(NoDesktops, match=r"could not connect.*Start the scorer"):
        check(guest, other.vm.evaluate_url)
    vm.guest["/probe"] = 200, {"status": "ok"}
    with pytest.raises(NoDesktops, match="does not answer /probe as a guest server"):
        check(guest, scorer)


@pytest.mark.parametrize(
    "serve", [lambda connection: None, lambda connection: time.sleep(0.3)], ids=["empty", "silent"]
)
def test_a_scorer_port_that_says_nothing_points_to_the_nat(vm, serve):
    with raw_server(serve) as url, pytest.raises(NoDesktops, match="NAT"):
        check(vm.vm.server_url, url, request_timeout=0.2)


def test_a_cut_screenshot_is_read_again_but_not_for_ever(vm):
    def cut(real):
        return 200, real()[1][:-20]

    vm.guest["/screenshot"] = times(2, cut)
    assert episode_on(vm).reward == 1
    vm.guest["/screenshot"] = lambda real: (200, real()[1][:200] + real()[1][-12:])
    before = vm.count("/screenshot")
    assert fault_on(vm).cause == "screenshot" and vm.count("/screenshot") == before + 3


@pytest.mark.parametrize("reply", [CRASH, None, lambda real: time.sleep(1)], ids=["500", "dropped", "hang"])
def test_an_action_is_never_repeated(vm, reply):
    vm.guest["/execute_windows"] = lambda real: (
        real() if "moveTo" in vm.requests[-1].body["command"] else reply(real) if callable(reply) else reply
    )
    assert fault_on(vm, request_timeout=0.4).frame is not None
    assert sum("click" in str(request.body) for request in vm.requests) == 1


def test_the_time_limit_of_an_action_allows_for_its_pastes(vm):
    def as_slow_as_a_real_guest(real):
        time.sleep(sum(map(float, re.findall(r"^time.sleep\((.*)\)$", vm.requests[-1].body["command"], re.MULTILINE))))
        return real()

    vm.guest["/execute_windows"] = as_slow_as_a_real_guest
    assert episode_on(vm, r'TYPE(text="é\nü\nñ")', *solution("press-3"), request_timeout=1.5, max_steps=6).reward == 1


@pytest.mark.parametrize(
    ("chunk", "pause", "cause"), [(b"x", 0.02, "timeout"), (b"x" * 2**20, 0, "protocol")], ids=["slow", "huge"]
)
def test_every_call_has_a_time_limit_and_a_size_limit(chunk, pause, cause):
    def pour(connection):
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
        for _ in range(200):
            connection.sendall(chunk)
            time.sleep(pause)

    async def call(url):
        server = Server(url)
        try:
            await server.call("GET", "/probe", 0.5 if pause else 30)
        finally:
            await server.close()

    with raw_server(pour) as url, pytest.raises(Fault) as caught:
        asyncio.run(call(url))
    assert caught.value.cause == cause


def test_it_waits_for_the_screen_to_settle_and_no_longer(vm):
    frames = []

    def click(real):
        if "click" in vm.requests[-1].body["command"]:  # late, and then animated
            frames.extend([png("navy", 0)] * 2 + [png("navy", mark) for mark in (20, 40, 60, 80)])
        return real()

    shown = [png("navy", 0)]

    def screenshot(real):
        shown.extend(frames[:1])
        del frames[:1]
        return shown[-1]

    vm.guest |= {"/execute_windows": click, "/screenshot": screenshot}
    task = Task("t", "Look", spec={"evaluator": {"func": "x"}})
    episode = episode_on(vm, "CLICK(x=0.5, y=0.5)", "DONE()", task=task, settle_seconds=600, quiet_seconds=0.4)
    assert episode.turns[1].observation.png == png("navy", 80)[1]
    assert vm.count("/screenshot") < 40


def test_a_window_that_opens_late_is_waited_for(vm):
    def set_up_late(real):
        threading.Timer(1.5, real).start()
        return 200, {"status": "ok"}

    episode_on(vm, "CLICK(x=0.01, y=0.9)")  # leaves the pointer somewhere else
    vm.scorer["/setup"] = set_up_late
    assert episode_on(vm, settle_seconds=600, quiet_seconds=0.1).reward == 1


def test_a_screen_that_never_settles_is_taken_at_the_limit(vm):
    vm.guest["/screenshot"] = lambda real: png("navy", vm.count("/screenshot") % 10 * 10)
    assert episode_on(vm, settle_seconds=0.3).reward == 1


def test_the_screen_is_measured_and_display_scaling_is_undone():
    with FakeVm((1280, 720)) as vm:
        vm.task = task_named(vm, "press-3")
        assert episode_on(vm).reward == 1
        vm.guest["/screen_size"] = 200, {"width": 640, "height": 360}
        episode_on(vm, "CLICK(x=0.5, y=0.5)")
        assert [r for r in vm.requests if r.path == "/execute_windows"][-1].body["command"].endswith("click(320, 180)")


def test_a_proxy_in_the_environment_is_not_used(vm, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")
    assert episode_on(vm).reward == 1
