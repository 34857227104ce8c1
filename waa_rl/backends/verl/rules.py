"""What this backend cannot honour, and verl's batch rules, all checked before anything starts."""

import re
from dataclasses import fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from waa_rl.backends.verl.overrides import ACTOR, MODEL, ROLLOUT, Values
from waa_rl.config import memory
from waa_rl.config.schema import BackendConfig, Config, CurriculumConfig, HardwareConfig
from waa_rl.errors import UserError
from waa_rl.files import read_json
from waa_rl.limits import MAX_VERL_GROUPS
from waa_rl.tracking.checkpoint_files import find_model

MOST_RANK = 512
_COMMON = ("name", "trainer_cls", "daemon_cls")
_STANDALONE_ONLY = (
    ("trainer", "max_staleness"),
    ("algo", "max_importance"),
    ("policy", "load_in_4bit"),
    *(("curriculum", field.name) for field in fields(CurriculumConfig)),
)
_ONE_UPDATE = "Each step makes one update from all of its turns; set trainer.epochs or hardware.micro_batch_tokens"
_FIXED = {
    "data.train_batch_size": "Set trainer.tasks_per_step",
    "data.gen_batch_size": "Set trainer.tasks_per_step",
    "data.*_files": "Choose tasks with env.task_ids and env.eval_task_ids",
    "data.shuffle": "The order of tasks follows seed",
    "data.sampler.*": "The order of tasks follows seed",
    "data.max_prompt_length": "Set backend.max_prompt_tokens",
    "data.max_response_length": "Set policy.max_new_tokens",
    "data.apply_chat_template_kwargs.*": "Both backends write one prompt; the policy settings shape it",
    "algorithm.adv_estimator": "verl's estimators are wrong with one row for each turn. Set algo=gigpo or algo=grpo",
    "critic.*": "No critic is trained",
    f"{MODEL}.path": "Set policy.model",
    f"{MODEL}.lora_rank": "Set policy.lora_rank",
    f"{MODEL}.lora_alpha": "Set policy.lora_alpha",
    f"{MODEL}.lora_adapter_path": "Set policy.lora_checkpoint",
    f"{MODEL}.exclude_modules": "vLLM ignores an adapter on the vision tower",
    f"{ACTOR}.strategy": "Checkpoints need fsdp",
    f"{ACTOR}.fsdp_config.use_orig_params": "Checkpoints need FSDP's flat parameters",
    f"{ACTOR}.fsdp_config.fsdp_size": "Checkpoints need the weights sharded over all ranks",
    f"{ACTOR}.freeze_vision_tower": "The vision tower is always frozen",
    f"{ACTOR}.checkpoint.*": "A checkpoint holds the adapter and Adam's moments",
    f"{ACTOR}.ppo_mini_batch_size": _ONE_UPDATE,
    f"{ACTOR}.ppo_micro_batch_size": _ONE_UPDATE,
    f"{ACTOR}.use_dynamic_bsz": _ONE_UPDATE,
    f"{ACTOR}.loss_agg_mode": "The loss is a mean over the step's tokens, as on the standalone backend",
    f"{ACTOR}.ulysses_sequence_parallel_size": "A turn is too short to split; lower policy.max_pixels",
    f"{ROLLOUT}.n": "Set algo.group_size",
    f"{ROLLOUT}.name": "verl 0.6.1 loads adapters into vLLM only",
    f"{ROLLOUT}.mode": "Agent loops need async",
    f"{ROLLOUT}.*_length": "Set backend.max_prompt_tokens or policy.max_new_tokens",
    f"{ROLLOUT}.val_kwargs.n": "Set trainer.eval_episodes",
    f"{ROLLOUT}.agent.num_workers": "All episodes run in one process on this host, so that their leases hold",
    f"{ROLLOUT}.agent.agent_loop_config_path": "Set backend.daemon_cls",
    "trainer.concat_multi_turn": "Each turn has a prompt of its own; set policy.history",
    "trainer.total_training_steps": "Set trainer.steps",
    "trainer.total_epochs": "Set trainer.steps",
    "trainer.save_freq": "Set trainer.save_every",
    "trainer.test_freq": "Set trainer.eval_every",
    "trainer.val_*": "Set trainer.eval_episodes, or use mode=eval",
    "trainer.n_gpus_per_node": "Set backend.ranks",
    "trainer.nnodes": "Set backend.nodes",
    "trainer.critic_warmup": "No critic is trained",
    "trainer.balance_batch": "It also pads the turns to the number of ranks",
    "trainer.resume_*": "verl's resume loads pickles. Start again in the same hydra.run.dir",
    "trainer.default_*_dir": "Set hydra.run.dir",
    "trainer.max_actor_ckpt_to_keep": "Set trainer.keep_checkpoints",
    "huggingface_hub.*": "Upload a folder of checkpoints/ with `hf upload`",
    "ray_kwargs.ray_init.address": "Set backend.ray_address",
    "waa_rl.*": "Set hydra.run.dir",
}


def check_unused(config: Config) -> None:
    """On another backend, this one's settings would do nothing."""
    for name in (field.name for field in fields(BackendConfig) if field.name not in _COMMON):
        if (value := getattr(config.backend, name)) != getattr(BackendConfig(), name):
            raise UserError(f"backend.{name}={value}: only backend=verl has this setting. Add that, or leave it out.")


def too_new(model: str) -> bool:
    """Whether the engine's transformers lacks its class, as far as its folder or its name tells."""
    if (stated := Path(find_model(model), "config.json")).is_file():
        return str(read_json(stated).get("model_type")).startswith("qwen3_5")
    return bool(re.search(r"qwen-?3[._]5|ui-venus-2", model, re.IGNORECASE))


