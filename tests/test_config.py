import re
import subprocess
import sys
from itertools import cycle, product

import pytest
import yaml
from support import ROOT, cli, config_of, read

from waa_rl.config.parse import as_values, parse_config


def options(group):
    return sorted(path.stem for path in (ROOT / "conf" / group).glob("*.yaml"))


@pytest.mark.parametrize("hardware", options("hardware"))
def test_every_shipped_combination_composes(hardware):
    groups = ("env", "policy", "backend", "algo", "launch")
    # Hardware, env and policy set each other's keys, so all their combinations are tried. Those of the other groups
    # go round, which gives every env each of them.
    others = list(product(*map(options, groups[2:])))
    assert len(others) <= len(options("policy"))
    trainable = [env for env in options("env") if env != "desktop"]
    for chosen, rest in zip(product(trainable, options("policy")), cycle(others)):
        choices = *chosen, *rest
        host = ["launch.host=gpu"] if "ssh" in choices else []
        config = config_of(f"hardware={hardware}", *map("=".join, zip(groups, choices, strict=True)), *host)
        assert config.hardware.name == hardware
        assert type(config.env).__name__.lower() == f"{choices[0]}env"
        assert type(config.algo).__name__.lower() == choices[3]
        assert parse_config(as_values(config)) == config


@pytest.mark.parametrize("path", sorted((ROOT / "experiments").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_experiment_composes_and_takes_effect(path):
    own = {"waa_benchmark": ["env.task_dir=WindowsAgentArena"], "overnight": ["env=linux"]}.get(path.stem, [])
    own += ["discover.apps=editor"] if path.stem == "learn_app" else []
    values = as_values(config_of(f"experiments={path.stem}", *own))
    written = yaml.safe_load(path.read_text())
    if "trainer" not in written:
        written = yaml.safe_load(path.with_stem(written["defaults"][0]).read_text())
    for key, value in written["trainer"].items():
        choice = re.fullmatch(r"\$\{if_sft:.*,(.*)\}", str(value))
        night = {"steps": 2000, "eval_episodes": 154}
        assert values["trainer"][key] == (float(choice[1]) if choice else night[key] if value == "auto" else value)


@pytest.mark.parametrize(
    ("techniques", "keys"),
    [
        ("[grpo,replay]", "algo=grpo curriculum.replay=true"),
        ("[grpo,small_groups]", "algo=grpo algo.group_size=4 trainer.tasks_per_step=2"),
        ("[gigpo,focus,retry]", "algo=gigpo curriculum.focus=true curriculum.retry=true"),
        ("[focus,small_groups]", "curriculum.focus=true algo.group_size=4 trainer.tasks_per_step=2"),
    ],
)
def test_techniques_set_their_own_keys_over_an_experiments_and_no_others(techniques, keys):
    named = config_of("experiments=techniques", f"technique={techniques}")
    assert named == config_of("experiments=fixed_tasks", *keys.split()) != config_of("experiments=fixed_tasks")


def test_a_gpu_profile_changes_the_defaults_and_the_command_line_still_wins():
    config = config_of("hardware=g5_xlarge")
    assert (type(config.env).__name__, config.policy.dialect, config.trainer.lr) == ("WaaEnv", "gui_owl_1_5", 5e-5)
    config = config_of("hardware=g5_xlarge", "env=sim", "policy=tiny", "trainer.steps=7")
    assert (type(config.env).__name__, config.policy.model, config.trainer.steps) == ("SimEnv", "tiny", 7)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["trainer.step=3"], ["trainer.step=3", "Did you mean trainer.steps?"]),
        (["+trainer.stpes=3"], ["trainer.stpes=3", "trainer.steps"]),
        (["lr=3"], ["trainer.lr"]),
        (["trainer.steps=abc"], ["trainer.steps=abc", "integer"]),
        (["trainer.lr=nan"], ["trainer.lr=nan", "finite"]),
        (["algo.group_size=1"], ["algo.group_size=1", "2"]),
        (["algo=gprо"], ["algo=gpr"]),
        (["algo=ppo"], ["algo=ppo", "gigpo, grpo"]),
        (["experiments=null"], ["not null", "Leave the group out"]),
        (["policy=3"], ["name of an option", "--help"]),
        (["mode=trian"], ["mode=trian", "Did you mean train?"]),
        (["env.task_dir=x"], ["env.task_dir=x", "env=waa"]),
        (["env.task_ids=press"], ["env.task_ids=[press]"]),
        (["env.task_ids=[pres]"], ["'pres'", "Did you mean press?"]),
        (["env.task_ids=[a"], ["env.task_ids=[a", "key=[a,b]"]),
        (["env=waa", "env.server_url=localhost:5000"], ["env.server_url=localhost:5000", "http://"]),
        (["env=waa", "env.evaluate_url=http://127.0.0.1:5000"], ["env.evaluate_url", "same server"]),
        (["env=waa", "env.vms=[{server_url:'http://localhost:1'}]"], ["env.vms[0].evaluate_url", "missing"]),
        (["serve.latency=-1"], ["serve.latency=-1", "0"]),
        (["hydra/launcher=submitit_local"], ["submitit_local", "Add -m"]),
        (["launch=ssh"], ["launch.host=user@host"]),
        (["launch=ssh", "launch.host='-oProxyCommand=x'"], ["launch.host=-oProxyCommand=x", "user@host"]),
        (["launch.host=gpu"], ["launch.host=gpu", "launch=ssh"]),
        (["launch=sky", "hardware.instances=[aws/p3.2xlarge]"], ["p3.2xlarge", "retired"]),
        (["env=waa", "env.ssh_options=['StrictHostKeyChecking=no']"], ["host keys are always checked"]),
        (["backend=verl", "curriculum.replay=true"], ["curriculum.replay=True", "backend=standalone"]),
        (["curriculum.retry=true"], ["curriculum.retry=true", "curriculum.focus=true"]),
        (["policy.dialect=qwen3"], ["policy.dialect=qwen3", "qwen3_vl"]),
        (["policy.model=./nowhere"], ["policy.model=./nowhere", "no such folder"]),
        (["policy.lora_checkpoint=nowhere"], ["policy.lora_checkpoint=nowhere", "not a folder"]),
        (["backend.trainer_cls=no_such.Trainer"], ["backend.trainer_cls=no_such.Trainer", "PYTHONPATH"]),
        (["mode=eval", "trainer.eval_episodes=0"], ["trainer.eval_episodes=0"]),
        (["mode=serve", "env.server_url=http://vm.invalid:5000"], ["vm.invalid", "localhost"]),
        (["seed=${nothing}"], ["nothing"]),
        (["seed=1,2"], ["--multirun"]),
    ],
    ids=lambda value: value[-1],
)
def test_a_mistake_gets_one_message_and_leaves_nothing_behind(tmp_path, overrides, words):
    done = cli(tmp_path / "run", *overrides)
    assert done.returncode == 1
    assert done.stderr.startswith("error: ") and "Traceback" not in done.stderr
    assert all(word in done.stderr for word in words), done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("arguments", [["--help"], ["trainer.steps=0"], ["hardware=a100", "dry_run=true"]])
