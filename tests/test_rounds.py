"""A night's rounds: who plays what, when they end, and that a night keeps to its episodes and to its plan."""

import asyncio
import json
import re

import pytest
from common import job_of, serving
from fake_vm import QUICK, FakeVm
from support import cli, config_of, read, run
from test_sweeps import sweep

from waa_rl.config.schema import CurriculumConfig
from waa_rl.data.examples import Example, ExampleLoader
from waa_rl.episode import Episode, Task
from waa_rl.errors import UserError
from waa_rl.modes.overnight.demonstrating import Collecting
from waa_rl.modes.overnight.recipe import Recipe
from waa_rl.modes.overnight.results import Results
from waa_rl.runs.episodes import read_records
from waa_rl.runs.night import Night
from waa_rl.runs.run_directory import read_config, read_metrics

NIGHT = "experiments=overnight", "overnight.hours=5", "sft.epochs=1", "trainer.tasks_per_step=1", "trainer.steps=2"
TASKS = [Task(name, "", domain=name[0]) for name in ("a1", "a2", "a3", "a4", "b1", "b2")]
SOLVED, FAILED, MIXED = [1.0] * 4, [0.0] * 4, [1.0, 0.0, 1.0, 0.0]


def results(*rounds):
    return Results(TASKS, rounds, 4)


def scored(folder):
    return [record for record in read_records(folder / "episodes") if "fault" not in record]


def recorded(night):
    """Count the episodes on the disk, so that no figure of the night's own is trusted."""
    return sum(len(scored(folder)) for folder in night.glob("[0-9]-*"))


def test_a_round_gives_a_task_episodes_by_its_results_so_far():
    first = {"a1": SOLVED, "a2": SOLVED, "a3": MIXED, "a4": FAILED, "b1": FAILED}
    second = {"a1": [1.0, 1.0], "a3": SOLVED, "a4": FAILED, "b1": MIXED}
    dealt = results(first, second).next_round(1000)
    assert {task.id: dealt.count(task.id) for task in TASKS} == {"a1": 0, "a2": 2, "a3": 2, "a4": 2, "b1": 4, "b2": 4}
    assert results(first, second).next_round(2.9) == ["b2", "a2"], "those with the fewest episodes come first"
    assert len(Results(TASKS[:1], [], 4).next_round(1000)) == 24


def test_rounds_have_stalled_when_two_bring_no_gain_on_the_tasks_that_remain():
    poor, fair = {"a1": FAILED, "a2": SOLVED}, {"a1": MIXED}
    assert not results(fair, fair).has_stalled()
    assert not results(poor, poor, fair).has_stalled(), "a2 has left, so its successes do not count against the rest"
    assert results(fair, poor, fair).has_stalled()


def test_rl_gets_the_tasks_that_are_sometimes_solved_and_the_unsolved_ones_that_it_can_help():
    found = results({"a1": SOLVED * 2, "a2": MIXED, "a3": FAILED, "a4": [0.5, 0.0], "b1": FAILED})
    assert found.for_rl(CurriculumConfig()) == ["a2", "a4", "b2"]
    assert found.for_rl(CurriculumConfig(focus=True, retry=True)) == ["a2", "a3", "a4", "b2"]
    assert found.for_rl(CurriculumConfig(hints="expert")) == ["a2", "a3", "a4", "b1", "b2"]


@pytest.mark.parametrize(
    "settings", [("overnight.episodes=9",), ("overnight.episodes=90",), ("overnight.episodes=70", "overnight.rounds=0")]
)
def test_a_night_plays_no_more_than_its_episodes_and_uses_nearly_all(tmp_path, settings, capsys):
    run(tmp_path, *NIGHT, *settings, "trainer.steps=100", "record.groups_per_step=null")
    cap, played = int(settings[0].partition("=")[2]), recorded(tmp_path)
    assert cap - 12 < played <= cap and read(tmp_path / "summary.json")["episodes"] == played
    planned = int(re.search(r"in all .*? (\d+) +\d+  Training", capsys.readouterr().out)[1])
    assert cap - 12 < planned <= cap


def test_the_teacher_shows_the_very_variants_that_the_student_failed_within_its_episodes(tmp_path):
    run(tmp_path, *NIGHT, "trainer.eval_episodes=0", "collect.episodes=9", "overnight.rounds=2")
    variants = {
        part: [
            (one["task"]["id"], one["task"]["seed"], one["reward"]) for one in scored(tmp_path / f"5-round-01-{part}")
        ]
        for part in ("play", "show")
    }
    failed = {(task, seed) for task, seed, reward in variants["play"] if not reward}
    assert len(failed) > 3 and len(variants["show"]) == 3 and {one[:2] for one in variants["show"]} < failed
    assert len(scored(tmp_path / "2-collect")) == 6 and not (tmp_path / "5-round-02-show").exists()
    later = {(one["task"]["id"], one["task"]["seed"]) for one in scored(tmp_path / "5-round-02-play")}
    assert later and not later & {one[:2] for one in variants["play"]}


