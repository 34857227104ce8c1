"""The settings outside `policy` that are `auto`: those that suit the env, the model's sight and a night."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from waa_rl.config.schema import EXPERT, Config
from waa_rl.envs.waa.settings import WaaSettings
from waa_rl.envs.waa.started import Started
from waa_rl.models.families import family_of_dialect
from waa_rl.models.source import ModelSource
from waa_rl.preflight.mode import Choice
from waa_rl.runs.workload import Workload

_CPU_INFO = Path("/proc/cpuinfo")


def choose(config: Config, auto: Collection[str]) -> dict[str, Choice]:
    """`config` has its effective policy already."""
    is_night = "overnight.hours" in auto or config.overnight.hours is not None
    suggested = _saving_episodes(config, auto, is_night) | _screen(config, is_night)
    if "hardware.dtype" in auto:
        suggested["hardware.dtype"] = _precision(config)
    if is_night:
        suggested |= _night(config)
    chosen = {key: choice for key, choice in suggested.items() if key in auto}
    return chosen | _started_vms(config) if "env.vms" in auto else chosen


def _started_vms(config: Config) -> dict[str, Choice]:
    """Addresses of the user's own come first, and `mode=serve` would listen on those of the VMs."""
    env = config.env
    assert isinstance(env, WaaSettings)
    has_addresses = (env.server_url, env.evaluate_url) != (WaaSettings.server_url, WaaSettings.evaluate_url)
    if has_addresses or config.mode == "serve" or not (started := Started.read()).vms:
        return {}
    reason = "mode=vms has started them"
    choices = {"env.vms": Choice([one.vm for one in started.vms], reason)}
    if started.ssh_options and not env.ssh_options:
        choices["env.ssh_options"] = Choice(started.ssh_options, reason)
    return choices


def are_started(stored_vms: object) -> bool:
    """Whether a stored run's `env.vms` has a VM that `mode=vms` has started."""
    if not (stored_vms and isinstance(stored_vms, list)):
        return False
    addresses = {(vm.get("server_url"), vm.get("ssh")) for vm in stored_vms}
    return any((one.vm.server_url, one.ssh) in addresses for one in Started.read().vms)


def learning_rate(workload: Workload, auto: Collection[str]) -> dict[str, Choice]:
    """RL takes the field's default. docs/reference/algorithms.md has the sources."""
    if "trainer.lr" not in auto or not workload.supervised:
        return {}
    if workload.trains == "all weights":
        return {"trainer.lr": Choice(1e-5, "the usual rate for teaching all weights")}
    return {"trainer.lr": Choice(1e-4, "the usual rate for teaching an adapter")}


def student_settings(config: Config) -> Mapping[str, Any]:
    """The `policy` settings that a night changes from teaching on."""
    has_real_labels = config.env.has_labels and not config.env.instant
    source = ModelSource(config.policy)
    own, usual = config.overnight.student, source.family.student
    # Discovered tasks lead through dialogs, which may not fit the usual student's screen.
    default = source.family.student_of_dialogs if config.discover.names else None
    dialect = own.get("dialect", default or usual.get("dialect"))
    is_suited = has_real_labels and usual and dialect in (usual.get("dialect"), source.family.student_of_dialogs)
    suited = {**usual, "dialect": dialect} if is_suited else {}
    if suited and source.trained_prompt.get("dialect") == suited.get("dialect"):  # It has been a student before.
        suited = {key: value for key, value in suited.items() if key not in source.trained_prompt}
    return {**suited, **own}


def _saving_episodes(config: Config, auto: Collection[str], is_night: bool) -> dict[str, Choice]:
    """These needed the fewest episodes (docs/results.md)."""
    if not (config.env.scarce or (is_night and not config.env.instant)):
        return {}
    reason = "this env's episodes are slow"
    focus = "curriculum.focus" in auto or config.curriculum.focus
    values = {"algo.group_size": 4, "curriculum.focus": True, "curriculum.retry": focus}
    return {key: Choice(value, reason) for key, value in values.items()}


def _precision(config: Config) -> Choice:
    """A CPU without instructions for bfloat16 is several times slower in it than in float32."""
    if config.hardware.gpus:
        return Choice("bfloat16", "a GPU is fastest in it")
    if config.launch.name == "local" and {"avx512_bf16", "amx_bf16"} & set(_CPU_INFO.read_text().split()):
        return Choice("bfloat16", "this CPU has instructions for it")
    return Choice("float32", "the CPU is not known to have instructions for bfloat16")


def _screen(config: Config, is_night: bool) -> dict[str, Choice]:
    student = student_settings(config) if is_night else {}
    family = family_of_dialect(str(student.get("dialect", config.policy.dialect)))
    if family.screen is None:
        return {}
    reason = f"the size that policy.dialect={family.name} can read"
    return {"env.width": Choice(family.screen[0], reason), "env.height": Choice(family.screen[1], reason)}


def _night(config: Config) -> dict[str, Choice]:
    if config.env.instant:
        values = {"overnight.hours": 0.2, "trainer.steps": 280, "trainer.eval_episodes": 300}
        values["overnight.eval_taught"] = True
        return {key: Choice(value, "a night on an env that never waits") for key, value in values.items()}
    values = {"overnight.hours": 8.0, "trainer.steps": 2000, "trainer.eval_episodes": 154}
    if config.overnight.teacher == EXPERT:  # Its episodes cost neither money nor a person's time.
        values["collect.episodes"] = 400
    return {key: Choice(value, "a night, whose hours may end a stage sooner") for key, value in values.items()}
