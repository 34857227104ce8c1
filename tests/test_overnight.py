"""`experiments=overnight`: its stages, its hours, and what it leaves."""

import asyncio
import json

import pytest
from common import serving
from fake_vm import QUICK, FakeVm
from PIL import Image
from support import DATA, cli, config_of, needs_data, read, run, started, wait_for

import waa_rl
from waa_rl.envs import TaskSet
from waa_rl.episode import Task
from waa_rl.errors import UserError
from waa_rl.modes.overnight import budget
from waa_rl.modes.overnight.recipe import Recipe
from waa_rl.modes.overnight.stages import stages_of
from waa_rl.modes.train import Train
from waa_rl.runs.episodes import read_records
from waa_rl.runs.night import Night
from waa_rl.runs.run_directory import read_config

NIGHT = (
    *("experiments=overnight", "trainer.eval_episodes=30", "collect.episodes=12", "sft.epochs=1"),
    *("trainer.steps=2", "trainer.tasks_per_step=2", "overnight.hours=5", "overnight.rounds=1"),
)
PARTS = ("1-start", "2-collect", "3-teach", "4-taught", "5-round-01-play", "5-round-01-teach", "6-rl", "7-final")


def skipped(folder):
    stages = read(folder / "summary.json")["stages"]
    return {name: stage["note"] for name, stage in stages.items() if stage["status"] == "skipped"}


def stages(night, config, tasks):
    return {stage.name: stage for stage in stages_of(Recipe(config, None, Night.read(night), tasks))}


def tasks_played(folder):
    return {record["task"]["id"] for record in read_records(folder / "episodes")}


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("night")
    run(folder, *NIGHT, "overnight.no_demonstrations=[press]")
    return folder


def test_each_stage_starts_from_the_weights_of_the_one_before(night):
    adapters = [read_config(night / part)["policy"]["lora_checkpoint"] for part in PARTS]
    assert adapters == [None] * 3 + [str(night / part) for part in ("3-teach",) * 3 + ("5-round-01-teach", "6-rl")]
    assert not skipped(night)
    taught = [str(night / part) for part in ("2-collect", "5-round-01-play", "5-round-01-show")]
    assert read_config(night / "6-rl")["curriculum"]["rehearsal"] == taught
    round_one = read_config(night / "5-round-01-teach")
    assert (round_one["curriculum"]["rehearsal"], round_one["sft"]["data"]) == (taught[:1], taught[1:])
    assert tasks_played(night / "2-collect") == {"open_app", "confirm"} >= tasks_played(night / "5-round-01-show")


def test_demonstrations_that_turn_out_to_be_held_out_are_not_rehearsed(night, caplog):
    held_out = [Task("open_app", ""), Task("confirm", "")]
    rl = stages(night, config_of(*NIGHT), TaskSet([Task("press", "")], held_out))["rl"]
    assert str(night / "2-collect") not in rl.curriculum().rehearsal and "are not rehearsed" in caplog.text


def test_the_episodes_of_a_training_task_are_rehearsed_though_a_held_out_task_is_worded_alike(night):
    played = [record["task"] for record in read_records(night / "2-collect/episodes")]
    train = [Task(task["id"], task["instruction"]) for task in played]
    held_out = [Task(f"like-{task.id}", task.instruction) for task in train]
    rl = stages(night, config_of(*NIGHT), TaskSet(train, held_out))["rl"]
    assert rl.curriculum().rehearsal[0] == str(night / "2-collect")


def test_the_summary_sets_the_final_model_against_the_starting_one_on_the_same_episodes(night):
    summary, evaluated = read(night / "summary.json"), [night / part for part in ("1-start", "4-taught", "7-final")]
    first, taught, last = (read(folder / "eval.json")["success"] for folder in evaluated)
    assert (summary["status"], summary["eval_before"], summary["eval_after"]) == ("finished", first, last)
    assert summary["stages"]["taught"]["change"]["difference"] == pytest.approx(taught - first)
    assert summary["stages"]["final"]["change"]["difference"] == pytest.approx(last - taught)
    assert summary["eval_change"]["difference"] == pytest.approx(last - first)
    played = [sorted(json.dumps(r["task"]) for r in read_records(folder / "episodes")) for folder in evaluated]
    assert played[0] == played[1] == played[2] and len(played[0]) == 30
    page = (night / "report.html").read_text()
    assert all(words in page for words in ("What each stage added", "After teaching", "./6-rl/report.html"))


