"""The report, in a real browser."""

import json
import shutil

import pytest
from common import lines
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select
from support import SHORT, config_of, read, run

from waa_rl.actions import types as a
from waa_rl.errors import UserError
from waa_rl.launch.sweep_job import note_job
from waa_rl.tracking.episodes import read_records
from waa_rl.tracking.run import Run

HOSTILE = "</script><img src=x onerror='document.title=1'><!-- {{ 7*7 }} &amp; \u2028 <b>é"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    run(folder, *SHORT, "trainer.steps=3")
    return folder


def show(browser, folder):
    browser.get((folder / "report.html").as_uri())
    assert [entry["message"] for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def texts(browser, selector):
    return [element.get_attribute("textContent").strip() for element in browser.find_elements("css selector", selector)]


def plotted(browser, chart=0):
    return browser.execute_script(f"return document.querySelectorAll('.chart')[{chart}].data")


def edit(path, change):
    path.write_text("".join(json.dumps(change(record)) + "\n" for record in lines(path)))


def test_a_run_ends_with_its_curves_tasks_and_episodes(browser, trained):
    show(browser, trained)
    summary, (evaluated, training) = read(trained / "summary.json"), plotted(browser)
    assert (evaluated["x"], evaluated["y"]) == ([0, 3], [summary["eval_before"], summary["eval_after"]])
    assert training["y"] == [row["train/success"] for row in lines(trained / "metrics.jsonl")]
    Select(browser.find_element("id", "axis")).select_by_value("episodes")
    assert plotted(browser)[0]["x"] == [0, 96]
    assert texts(browser, "#trained td:first-child") == sorted(summary["trained_tasks"])
    assert "within the noise of 6 episodes" in texts(browser, "#findings")[0]

    group = [record for record in read_records(trained / "episodes") if record["step"] == 1]
    assert texts(browser, ".instruction") == [group[0]["task"]["instruction"]] * 8
    assert [text.split(" · ")[0] for text in texts(browser, ".verdict")] == [f"reward {r['reward']:g}" for r in group]
    ring, click = browser.find_element("css selector", ".episode circle"), group[0]["turns"][0]["action"]
    assert [int(ring.get_dom_attribute(name)) for name in ("cx", "cy")] == [click["x"], click["y"]]
    browser.find_element("tag name", "body").send_keys(Keys.RIGHT)
    second = [record["turns"][:2][-1] for record in group]
    assert texts(browser, ".reply") == [turn["text"] for turn in second]
    shown = [float(text.split()[1]) for text in texts(browser, ".advantage")]
    assert shown == pytest.approx([turn["advantage"] for turn in second], abs=0.006)


def test_hostile_text_stays_text_in_the_report_of_a_live_and_troubled_run(browser, trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    typed = {"text": HOSTILE, "problem": HOSTILE, "action": {"type": "type", "text": HOSTILE}}
    task = {"id": HOSTILE, "instruction": HOSTILE}
    edit(folder / "episodes/000001_train.jsonl", lambda r: r | {"task": task, "turns": [t | typed for t in r["turns"]]})
    edit(folder / "metrics.jsonl", lambda row: row | {"train/flat_groups": 0.92, "vm/hours": row["step"] / 2})
    with (folder / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "tr')
    next((folder / "episodes/screens").iterdir()).write_bytes(b"cut")
    trouble = {
        "status": "running",
        "faults": {HOSTILE: 30},
        "trained_tasks": {HOSTILE: {"successes": 0, "episodes": 0}},
    }
    (folder / "summary.json").write_text(json.dumps(read(folder / "summary.json") | trouble))
    settings = (folder / "config.yaml").read_bytes()
    with Run(folder, config_of(*SHORT, "trainer.steps=3")):
        run(folder, "mode=report")
    show(browser, folder)
    assert browser.title == "run · waa_rl" and not browser.find_elements("css selector", "img, b")
    assert {*texts(browser, ".instruction, .reply, #trained td:first-child, #faults td:first-child")} == {HOSTILE}
    assert all(words in texts(browser, "#findings")[0] for words in ("92% of groups were flat", "24% of attempts"))
    Select(browser.find_element("id", "axis")).select_by_visible_text("VM-hours")
    assert plotted(browser)[0]["x"] == [0, 1.5] and (folder / "config.yaml").read_bytes() == settings


def test_every_action_of_a_sequence_is_drawn_and_named(browser, trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    parts = a.KeyDown(("ctrl",)), a.TripleClick(20, 30), a.Move(40, 50), a.Wait(2.5), a.Done(HOSTILE)
    acted = {"action": a.to_record(a.Sequence(parts))}
    edit(folder / "episodes/000001_train.jsonl", lambda r: r | {"turns": [turn | acted for turn in r["turns"]]})
    run(folder, "mode=report")
    show(browser, folder)
    rings = browser.find_elements("css selector", ".episode:first-child circle")
    assert [int(ring.get_dom_attribute("cx")) for ring in rings] == [20, 20, 20, 40]
    label = browser.find_element("css selector", ".episode .label").get_property("textContent")
    assert label == f"key down ctrl, triple click, move, wait 2.5 s, done {HOSTILE}"


def test_a_sweep_shows_the_spread_over_seeds(browser, trained, tmp_path):
    for job, (variant, seed, after) in enumerate([("grpo", 1, 0.2), ("grpo", 2, 0.6), (HOSTILE, 1, 0.9)]):
        folder = shutil.copytree(trained, tmp_path / str(job))
        note_job(folder, [f"algo={variant}", f"seed={seed}", "trainer.steps=3"])
        edit(folder / "metrics.jsonl", lambda row, to=after: row | ({"eval/success": to} if row["step"] == 3 else {}))
        (folder / "summary.json").write_text(json.dumps(read(folder / "summary.json") | {"eval_after": after}))
    run(tmp_path, "mode=report")
    show(browser, tmp_path)
    assert texts(browser, "#variants td:last-child") == ["0.40 (0.20 to 0.60)", "0.90"]
    band, mean, _ = plotted(browser)
    assert (band["y"][1:3], mean["y"][1]) == ([0.6, 0.2], pytest.approx(0.4))
    assert texts(browser, "figure:first-child .key")[1].startswith("algo=</script><img")
    browser.find_element("link text", "1").click()
    assert browser.title == f"{tmp_path.name}/1 · waa_rl"


def test_the_report_of_a_long_run_stays_small(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    row, group = lines(folder / "metrics.jsonl")[0], folder / "episodes/000001_train.jsonl"
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row | {"step": n}) + "\n" for n in range(1, 20001)))
    for step in range(4, 1000):
        shutil.copy(group, group.with_name(f"{step:06}_train.jsonl"))
    run(folder, "mode=report")
    assert (folder / "report.html").stat().st_size < (trained / "report.html").stat().st_size + 1e6


def test_a_folder_with_no_run_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"holds no run or sweep.*hydra\.run\.dir"):
        run(tmp_path, "mode=report")