def check_settings(config: Config, profile: HardwareConfig | None) -> None:
    backend, hardware, policy = config.backend, config.hardware, config.policy
    standalone, usual = "or use backend=standalone", profile or hardware
    refusals = {
        f"mode={config.mode}: backend=verl only trains. Leave backend=verl out; adapters pass between the "
        "backends.": config.mode != "train",
        f"policy.model={policy.model}: VAGEN passes screenshots to the update only for the Qwen-VL family "
        f"(policy.pixel_multiple 28 or 32). Choose one of those policies, {standalone}.": policy.pixel_multiple == 1,
        f"policy.model={policy.model}: the engine's transformers 4.57 has no Qwen3.5 models. "
        f"Choose policy=gui_owl_1_5_4b, {standalone}.": too_new(policy.model),
        f"policy.image_processor={policy.image_processor}: the engine uses the model's own. "
        f"Leave it out, {standalone}.": bool(policy.image_processor),
        f"policy.lora_rank={policy.lora_rank}: vLLM takes at most {MOST_RANK}. Lower it.": policy.lora_rank > MOST_RANK,
        f"algo.kl_coef={config.algo.kl_coef} with policy.lora_checkpoint: verl would pull towards the base model, "
        f"not your adapter. Set algo.kl_coef=0, {standalone}.": bool(config.algo.kl_coef and policy.lora_checkpoint),
        f"hardware.feature_cache_mb={hardware.feature_cache_mb}: the engine keeps no such cache. "
        "Leave it out.": hardware.feature_cache_mb != usual.feature_cache_mb,
        # A run that began before its profile had this key has the default.
        f"hardware.prefix_cache_mb={hardware.prefix_cache_mb}: the engine keeps no such cache. "
        "Leave it out.": hardware.prefix_cache_mb not in (usual.prefix_cache_mb, HardwareConfig().prefix_cache_mb),
        "hardware.dtype=float32: vLLM runs adapters in half precision only. Set hardware.dtype=bfloat16.": bool(
            hardware.gpus
        )
        and hardware.dtype == "float32",
        f"backend.ranks={backend.ranks}, but hardware={hardware.name} has {hardware.gpus} GPU(s). Lower it.": 0
        < hardware.gpus
        < memory.ranks(config),
        f"backend.sharing={backend.sharing}: hardware={hardware.name} has no GPU to share. "
        "Leave it out.": not hardware.gpus and backend.sharing != "auto",
        f"backend.nodes={backend.nodes} needs a Ray cluster. Set backend.ray_address.": backend.nodes > 1
        and not backend.ray_address,
        f"backend.ray_address={backend.ray_address}: episodes would run on another host, where this host's leases "
        "do not hold. Start the run on a node of the cluster, with auto or HOST:PORT.": "://"
        in (backend.ray_address or ""),
    }
    for message, applies in refusals.items():
        if applies:
            raise UserError(message)
    for group, name in _STANDALONE_ONLY:
        settings = getattr(config, group)
        if (value := getattr(settings, name)) != (default := getattr(type(settings), name)):
            raise UserError(
                f"{group}.{name}={value}: backend=verl has no such feature. "
                f"Set it to {'null' if default is None else default}, {standalone}."
            )
    world, tasks, size = memory.ranks(config) * backend.nodes, config.trainer.tasks_per_step, config.algo.group_size
    if config.trainer.steps * tasks > MAX_VERL_GROUPS:
        raise UserError(f"trainer.steps x trainer.tasks_per_step is over {MAX_VERL_GROUPS:,}, verl's limit. Lower one.")
    if tasks * size % world:
        larger = next(n for n in range(size, size + world) if tasks * n % world == 0)
        raise UserError(
            f"trainer.tasks_per_step={tasks} x algo.group_size={size} episodes cannot be dealt evenly to {world} "
            f"ranks. Set algo.group_size={larger}, or change backend.ranks."
        )


def check_overrides(config: Config, ours: Values, raw: list[str]) -> None:
    """The user's raw overrides must parse, leave alone what our side relies on, and keep the batch rules."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    final = dict(ours)
    for text in raw:
        try:
            override = OverridesParser.create().parse_override(text)
            readable = not override.is_sweep_override() and len(text.splitlines()) == 1
        except HydraException:
            readable = False
        if not readable:
            raise UserError(f"backend.overrides holds {text!r}. Write each item as one key=value on one line.")
        for key, value in _leaves(override.key_or_group, None if override.is_delete() else override.value()):
            for pattern, fix in _FIXED.items():
                if fnmatchcase(key, pattern) or pattern.startswith(f"{key}."):
                    raise UserError(f"backend.overrides holds {text}, but {key} cannot be changed that way. {fix}.")
            final[key] = value
    world = memory.ranks(config) * config.backend.nodes
    for key, whole, what in (
        (
            f"{ACTOR}.ppo_micro_batch_size_per_gpu",
            config.trainer.tasks_per_step * config.algo.group_size // world,
            "a rank's episodes in a step",
        ),
        (f"{ROLLOUT}.tensor_model_parallel_size", memory.ranks(config), "the ranks on a host"),
    ):
        if not (isinstance(final[key], int) and final[key] > 0 and whole % final[key] == 0):
            raise UserError(f"backend.overrides holds {key}={final[key]}. It must divide {what}, {whole}.")


def _leaves(key: str, value: Any) -> list[tuple[str, Any]]:
    if not isinstance(value, dict):
        return [(key, value)]
    return [leaf for name, item in value.items() for leaf in _leaves(f"{key}.{name}", item)]