def test_help_errors_and_plans_import_nothing_heavy(tmp_path, arguments):
    command = [sys.executable, "-X", "importtime", str(ROOT / "main.py"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "hydra" in imported
    assert not imported & {"torch", "transformers", "peft", "wandb"}


def test_help_lists_the_modes_groups_and_experiments(tmp_path):
    text = cli(tmp_path, "--help").stdout
    assert all(word in text for word in ("validate", "g5_xlarge", "qwen3_vl_4b", "smoke", "hydra.run.dir"))


def test_a_dry_run_writes_its_plan_and_needs_no_gpu_or_vm(tmp_path):
    done = cli(tmp_path, "hardware=g5_xlarge", "dry_run=true", "trainer.tasks_per_step=2", "algo.group_size=3")
    assert done.returncode == 0
    assert "steps of 6 episodes" in done.stdout and "steps of 6 episodes" in (tmp_path / "plan.txt").read_text()
    assert not (tmp_path / "summary.json").exists()


def test_a_gpu_profile_without_a_gpu_says_so(tmp_path):
    import torch

    if torch.cuda.is_available():
        pytest.skip("this machine has a GPU")
    done = cli(tmp_path, "hardware=g5_xlarge", "env=sim")
    assert "needs a CUDA GPU" in done.stderr and "Traceback" not in done.stderr
    assert read(tmp_path / "summary.json")["status"] == "failed"


def test_a_sweep_gives_each_job_its_directory(tmp_path):
    sweep = ["-m", "algo=grpo,gigpo", "seed=1,2", "dry_run=true", f"hydra.sweep.dir={tmp_path}"]
    subprocess.run([sys.executable, str(ROOT / "main.py"), *sweep], check=True, capture_output=True)
    assert len({path.read_text() for path in tmp_path.glob("*/config.yaml")}) == 4


@pytest.mark.parametrize(
    ("settings", "retry"),
    [((), True), (("algo=grpo",), True), (("curriculum.focus=false",), False), (("backend=verl",), True)],
)
def test_a_vm_plays_two_groups_of_four_and_retries_wherever_it_focuses(settings, retry):
    config = config_of("hardware=g5_xlarge", *settings)
    assert (config.trainer.tasks_per_step, config.algo.group_size, config.curriculum.retry) == (2, 4, retry)


@pytest.mark.parametrize(("written", "size"), [("", 8), ("group_size: 6", 6)])
def test_a_users_own_algorithm_keeps_its_groups_on_a_vm(tmp_path, written, size):
    (tmp_path / "algo").mkdir()
    (tmp_path / "algo/mine.yaml").write_text(f"_target_: waa_rl.algo.GRPO\n{written}")
    config = config_of(f"hydra.searchpath=[file://{tmp_path}]", "hardware=g5_xlarge", "algo=mine")
    assert (config.trainer.tasks_per_step, config.algo.group_size, config.curriculum.retry) == (2, size, True)
