"""Giving a base model its adapter: a new LoRA, or an existing one that is checked to belong to it."""

import hashlib
import logging
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors import SafetensorError, safe_open

from waa_rl.config.schema import PolicyConfig
from waa_rl.errors import UserError
from waa_rl.tracking.checkpoint_files import MANIFEST, read_manifest

log = logging.getLogger(__name__)


def fingerprint(model: Any) -> str:
    """Tells apart base models of one shape. Rounded to bfloat16, so that the dtype of loading does not matter."""
    rows = model.get_input_embeddings().weight.detach()
    sample = rows[:: max(1, len(rows) // 256)].to("cpu", torch.bfloat16).contiguous()
    return hashlib.sha256(sample.view(torch.uint8).numpy().tobytes()).hexdigest()[:16]


def has_other_base(manifest: dict[str, Any] | None, named: str | None, base: str, model: str) -> bool:
    """Of an adapter with our `manifest`, or with only a `named` base. `base` is the fingerprint of `model`."""
    if manifest:
        return bool(manifest["base"] != base)
    # A folder may have been moved or copied, so only two hub names can disagree.
    return named != model and all(n.count("/") == 1 and not Path(n).exists() for n in (named or "", model))


def warn_of_other_prompt(manifest: dict[str, Any] | None, settings: PolicyConfig) -> None:
    now = asdict(settings.prompt_builder())
    for key, value in manifest["prompt"].items() if manifest else ():
        if now.get(key, value) != value:
            log.warning("The adapter was trained with policy.%s=%s; this run uses %s.", key, value, now[key])


def new_adapter(model: Any, settings: PolicyConfig) -> Any:
    """LoRA on every projection of the language model. The vision tower stays frozen."""
    decoder = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    linear = {name: module for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)}
    targets = [name for name, module in linear.items() if module in decoder]
    config = LoraConfig(
        r=settings.lora_rank, lora_alpha=settings.lora_alpha, target_modules=targets, task_type="CAUSAL_LM"
    )
    return get_peft_model(model, config)


def load_adapter(model: Any, folder: Path, settings: PolicyConfig, base: str) -> Any:
    """`base` is the fingerprint of `model`."""

    def mismatch(reason: str, override: str = "") -> UserError:
        return UserError(
            f"The adapter in {folder} does not fit policy.model={settings.model}: {reason}. "
            f"Choose the policy that it was trained on ({named or 'it names none'}){override}."
        )

    try:
        config = PeftConfig.from_pretrained(str(folder))
        with safe_open(folder / "adapter_model.safetensors", "pt") as file:
            stored = len(file.keys())
        ours = read_manifest(folder) if (folder / MANIFEST).exists() else None
    except (ValueError, KeyError, TypeError, SafetensorError) as error:
        raise UserError(f"The adapter in {folder} is damaged ({error}). Use an earlier checkpoint.") from error
    named = config.base_model_name_or_path
    if config.is_prompt_learning:
        raise UserError(f"{folder} holds virtual tokens, which cannot be used here. Use an adapter of weights.")
    other_base = has_other_base(ours, named, base, settings.model)
    try:
        with warnings.catch_warnings():
            # peft only warns when the file lacks weights for a layer, and leaves that layer untrained.
            warnings.filterwarnings("error", ".*missing adapter keys")
            adapted = PeftModel.from_pretrained(model, str(folder), is_trainable=True)
    except (RuntimeError, ValueError, UserWarning) as error:
        lines = [line.strip() for line in str(error).splitlines()]
        raise mismatch(next((line for line in lines if "size mismatch" in line), lines[0])[:300].rstrip(".")) from error
    if stored > max(len(get_peft_model_state_dict(adapted, save_embedding_layers=s)) for s in (False, "auto")):
        raise mismatch("it has weights for layers that the model lacks")
    if other_base and not settings.allow_other_base:
        raise mismatch("it was trained on other weights", ", or set policy.allow_other_base=true")
    adapted.peft_config["default"].base_model_name_or_path = model.name_or_path
    warn_of_other_prompt(ours, settings)
    return adapted