def test_its_directory_stands_for_the_final_model_and_its_evaluation(night, tmp_path):
    summary = read(night / "summary.json")
    for key in ("model", "lora_checkpoint"):
        score = run(tmp_path / key, "mode=eval", f"policy.{key}={night}", "trainer.eval_episodes=30")
        assert score == summary["eval_after"]
    assert waa_rl.load_agent(night).act(next((night / "7-final/episodes/screens").iterdir()), "Open Mail").actions
    run(tmp_path / "compared", "mode=compare", f"compare.runs=[{night / '1-start'},{night}]")
    assert read(tmp_path / "compared/compare.json")["difference"] == summary["eval_change"]["difference"]
    assert f"Verdict: {summary['eval_verdict']}" in (night / "model/README.md").read_text()


def test_a_finished_night_is_not_played_again_and_no_other_run_replaces_it(night):
    before = {path: path.stat().st_mtime_ns for part in (*PARTS, "model") for path in (night / part).rglob("*")}
    assert cli(night, "experiments=overnight").returncode == 0
    for other in (("experiments=overnight", "seed=5"), ("mode=eval",)):
        assert "holds a run with other settings" in cli(night, *other).stderr
    assert before == {path: path.stat().st_mtime_ns for path in before}


@pytest.mark.long
@pytest.mark.parametrize(
    "sign",
    [
        "2-collect/collection.json",
        "3-teach/checkpoints/step_0",
        "5-round-01-play/collection.json",
        "5-round-01-teach/checkpoints/step_0",
        "6-rl/metrics.jsonl",
    ],
)
def test_after_a_kill_it_goes_on_in_its_stage(tmp_path, sign):
    longer = *NIGHT, "collect.episodes=150", "trainer.steps=20", "trainer.save_every=1", "overnight.probe_tries=40"
    with started(tmp_path, *longer) as process:
        wait_for((tmp_path / sign).exists, process)
        process.kill()
        process.wait()
    stage, earlier = sign.partition("/")[0], (tmp_path / "1-start/eval.json").stat().st_mtime_ns
    again = cli(tmp_path, "experiments=overnight")
    assert again.returncode == 0, again.stderr
    assert again.stdout.split("\nStage ")[1].startswith(f"{stage[0]} of 8")
    assert (tmp_path / "1-start/eval.json").stat().st_mtime_ns == earlier
    counts = [
        read(tmp_path / part / "summary.json")[key] for part, key in (("2-collect", "episodes"), ("6-rl", "steps"))
    ]
    assert read(tmp_path / "5-round-01-play/summary.json")["episodes"] == 120
    assert counts == [100, 20] and read(tmp_path / "summary.json")["status"] == "finished"


def test_it_takes_the_users_demonstrations_and_gives_rl_only_the_tasks_that_vary(night, tmp_path):
    # In two turns the model can open an application, and can never confirm a dialog.
    tasks = "env.task_ids=[open_app,confirm]", "env.max_steps=2", "overnight.probe_tries=30"
    run(tmp_path, *NIGHT, f"sft.data={night / '2-collect'}", *tasks)
    assert skipped(tmp_path) == {"collect": "sft.data names the demonstrations."}
    assert read(tmp_path / "5-round-01-play/collection.json")["tasks"]["confirm"]["episodes"] == 30
    assert list(read(tmp_path / "6-rl/summary.json")["trained_tasks"]) == ["open_app"]
    assert list(read(tmp_path / "7-final/eval.json")["tasks"]) == ["open_app", "confirm"]


def test_with_nothing_to_learn_from_it_says_why_and_claims_nothing(tmp_path, capsys):
    run(tmp_path, *NIGHT, "overnight.teacher=null", "env.task_ids=[confirm]", "env.max_steps=1")
    assert list(skipped(tmp_path)) == ["collect", "teach", "taught", "rl", "final", "export"]
    said = capsys.readouterr().out
    assert "1 round(s) played 24 episodes. The last had no success to teach." in said
    assert "Nothing was trained. overnight.teacher is null. No task is solved only some of the time" in said
    summary = read(tmp_path / "summary.json")
    assert (summary["eval_after"], summary["eval_verdict"], summary["model"]) == (summary["eval_before"], None, None)