def test_with_no_teacher_the_model_is_taught_its_own_successes(tmp_path):
    run(tmp_path, *NIGHT, "overnight.teacher=null", "overnight.episodes=64", "trainer.eval_episodes=6")
    successes = [record for record in scored(tmp_path / "5-round-01-play") if record["reward"]]
    taught = read(tmp_path / "5-round-01-teach/demonstrations.json")
    assert taught["sources"][0]["episodes"] == len(successes) > 0
    summary = read(tmp_path / "summary.json")
    assert summary["checkpoint"].startswith("5-round-02-teach/") and summary["model"] == "model"
    assert read_config(tmp_path / "7-final")["policy"]["lora_checkpoint"] == str(tmp_path / "5-round-02-teach")
    assert "./5-round-02-teach/report.html" in (tmp_path / "report.html").read_text()
    assert f"steps of teaching: {summary['steps']}" in (tmp_path / "model/README.md").read_text()


@pytest.mark.parametrize(("teacher", "newest"), [("expert", "3-teach"), ("null", None)])
def test_a_round_with_no_failure_leaves_the_model_as_it_is(tmp_path, monkeypatch, teacher, newest):
    async def always_paid(*_):
        return 1.0

    monkeypatch.setattr("waa_rl.envs.sim.env.SimDesktop.score", always_paid)
    run(tmp_path, *NIGHT, f"overnight.teacher={teacher}", "collect.episodes=9", "trainer.eval_episodes=6")
    night = Night.read(tmp_path)
    assert len(night.rounds) == 2 and "Every task is mastered" in night.stages["rounds"].note
    assert not list(tmp_path.glob("5-round-*-teach")) and night.trained == (newest and tmp_path / newest)


def test_annealing_raises_the_rate_and_then_lowers_it_to_nothing(tmp_path):
    run(
        tmp_path,
        "mode=sft",
        "sft.anneal=true",
        "trainer.steps=10",
        "trainer.lr=1e-3",
        "trainer.lr_half_life=null",
        "trainer.eval_episodes=0",
    )
    rates = [1e4 * row["train/lr"] for row in read_metrics(tmp_path)]
    assert rates == pytest.approx([2.5, 5, 7.5, 7, 6, 5, 4, 3, 2, 1])


def test_a_demonstration_is_taught_in_every_phrasing_of_its_own_variant():
    def taught(task, *settings):
        config = config_of("env=linux", "mode=sft", "env.task_ids=[files-rename]", "sft.batch_size=40", *settings)
        loader = ExampleLoader(config, [], None, [Example(Episode(task, (), 1.0, "done"), 0)])
        return {example.episode.task.instruction for example in asyncio.run(loader.take(0))}

    env = config_of("env=linux", "env.task_ids=[files-rename]").env
    variant = env.variant(env.local_tasks().train[0], 5, held_out=False)
    stored = Task(variant.id, variant.instruction, seed=variant.seed)
    old, new = re.findall(r"(\w+)\.txt", variant.instruction)
    assert taught(stored) == {
        f"Rename {old}.txt to {new}.txt.",
        f"Give the file {old}.txt the name {new}.txt.",
        f"The file {old}.txt should be called {new}.txt. Change its name.",
    }
    assert taught(stored, "sft.rephrase=false") == {variant.instruction}
    assert taught(Task(variant.id, "Rename my notes.")) == {"Rename my notes."}, "a recording of another task"


def test_the_teachers_tokens_are_limited_over_the_whole_night(tmp_path):
    teacher = "overnight.teacher=claude", "+overnight.teacher_settings.token_budget=10000"
    job = job_of(tmp_path, *NIGHT, *teacher)
    counts = {"episodes": 4, "successes": 4, "turns": 8}
    for name, tokens in ("2-collect", 4000), ("5-round-01-show", 3500):
        (tmp_path / name).mkdir()
        (tmp_path / name / "collection.json").write_text(json.dumps({"format": 3, "tasks": {"press": counts}}))
        (tmp_path / name / "tokens.json").write_text(json.dumps({"format": 3, "input": tokens - 100, "output": 100}))
    collecting = Collecting(Recipe(job.config, job.workload.teacher, Night(tmp_path), job.config.env.local_tasks()))
    folder = tmp_path / "5-round-02-show"
    assert collecting.episodes_left(folder) == 2
    assert collecting.teachers_settings(folder, 2, 1.0).policy.token_budget == 2500


@pytest.mark.parametrize(
    ("flags", "more", "dtype"),
    [("avx2 fma", (), "float32"), ("avx2 avx512_bf16", (), "bfloat16"), ("amx_bf16", ("launch=sky",), "float32")],
)
def test_the_laptops_night_takes_bfloat16_only_on_a_cpu_that_is_known_to_have_it(
    tmp_path, monkeypatch, flags, more, dtype
):
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: fpu {flags}\n")
    monkeypatch.setattr("waa_rl.preflight.auto_run._CPU_INFO", tmp_path / "cpuinfo")
    assert config_of("experiments=overnight_laptop", *more).hardware.dtype == dtype


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """A cache that has the tiny model, and no evaluation or speed of another test."""
    from waa_rl.policy.tiny.cache import cached_tiny

    tiny, cache = cached_tiny(), tmp_path / "cache"
    cache.mkdir()
    (cache / tiny.name).symlink_to(tiny)
    monkeypatch.setenv("WAA_RL_CACHE", str(cache))


