"""The scorer on the real WAA client and its task files, with a stand-in guest. Needs WAA_ROOT."""

import json
import re
import subprocess
import time

import flask
import pytest
from scorer_harness import (
    HOME,
    ScorerProcess,
    StandInGuest,
    command_result,
    guest_error,
    needs_waa,
    plain_stock,
    stock_client,
    stock_python,
    stock_tasks,
)

pytestmark = needs_waa

TABLE = "01b269ae"
DO_NOT_TRACK = "030eeff7"
REPLACE_TEXT = "0ed39f63"
AUTOSAVE = "70745df8-f2f5-42bd-8074-fbc10334fcc5-WOS"
INFEASIBLE = "INF-5ac2"
TIMEOUT = 5


@pytest.fixture(scope="module")
def running():
    with (
        StandInGuest() as guest,
        ScorerProcess(guest, stock_client(), stock_python(), ["--timeout", str(TIMEOUT)]) as scorer,
    ):
        yield guest, scorer


@pytest.fixture
def guest(running):
    running[0].clear()
    running[0].placeholders = True
    return running[0].start()


@pytest.fixture
def scorer(running, guest):
    return running[1]


@pytest.fixture(scope="module")
def stock(running):
    with plain_stock(running[0]) as evaluate:
        yield evaluate


@pytest.fixture
def find(request):
    """Look up a stock task. Its downloads get URLs of their own, because the scorer keeps downloads."""

    def find(prefix):
        (task,) = [task for stem, task in stock_tasks().items() if stem.startswith(prefix)]
        unique = re.sub(r"\W", "_", request.node.name)
        return json.loads(json.dumps(task).replace("raw.githubusercontent.com/", f"files.invalid/{unique}/"))

    return find


@pytest.fixture
def score(scorer, stock):
    """Set a task up, let `act` play the agent, and return the score that both scorer and stock give."""

    def score(task, act=lambda: None, action="DONE"):
        set_up(scorer, task)
        act()
        reply = scorer.evaluate(task, action).json()
        assert reply.get("score") == stock(task, action), reply
        assert reply["success"] is (reply["score"] == 1)
        return reply["score"]

    return score


def set_up(scorer, task):
    reply = scorer.setup(task)
    assert reply.status_code == 200, reply.text


def error_of(reply, status=500):
    assert (reply.status_code, reply.json().get("status")) == (status, "error"), reply.text
    assert "score" not in reply.json()
    return reply.json()["error"]


def put(guest, path, data):
    return lambda: guest.files.__setitem__(path, data)


def made_by(code):
    """The bytes that `code` writes to `out`, using the stock client's packages."""
    script = f"import io, sys; out = io.BytesIO(); {code}; sys.stdout.buffer.write(out.getvalue())"
    return subprocess.run([stock_python(), "-c", script], check=True, capture_output=True).stdout


def workbook(value):
    return made_by(f"import openpyxl; b = openpyxl.Workbook(); b.active['A2'] = {value!r}; b.save(out)")


def test_compare_table_with_options(find, guest, score):
    task = find(TABLE)
    path = task["evaluator"]["result"]["path"]
    guest.outside[task["evaluator"]["expected"]["path"]] = workbook("right")
    assert score(task, put(guest, path, workbook("right"))) == 1
    assert score(task, put(guest, path, workbook("wrong"))) == 0
    assert score(task, lambda: guest.files.remove(path)) == 0


def test_task_that_needs_vm_platform(find, guest, score):
    task, path = find(DO_NOT_TRACK), HOME + r"\AppData\Local\Google\Chrome\User Data\Default\Preferences"
    assert score(task, put(guest, path, b'{"enable_do_not_track": true}')) == 1
    assert score(task, put(guest, path, b'{"enable_do_not_track": false}')) == 0


def test_vlc_setting(find, guest, score):
    task, path = find("9195653c-f4aa-453d-aa95-787f6ccfaae9-WOS"), HOME + r"\AppData\Roaming\vlc\vlcrc"
    assert score(task) == 0
    assert score(task, put(guest, path, b"qt-max-volume=200\n")) == 1
    assert score(task, put(guest, path, b"qt-max-volume=125\n")) == 0