def test_stages_that_the_hours_leave_no_room_for_are_skipped(tmp_path):
    run(tmp_path, *NIGHT, "overnight.hours=1e-6", "collect.episodes=10000")
    assert skipped(tmp_path)["rl"] == "overnight.hours leaves it no time."
    assert read(tmp_path / "2-collect/summary.json")["episodes"] < 10000
    assert read(tmp_path / "summary.json")["checkpoint"] == "3-teach/checkpoints/step_1"


def test_rl_can_finish_once_its_groups_are_flat(tmp_path):
    flat = "env.task_ids=[confirm]", "env.max_steps=1", "trainer.stop_after_flat=2", "trainer.eval_episodes=0"
    mode = Train(ends_when_flat=True)
    mode.start(mode.job(config_of(*flat, "trainer.tasks_per_step=1"), tmp_path))
    assert [read(tmp_path / "summary.json")[key] for key in ("status", "stopped", "steps")] == ["finished", "flat", 2]


def test_the_evaluations_take_a_quarter_of_the_night_and_give_each_task_equally_many_episodes():
    assert budget.evaluation_shares(2, has_second_tasks=False) == (1 / 8, 0)
    assert budget.evaluation_shares(2, has_second_tasks=True) == pytest.approx((1 / 12, 1 / 24))
    assert [budget.evenly(room, 17, 154) for room in (3600, 36, 12.5, 0.2)] == [154, 34, 12, 1]


def test_over_http_a_model_teaches_and_the_evaluation_shrinks_to_its_measured_share(tmp_path, capsys):
    with FakeVm() as vm:
        settings = "overnight.teacher=tiny", "overnight.hours=0.004", "trainer.eval_episodes=2000"
        run(tmp_path, *NIGHT, *QUICK, vm.override, *settings)
    chosen = read(tmp_path / "overnight.json")["eval_episodes"]
    assert 6 <= chosen < 2000 and read_config(tmp_path / "1-start")["trainer"]["eval_episodes"] == chosen
    assert read_config(tmp_path / "2-collect")["policy"]["model"] == "tiny"
    timing, _, after = capsys.readouterr().out.partition("episodes are timed")[2].partition("Each evaluation plays")
    assert "evidence" in after and "success" in after and "evidence" not in timing and "success" not in timing


def test_it_teaches_no_recording_of_a_task_that_only_the_scorer_knows_to_be_held_out(tmp_path):
    with FakeVm() as vm:
        tasks = asyncio.run(vm.env().tasks())
        held_out, recorded = tasks.held_out[0], tmp_path / "recorded"
        trained = next(task for task in tasks.train if all(task.instruction != x.instruction for x in tasks.held_out))
        for task in trained, held_out:
            (folder := recorded / task.id).mkdir(parents=True)
            Image.new("RGB", (128, 128)).save(folder / "1.png")
            steps = [{"screenshot": "1.png", "action": "CLICK(x=0.5, y=0.5)"}]
            (folder / "demo.yaml").write_text(json.dumps({"instruction": task.instruction, "steps": steps}))
        settings = *NIGHT, *QUICK, vm.override, "trainer.eval_episodes=0", "overnight.hours=1e-6"
        with pytest.raises(UserError, match="its task is held out"):
            run(tmp_path / "refused", *settings, f"sft.data={recorded / held_out.id}")
        assert not (tmp_path / "refused/3-teach").exists()
        run(tmp_path / "night", *settings, f"sft.data={recorded}")
    (source,) = read(tmp_path / "night/3-teach/demonstrations.json")["sources"]
    assert source["episodes"] == 1 and held_out.id in str(source["examples"])


def test_a_dry_run_shows_the_plan_and_begins_nothing(tmp_path, capsys):
    run(tmp_path, "experiments=overnight_laptop", "dry_run=true")
    plan = capsys.readouterr().out
    assert "The plan for 0.5 hour(s)" in plan and "demonstrations of 15 task(s) from expert" in plan
    assert {path.name for path in tmp_path.iterdir()} <= {".lock", "config.yaml", "plan.txt"}