@pytest.mark.long
def test_on_vms_the_starting_model_is_evaluated_while_it_is_taught_and_only_once(tmp_path, own_cache):
    tasks = "env.task_ids=[press-1,press-2,press-3,confirm-1,confirm-2,confirm-3]"
    held_out = "env.eval_task_ids=[press-7,press-8,press-9,open_app-7,open_app-8,open_app-9]"
    with serving(tmp_path / "vm", vms=2) as where:
        common = *QUICK, where, tasks, held_out, "trainer.eval_episodes=6"
        night = *NIGHT, *common, "overnight.teacher=tiny", "overnight.episodes=64", "collect.episodes=12"
        # So high a rate ruins the model at once, so a reply from the weights that are being taught would differ.
        ruinous = "sft.epochs=100", "overnight.teach_lr=0.3", "overnight.rounds=1"
        run(first := tmp_path / "first", *night, *ruinous, "overnight.second_eval_task_ids=[confirm-8,confirm-9]")
        run(tmp_path / "alone", "mode=eval", *common)
        run(later := tmp_path / "later", *night, "seed=1", "overnight.rounds=0")
        run(longer := tmp_path / "longer", *night, "env.max_steps=4", "overnight.rounds=0")

    def replies(folder):
        return {one["task"]["id"]: [turn["text"] for turn in one["turns"]] for one in scored(folder)}

    assert (
        len(replies(first / "1-start")) == 5
        and replies(first / "1-start").items() < replies(tmp_path / "alone").items()
    )
    assert replies(first / "7-final") != replies(first / "1-start")
    taught_at = (first / "3-teach/metrics.jsonl").stat().st_mtime
    assert min(path.stat().st_mtime for path in (first / "1-start/episodes/screens").iterdir()) < taught_at
    assert recorded(first) <= 64 and set(replies(first / "9-second-final")) == {"confirm-8", "confirm-9"}
    assert "The second set of tasks" in (first / "report.html").read_text()

    assert [read(folder / "overnight.json")["reused"] for folder in (first, later, longer)] == [0, 5, 0]
    assert replies(later / "1-start") == replies(tmp_path / "alone")
    seconds = [{one["seconds"] for one in scored(folder / "1-start")} for folder in (first, later)]
    assert seconds[0] <= seconds[1], "the same episodes, and not new ones with the same replies"


@pytest.mark.long
def test_the_plan_does_not_charge_a_scripted_teacher_for_the_models_time(tmp_path, own_cache):
    def collection(*settings):
        night = "experiments=overnight", "env=linux", "policy=smolvlm", "overnight.hours=1", "collect.episodes=60"
        said = cli(tmp_path / str(len(settings)), *night, "overnight.collect_share=0.2", *settings, "dry_run=true")
        return re.search(r"collect +(.*?) +(\d+) +Collect", said.stdout).groups()

    assert collection() == collection("env.max_steps=40", "policy.max_new_tokens=512")


@pytest.mark.long
def test_the_plan_takes_the_speeds_that_validate_measured(tmp_path, own_cache):
    with FakeVm() as vm:
        settings = *QUICK, vm.override
        plan = "experiments=overnight", *settings, "overnight.teacher=tiny", "dry_run=true"
        assumed = cli(tmp_path / "before", *plan).stdout
        run(tmp_path / "validate", "mode=validate", *settings, "validate.groups=0")
        measured = cli(tmp_path / "after", *plan).stdout
    assert "from assumed speeds" in assumed and "from the speeds that mode=validate measured" in measured
    episodes = [int(re.search(r"final .*? (\d+) +Evaluate", text)[1]) for text in (assumed, measured)]
    assert episodes[0] < episodes[1] == 154


def test_a_sweeps_plan_gives_its_total(tmp_path):
    jobs = "seed=1,2,3", "trainer.steps=5", "trainer.tasks_per_step=2", "algo.group_size=4", "trainer.eval_episodes=10"
    said = sweep(tmp_path, *jobs, "dry_run=true").stdout
    assert "these 3 job(s) play up to 180 episodes and make up to 15 updates" in said


def test_a_second_evaluation_on_a_training_task_is_refused(tmp_path):
    with pytest.raises(UserError, match="second_eval_task_ids: no task has the id or domain 'fils'"):
        run(tmp_path, *NIGHT, "env=linux", "overnight.second_eval_task_ids=[fils]", "dry_run=true")
    with pytest.raises(UserError, match="files-rename is a training task"):
        run(tmp_path, *NIGHT, "env=linux", "overnight.second_eval_task_ids=[files-rename]", "dry_run=true")