def test_postconfig_saves_the_work_before_it_is_read(find, guest, score):
    task = find(REPLACE_TEXT)
    guest.outside[task["evaluator"]["expected"]["path"]] = b"edited"
    assert score(task) == 0
    save = put(guest, task["evaluator"]["result"]["path"], b"edited")
    guest.on_command = lambda line: save() if "hotkey('ctrl', 's')" in line else None
    assert score(task) == 1


def test_list_of_metrics(find, guest, score):
    task, path = find("366de66e"), HOME + r"\Documents\draft.txt"
    guest.outside[task["evaluator"]["expected"][1]["path"]] = b"draft"
    assert score(task) == 0  # Its postconfig fails to open the file that the agent did not make.
    assert score(task, put(guest, path, b"other")) == 0
    assert score(task, put(guest, path, b"draft")) == 1


def test_fractional_score(find, guest, score):
    task = find("fba2c100")
    image = "from PIL import Image; Image.linear_gradient('L').rotate({}).save(out, 'PNG')"
    guest.outside[task["evaluator"]["expected"]["path"]] = made_by(image.format(0))
    assert 0 < score(task, put(guest, task["evaluator"]["result"]["path"], made_by(image.format(20)))) < 1


@pytest.mark.parametrize(("action", "expected"), [("FAIL", 1), ("DONE", 0), (None, 0)])
def test_infeasible_task(find, score, action, expected):
    assert score(find(INFEASIBLE), action=action) == expected


@pytest.mark.parametrize(("action", "expected"), [("FAIL", 0), ("DONE", 1), (None, 1)])
def test_final_action_on_a_solved_task(find, guest, score, action, expected):
    task = find(AUTOSAVE)
    settings = json.dumps(task["evaluator"]["expected"]["rules"]["expected"]).encode()
    assert score(task, put(guest, task["evaluator"]["result"]["path"], settings), action) == expected


@pytest.mark.parametrize("reply", [("Window not found (empty results)", 404), guest_error("")])
def test_a_window_that_the_agent_closed_or_covered_is_not_an_error(find, guest, score, reply):
    assert score(find(REPLACE_TEXT), lambda: guest.overrides.update({"/setup/activate_window": reply})) == 0


def test_explorer_left_in_another_folder_scores_0(find, guest, score):
    guest.overrides["/are_files_sorted_by_modified_time"] = guest_error("[WinError 2] The system cannot find")
    assert score(find("7c70e16b")) == 0


def test_a_wrong_archive_scores_0(find, guest, score):
    task = find("b0c9dac6")
    assert score(task, put(guest, task["evaluator"]["result"]["filename"], b"not an archive")) == 0


def test_moving_the_file_that_should_be_copied_scores_0(find, guest, scorer, stock):
    task = find("b8ab0ae1")
    set_up(scorer, task)
    guest.files[task["evaluator"]["result"]["path"]] = guest.files.remove(task["evaluator"]["expected"]["path"])
    assert scorer.evaluate(task).json()["score"] == 0
    assert stock(task) == "TypeError"


def test_a_file_from_an_earlier_episode_is_not_scored(find, guest, scorer):
    task = find(REPLACE_TEXT)
    guest.outside[task["evaluator"]["expected"]["path"]] = b"edited"
    guest.on_command = lambda line: command_result("edited")
    task["evaluator"]["result"] = {"type": "cache_file", "path": "result.txt"}
    writes_result = [{"type": "execute", "parameters": {"command": ["type", "x"], "stdout": "result.txt"}}]
    scorer.setup(task, config=writes_result)
    assert scorer.evaluate(task).json()["score"] == 1
    for abandoned_episode in (False, True):
        if abandoned_episode:
            scorer.setup(task, config=writes_result)
        set_up(scorer, task)
        assert "get_cache_file crashed" in error_of(scorer.evaluate(task))