def test_the_nights_defaults_yield_to_the_user_and_to_the_backend_and_reach_no_other_run():
    linux = "env=linux", "policy=smolvlm"
    assert [config_of(*linux, *more).env.width for more in ((), NIGHT, (*NIGHT, "env.width=800"))] == [1280, 640, 800]
    on_gpu = "experiments=overnight", "hardware=g5_xlarge"
    assert config_of(*on_gpu).curriculum.retry and config_of(*on_gpu, "backend=verl").curriculum.retry


@needs_data
@pytest.mark.parametrize("backend", ["standalone", "verl"])
def test_the_windows_night_is_judged_on_variants_of_its_templates_and_then_on_the_stock_tasks(
    tmp_path, backend, capsys
):
    settings = "experiments=overnight_windows", f"env.task_dir={DATA / 'waa-tasks'}", f"backend={backend}"
    tasks = config_of(*settings).env.local_tasks()
    assert len(tasks.train) == 17 and all(task.template for task in tasks.train)
    assert {task.id for task in tasks.held_out} == {task.id for task in tasks.train}
    run(tmp_path, *settings, "overnight.teacher=claude", "dry_run=true", *["hardware=a100"] * (backend == "verl"))
    plan = capsys.readouterr().out
    assert "120 s an episode on each desktop" in plan and "The desktops are the limit, and not the GPU" in plan
    assert "Evaluate both models on notepad, file_explorer" in plan and "evidence   17 episode(s)" in plan


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["overnight.teacher=clade"], "no such policy. Did you mean claude"),
        (["overnight.teacher=endpoint"], "overnight.teacher=endpoint: .*policy.url"),
        (["+overnight.teacher_settings.ulr=x"], "overnight.teacher_settings: policy.ulr"),
        (["+overnight.student.dialect=nams"], "no such dialect"),
        (["overnight.no_demonstrations=[pres]"], "overnight.no_demonstrations: no task"),
        (["collect.once=[pres]"], "collect.once: no task"),
        (["overnight.episodes=7"], "overnight.episodes=7"),
        (["+overnight.student.image_pooling=3"], "overnight.student: policy.image_pooling=3"),
        (["overnight.hours=null"], "needs overnight.hours"),
        (["trainer.max_hours=3"], "Set overnight.hours"),
        (["sft.data=nowhere"], "no such folder"),
        (["policy=expert"], "needs gradients"),
        (["backend=verl", "backend.vagen_root=nowhere"], "could not start when its stage came"),
    ],
)
def test_a_mistake_that_a_late_stage_would_meet_is_named_before_the_first(tmp_path, settings, words):
    with pytest.raises(UserError, match=words):
        run(tmp_path, *NIGHT, *settings)
    assert not (tmp_path / "1-start").exists()


def test_a_run_that_can_show_nothing_says_so_at_once(tmp_path):
    said = cli(tmp_path / "plain", "hardware=g5_xlarge", "dry_run=true").stdout
    assert "will show nothing, as on a real VM" in said and "experiments=overnight_windows" in said
    assert "and it plays 5" in cli(tmp_path / "few", "trainer.eval_episodes=5", "dry_run=true").stdout
    assert "show nothing" not in cli(tmp_path / "enough", "dry_run=true").stdout


@pytest.mark.long
def test_every_stage_runs_against_a_served_vm(tmp_path):
    with serving(tmp_path / "vm", vms=2) as where:
        tasks = "env.task_ids=[press-1,press-2,press-3,confirm-1,confirm-2,confirm-3]", "env.eval_task_ids=[press-9]"
        run(tmp_path / "run", *NIGHT, *QUICK, where, *tasks, "overnight.teacher=tiny")
    assert list(skipped(tmp_path / "run")) == ["taught"] and (tmp_path / "run/model/model.safetensors").is_file()
    assert "press-9" not in {
        task for part in ("2-collect", "5-round-01-play", "6-rl") for task in tasks_played(tmp_path / "run" / part)
    }
