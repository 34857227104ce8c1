"""What a run is about to do, in words."""

from pathlib import Path

from waa_rl.config import memory
from waa_rl.config.schema import EXPERT, VENDORS, Config
from waa_rl.envs import Env, TaskSet
from waa_rl.episode import Task
from waa_rl.errors import named

LOADS_MODEL = ("train", "eval", "sft", "collect", "act", "validate", "overnight")
_MOST_LISTED = 20
_SHARING = {
    "sleep": "vLLM parks its weights in host memory during each update",
    "resident": "vLLM stays on the GPU during updates, which spares host memory but leaves less for larger turns",
    "offload": "vLLM and the trainer take turns in host memory, which costs time at every step",
}


def _listed(tasks: list[Task]) -> str:
    names = [task.id for task in tasks]
    more = f", and {len(names) - _MOST_LISTED} more (see plan.txt)" if len(names) > _MOST_LISTED else ""
    return f"{len(names)}: {', '.join(names[:_MOST_LISTED])}{more}" if names else "none"


def describe(config: Config, tasks: TaskSet | None, folder: Path, evidence: str = "") -> str:
    trainer, policy, hardware = config.trainer, config.policy, config.hardware
    desktops = config.env.desktops()
    adapter = f", adapter {policy.lora_checkpoint}" if policy.lora_checkpoint else ""
    device = f"1 of {hardware.gpus} GPUs" if hardware.gpus > 1 else "1 GPU" if hardware.gpus else "CPU"
    if config.backend.name == "verl":
        device = f"{memory.ranks(config) * config.backend.nodes} rank(s) on {'GPUs' if hardware.gpus else 'the CPU'}"
    lines = {
        "mode": f"{config.mode}, {config.backend.name} backend, seed {config.seed}",
        "hardware": f"{hardware.name} ({device}, {hardware.dtype})",
        "policy": f"{policy.model}{adapter}, dialect {policy.dialect}",
        "prompt": f"{policy.prompt}, up to {policy.prompt_builder().most_screens} screenshot(s)",
        "desktops": "embedded" if config.env.instant else ", ".join(desktop.name for desktop in desktops),
        "tasks": _listed(tasks.train) if tasks else "to be fetched from the scorer",
        "held out": _listed(tasks.held_out) if tasks else "to be fetched from the scorer",
    }
    if not policy.local:
        served = f"{policy.model} at {policy.url}, dialect {policy.dialect}, at most {policy.max_pixels:,} pixels"
        if policy.kind in VENDORS:
            served = f"{policy.model}; screenshots and instructions go to {policy.url or VENDORS[policy.kind]}"
        lines |= {"mode": f"{config.mode}, seed {config.seed}", "policy": served if policy.remote else policy.kind}
        del lines["hardware"]
        if policy.kind != "endpoint":
            del lines["prompt"]
        if policy.token_budget or policy.kind in VENDORS:
            lines["budget"] = f"{policy.token_budget:,} tokens" if policy.token_budget else "none (policy.token_budget)"
    if config.mode == "collect":
        which = "training and held-out" if config.collect.held_out else "training"
        lines["collect"] = f"{config.collect.episodes} episodes of {which} tasks"
    if config.mode in ("train", "validate") and policy.local:
        per_step = trainer.tasks_per_step * config.algo.group_size
        lines["training"] = (
            f"{type(config.algo).__name__}, {trainer.steps} steps of {per_step} episodes "
            f"({trainer.tasks_per_step} x {config.algo.group_size}), up to {config.env.max_steps} turns each"
        )
        if trainer.max_staleness:
            lines["training"] += f"; episodes run up to {trainer.max_staleness} steps ahead"
    if config.mode == "sft":
        sft = config.sft
        parts = {
            f"turns from {', '.join(config.taught_files) or EXPERT}": sft.turns,
            "grounding questions": sft.questions,
        }
        lines["training"] = f"{trainer.steps} steps of " + " and ".join(f"{n} {what}" for what, n in parts.items() if n)
        if sft.epochs:
            lines["training"] += f", for {sft.epochs:g} epoch(s)"
    if config.uses_grounding:
        grounding = config.grounding
        trained = f"{grounding.episodes} training and " if config.mode == "sft" else ""
        source = grounding.screens or f"{trained}{grounding.eval_episodes} held-out episodes"
        lines["grounding"] = f"{grounding.questions} questions a screen, on the screens of {source}"
    if config.mode == "act":
        del lines["tasks"], lines["held out"]
        lines["act"] = config.act.instruction
    if evidence:
        lines["evidence"] = evidence
    if config.mode in LOADS_MODEL and policy.local:
        need = memory.estimate(config)
        lines["memory"] = f"estimated for {policy.dimensions.parameters / 1e6:,.1f}M parameters: {need}"
        if need.sharing:
            lines["sharing"] = f"{need.sharing}: {_SHARING[need.sharing]}"
    lines["directory"] = str(folder)
    return "\n".join(f"{name:<10} {text}" for name, text in lines.items())


def task_list(tasks: TaskSet) -> str:
    rows = [("train", task) for task in tasks.train] + [("held-out", task) for task in tasks.held_out]
    return "".join(f"{split:<10} {task.id}\n" for split, task in rows)


def cautions(config: Config, tasks: TaskSet) -> list[str]:
    notes = list(tasks.warnings)
    episodes = config.trainer.eval_episodes
    if config.mode in ("train", "sft", "overnight") and episodes and not tasks.held_out:
        notes.append("No task is held out, so nothing will be evaluated. Name some in env.eval_task_ids.")
    if config.launch.name == "sky" and config.hardware.gpus and not config.policy.local:
        notes.append(f"hardware={config.hardware.name} rents a GPU that this policy does not use. Set hardware=cpu.")
    at_once = config.trainer.tasks_per_step * config.algo.group_size * max(1, config.trainer.max_staleness)
    if config.mode == "train" and not config.env.instant and (vms := len(config.env.desktops())) > at_once:
        notes.append(f"Some of the {vms} VMs will stand idle. Raise trainer.tasks_per_step or trainer.max_staleness.")
    if config.mode == "sft" and config.sft.grounding and not config.policy.prompt_builder().screen_first:
        notes.append(
            f"policy.prompt={config.policy.prompt} with policy.dialect={config.policy.dialect} puts the task before "
            "the screenshot, so each grounding question pays for the whole image. See docs/reference/grounding.md."
        )
    evaluated = tasks.held_out or (tasks.train if config.mode == "eval" else [])
    if config.mode == "collect":
        if (episodes := config.collect.episodes) < len(tasks.train):
            notes.append(f"collect.episodes={episodes} reaches only {episodes} of {len(tasks.train)} tasks.")
    elif 0 < episodes < len(evaluated) and not config.grounding.evaluate:
        notes.append(f"trainer.eval_episodes={episodes} reaches only {episodes} of {len(evaluated)} tasks.")
    return notes + _too_long(config.env, tasks)


def _too_long(env: Env, tasks: TaskSet) -> list[str]:
    turns = {task.id: env.expert_turns(task) or 0 for task in tasks.train + tasks.held_out}
    if long := [f"{name} ({count})" for name, count in turns.items() if count > env.max_steps]:
        return [
            f"env.max_steps={env.max_steps} is fewer turns than the experts of these tasks need: {named(long)}. "
            f"A model may be unable to solve them. Set env.max_steps={max(turns.values())}, or leave them out."
        ]
    return []