def test_a_google_drive_page_is_not_the_file(find, guest, scorer):
    guest.overrides["/outside"] = ("<html>Quota exceeded</html>", {"Content-Type": "text/html"})
    task = json.loads(json.dumps(find("4e6fcf72")).replace("export=download", "export=download&refused"))
    assert "web page" in error_of(scorer.setup(task), 422)


def test_cleanup(find, guest, scorer):
    task = find(INFEASIBLE)
    for body, routes, sleeps in [
        ({"config": task["config"]}, ["/setup/close_all", "/setup/clear_task_files", "/setup/launch"], 2),
        ({"config": task["config"], "cleanup": False}, ["/setup/launch"], 0),
    ]:
        guest.calls.clear()
        before = scorer.log().count("sleep 5\n")
        assert scorer.http.post("/setup", json=body).status_code == 200
        assert [route for route in guest.routes() if route != "/probe"] == routes
        assert scorer.log().count("sleep 5\n") - before == sleeps
    guest.overrides["/setup/close_all"] = guest_error("stuck")
    assert "close_all" in error_of(scorer.setup(task, cleanup=True), 422)
    guest.overrides = {"/setup/clear_task_files": "Failed to remove (['Fun']) from 'Downloads'."}
    assert "Failed to remove (['Fun'])" in error_of(scorer.setup(task, cleanup=True), 422)


@pytest.mark.parametrize(
    "change",
    [
        {"func": "no_such"},
        {"result": {"type": "no_such"}},
        {"expected": {"type": "no_such"}},
        {"postconfig": [{"type": "no_such", "parameters": {}}]},
    ],
)
def test_unknown_names_fail_before_the_guest_is_touched(find, guest, scorer, change):
    task = find(TABLE)
    task["evaluator"].update(change)
    assert "no_such" in error_of(scorer.setup(task, cleanup=True), 422)
    assert guest.calls == []


@pytest.mark.parametrize(
    ("route", "reply", "step"),
    [
        ("/outside", ("Not Found", 404), "download"),
        ("/setup/upload", guest_error("disk full"), "download"),
        ("/setup/open_file", ("File not found", 404), "open"),
    ],
)
def test_failed_set_up_step(find, guest, scorer, route, reply, step):
    guest.overrides[route] = reply
    assert f"({step})" in error_of(scorer.setup(find(TABLE)), 422)


def test_set_up_waits_for_a_slow_app_and_reports_one_that_never_starts(find, guest, scorer):
    guest.windows = []
    assert "no window titled 'Visual Studio Code'" in error_of(scorer.setup(find(AUTOSAVE)), 422)
    assert scorer.setup(find("fba2c100")).status_code == 200  # Its title comes from a video's tags.
    replies = iter([("not found", 404)] * 3 + ["activated"])
    guest.overrides["/setup/activate_window"] = lambda: next(replies)
    assert scorer.setup(find(AUTOSAVE)).status_code == 200


def test_a_download_cut_short_is_retried_and_a_whole_one_is_kept(find, guest, scorer):
    task = find(TABLE)
    cut = flask.Response(iter([b"in"]), headers={"Content-Length": "5", "Connection": "close"})
    replies = iter([cut, b"whole"])
    guest.overrides["/outside"] = lambda: next(replies)
    for _ in range(2):
        guest.files.clear()
        set_up(scorer, task)
        assert list(guest.files.values()) == [b"whole"]
    assert guest.routes().count("/outside") == 2


@pytest.mark.parametrize(("prefix", "action"), [(AUTOSAVE, "DONE"), (INFEASIBLE, "FAIL")])
def test_dead_guest(find, guest, scorer, prefix, action):
    task = find(prefix)
    set_up(scorer, task)
    guest.stop()
    assert "ConnectionError" in error_of(scorer.evaluate(task, action))
    assert "ConnectionError" in error_of(scorer.setup(task), 422)


