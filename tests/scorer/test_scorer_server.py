"""The scorer's HTTP behaviour, against a minimal fake of the WAA client."""

import ast
import json
import runpy
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from scorer_harness import SCORER, ScorerProcess, StandInGuest, child_environment

FAKE_CLIENT = """
import os, types, requests

class DesktopEnv:
    def __init__(self, cache_dir, emulator_ip):
        self.base, self.url = cache_dir, f"http://{emulator_ip}:5000"
        self.controller = types.SimpleNamespace(get_probe=lambda: requests.get(self.url + "/probe"))
        self.setup_controller = types.SimpleNamespace(
            setup=self.launch, _launch_setup=None, reset_cache_dir=lambda folder: None
        )

    def launch(self, steps):
        try:
            requests.post(self.url + "/setup/launch", json=steps[0]["parameters"])
        except:
            pass

    def _set_task_info(self, task):
        self.cache_dir = os.path.join(self.base, task["id"])
        os.makedirs(self.cache_dir, exist_ok=True)
        self.result_getter, self.expected_getter = lambda env, config: None, None
        self.metric = lambda state: task["evaluator"].get("gives", 1)

    def evaluate(self):
        return self.metric(self.result_getter(self, {}))
"""
STEP = {"type": "launch", "parameters": {"command": "notepad"}}
TASK = {
    "id": "write-note",
    "instruction": "Write \u2014 a note",
    "config": [STEP],
    "evaluator": {"func": "f"},
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    root = tmp_path_factory.mktemp("client")
    for name, text in {
        "desktop_env/envs/desktop_env.py": FAKE_CLIENT,
        "playwright/__init__.py": "",
        "playwright/sync_api.py": "class BrowserType:\n    connect_over_cdp = None\n",
        "evaluation_examples_windows/examples/notepad/write-note.json": json.dumps(TASK, ensure_ascii=False),
        "evaluation_examples_windows/private.json": '{"private": true}',
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


@pytest.fixture(scope="module")
def running(client):
    with StandInGuest() as guest, ScorerProcess(guest, client, token="sesame") as scorer:
        yield guest, scorer


@pytest.fixture
def guest(running):
    running[0].clear()
    return running[0].start()


@pytest.fixture
def scorer(running, guest):
    return running[1]


def test_runs_on_python_3_9_and_imports_only_the_standard_library():
    tree = ast.parse(SCORER.read_text(), feature_version=(3, 9))
    names = [a.name for node in ast.walk(tree) if isinstance(node, ast.Import) for a in node.names]
    names += [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    assert {name.split(".")[0] for name in names} <= sys.stdlib_module_names


def test_defaults():
    args = runpy.run_path(str(SCORER))["parse_args"]([])
    assert (args.host, args.port, args.guest) == ("127.0.0.1", 5050, "20.20.20.21")


def test_listens_on_one_loopback_address(scorer, guest):
    url = httpx.URL(scorer.url)
    assert url.host == "127.0.0.1"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((guest.host, url.port), timeout=5)


@pytest.mark.parametrize(
    ("inside", "options", "advice"),
    [(False, [], "from the WAA client folder"), (True, ["--examples", "nowhere"], "--examples")],
)
def test_start_up_mistakes_get_advice(client, tmp_path, inside, options, advice):
    command = [sys.executable, "-I", "-B", str(SCORER), "--guest", "127.0.0.1", "--port", "0", *options]
    folder = client if inside else tmp_path
    done = subprocess.run(command, cwd=folder, env=child_environment(), capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert advice in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("header", [b"", b"Bearer wrong", b"sesame", b"Bearer s\xe9same"])
def test_every_route_needs_the_token(scorer, guest, header):
    for method, path in (
        ("GET", "/probe"),
        ("GET", "/task/write-note"),
        ("POST", "/setup"),
        ("POST", "/evaluate"),
    ):
        reply = scorer.http.request(method, path, json=TASK, headers={"Authorization": header})
        assert (reply.status_code, reply.json()["status"]) == (401, "error")
    assert guest.calls == []


def test_probe_does_not_contact_the_guest(scorer, guest):
    expected = {"status": "ok", "service": "waa_rl_scorer", "protocol": 1, "busy": False}
    assert scorer.http.get("/probe").json() == expected
    assert guest.calls == []


def test_task_lookup(scorer):
    assert scorer.http.get("/task/write-note").json() == TASK
    reply = scorer.http.get("/task/write-nose")
    assert reply.status_code == 404
    assert reply.json() == {"error": "Task write-nose not found", "similar": ["write-note"]}


@pytest.mark.parametrize("name", ["..%2Fprivate", "%2E%2E/private", "notepad/write-note", "*", "%00"])
def test_task_names_are_not_paths(scorer, name):
    assert scorer.http.get(f"/task/{name}").status_code == 404


def test_task_id_does_not_choose_the_cache_folder(scorer, tmp_path):
    assert scorer.setup({**TASK, "id": str(tmp_path / "made")}).status_code == 200
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/setup", []),
        ("/setup", {}),
        ("/setup", {"config": [{"type": "launch"}]}),
        ("/setup", {"config": [], "cleanup": "no"}),
        ("/setup", {"config": [], "task": {"id": "x"}}),
        ("/evaluate", {}),
        ("/evaluate", {**TASK, "final_action": "fail"}),
    ],
)
def test_malformed_bodies(scorer, guest, path, body):
    reply = scorer.http.post(path, json=body)
    assert (reply.status_code, reply.json()["status"]) == (400, "error")
    assert guest.calls == []


@pytest.mark.parametrize(("kind", "text"), [("application/json", "{"), ("text/plain", '{"config": []}')])
def test_only_json_is_accepted(scorer, kind, text):
    assert scorer.http.post("/setup", content=text, headers={"Content-Type": kind}).status_code == 400


def test_busy(scorer, guest):
    entered, release = threading.Event(), threading.Event()

    def hold():
        entered.set()
        release.wait(30)

    guest.overrides["/setup/launch"] = hold
    with ThreadPoolExecutor() as pool:
        first = pool.submit(scorer.setup, TASK)
        try:
            assert entered.wait(30)
            assert scorer.http.get("/probe").json()["busy"] is True
            for reply in scorer.setup(TASK), scorer.evaluate(TASK):
                assert reply.status_code == 409
                assert "busy" in reply.json()["error"]
        finally:
            release.set()
        assert first.result().json()["results"] == [{"type": "launch", "status": "ok"}]
    assert scorer.http.get("/probe").json()["busy"] is False


def test_it_runs_where_it_lies_beside_our_own_http_module():
    assert SCORER.with_name("http.py").is_file()
    done = subprocess.run([sys.executable, SCORER, "--help"], capture_output=True, text=True, env=child_environment())
    assert done.returncode == 0 and "--guest" in done.stdout, done.stderr


def test_a_set_up_is_scored_once_and_only_as_its_own_task(scorer):
    scorer.setup(TASK)
    assert scorer.evaluate({**TASK, "id": "other"}).status_code == 409
    assert scorer.evaluate({**TASK, "evaluator": {"func": "g"}}).status_code == 409
    assert scorer.evaluate(TASK).json()["success"] is True
    assert scorer.evaluate(TASK).status_code == 409


def test_a_set_up_without_a_task_may_be_scored_as_any(scorer):
    assert scorer.http.post("/setup", json={"config": [], "cleanup": False}).status_code == 200
    assert [scorer.evaluate({**TASK, "id": name}).status_code for name in "ab"] == [200, 200]


def test_a_new_process_scores_nothing_and_removes_its_cache(client, guest):
    with ScorerProcess(guest, client) as scorer:
        assert scorer.evaluate(TASK).status_code == 409
        assert list(scorer.folder.glob("waa_rl_scorer_*"))
        scorer.process.terminate()
        scorer.process.wait()
        assert not list(scorer.folder.glob("waa_rl_scorer_*"))


def test_a_swallowed_guest_error_stops_the_set_up(scorer, guest):
    scorer.setup(TASK)
    guest.overrides["/setup/launch"] = ("out of memory", 500)
    reply = scorer.setup(TASK, config=[STEP, STEP])
    assert reply.status_code == 422
    assert "step 1 (launch)" in reply.json()["error"]
    assert "out of memory" in reply.json()["error"]
    assert [result["status"] for result in reply.json()["results"]] == ["error"]
    assert scorer.evaluate(TASK).status_code == 409


@pytest.mark.parametrize(
    ("value", "score"), [(True, 1.0), (0.25, 0.25), (-0.1, 0.0), (None, None), ("1", None), (7, None)]
)
def test_only_a_number_in_range_is_a_score(scorer, value, score):
    task = {**TASK, "evaluator": {"func": "f", "gives": value}}
    scorer.setup(task)
    reply = scorer.evaluate(task)
    assert (reply.status_code, reply.json().get("score")) == (500 if score is None else 200, score)