@pytest.mark.parametrize(
    ("prefix", "route", "reply", "cause"),
    [
        (DO_NOT_TRACK, "/file", guest_error("disk failure"), "disk failure"),
        ("91A30BE9", "/check_if_world_clock_exists", guest_error("COM error"), "COM error"),
        (REPLACE_TEXT, "/setup/execute", guest_error("timed out"), "postconfig step 3 (execute)"),
        (REPLACE_TEXT, "/setup/activate_window", guest_error("access denied"), "access denied"),
        (
            REPLACE_TEXT,
            "/setup/execute",
            command_result(error="Traceback (most recent call last):\nFailSafeException", returncode=1),
            "FailSafeException",
        ),
        (
            DO_NOT_TRACK,
            "/execute",
            command_result("", "no python", 1),
            "getter get_enable_do_not_track crashed",
        ),
    ],
)
def test_faults_that_stock_scores_0(find, guest, scorer, stock, prefix, route, reply, cause):
    task = find(next(stem for stem in stock_tasks() if stem.startswith(prefix)))
    guest.outside[task["evaluator"]["expected"].get("path")] = b"edited"
    set_up(scorer, task)
    guest.overrides[route] = reply
    assert cause in error_of(scorer.evaluate(task))
    assert stock(task) == 0


def test_hung_guest(find, guest, scorer):
    task = find(AUTOSAVE)
    set_up(scorer, task)
    guest.overrides["/file"] = lambda: time.sleep(TIMEOUT + 2)
    assert "ReadTimeout" in error_of(scorer.evaluate(task))


def test_crashed_metric(find, guest, scorer):
    task = find(TABLE)
    guest.outside[task["evaluator"]["expected"]["path"]] = b"<html>Sign in</html>"
    set_up(scorer, task)
    guest.files[task["evaluator"]["result"]["path"]] = workbook("right")
    assert "metric compare_table crashed" in error_of(scorer.evaluate(task))


def test_unreachable_browser(find, scorer, stock):
    task = {**find("06fe7178"), "config": []}
    set_up(scorer, task)
    assert "debugging port" in error_of(scorer.evaluate(task))
    assert stock(task) == 0


def test_every_task_resolves(guest, scorer):
    """Names are resolved before the guest is probed, so a refused probe shows that they all exist."""
    guest.overrides["/probe"] = guest_error("names resolved")
    errors = [error_of(scorer.setup(task), 422) for task in stock_tasks().values()]
    assert len(errors) == 154
    assert [error for error in errors if "names resolved" not in error] == []


def test_every_task_is_served_by_stem(scorer):
    for stem, task in stock_tasks().items():
        assert {**scorer.http.get(f"/task/{stem}").json(), "id": stem} == task


def test_every_task_with_an_agent_that_does_nothing(guest, scorer, stock):
    """Downloads are placeholders and there is no browser. Every score must equal stock's."""
    not_set_up, not_scored, scores = {}, {}, {}
    for stem, task in stock_tasks().items():
        guest.clear()
        guest.placeholders = True
        reply = scorer.setup(task)
        if reply.status_code != 200:
            not_set_up[stem] = error_of(reply, 422)
            set_up(scorer, {**task, "config": []})  # Its evaluator can still be run.
        reply = scorer.evaluate(task)
        if reply.status_code == 200:
            scores[stem] = reply.json()["score"]
            assert scores[stem] == stock(task), stem
        else:
            not_scored[stem[:8]] = error_of(reply)

    assert "/setup/upload" in not_set_up.pop("INF-bb8ccc78-479f-4a2f-a71e-d565e439436b-WOS")  # A Linux path
    assert ["chrome_open_tabs" in error for error in not_set_up.values()] == [True] * 9
    causes = {
        "06fe7178": "debugging port",
        "121ba48f": "ECONNREFUSED",
        "e1e75309": "ECONNREFUSED",
        "7b6c7e24": "is_cookie_deleted",  # The stand-in has no cookie database.
        "4d34ff3b": "is_cookie_deleted",
        "41c621f7": "BadZipFile",  # Its document is a placeholder.
    }
    assert not_scored.keys() == causes.keys()
    assert all(cause in not_scored[prefix] for prefix, cause in causes.items()), not_scored
    # Two tasks take the stand-in's empty command output for success, and one compares two non-videos.
    paid = {stem[:8]: score for stem, score in scores.items() if score}
    assert paid == {"b12b2d3a": 1, "a659b26e": 1, "aa4b5023": 1}
