"""From settings to a Policy on its device."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from waa_rl.config.schema import TINY, Config, HardwareConfig, PolicyConfig
from waa_rl.errors import UserError
from waa_rl.policy.adapters import fingerprint, load_adapter, new_adapter
from waa_rl.policy.policy import Policy
from waa_rl.policy.tiny.cache import tiny_for_run
from waa_rl.tracking.checkpoint_files import find_adapter, find_model


def load_policy(config: Config, run: Path, checkpoint: Path | None = None) -> Policy:
    """The policy as it starts the run in `run`, or as one of that run's checkpoints holds it."""
    settings, hardware, full = config.policy, config.hardware, config.sft.full
    device = _device(hardware)
    transformers.logging.disable_progress_bar()
    adapter = (
        None if full else checkpoint or (find_adapter(settings.lora_checkpoint) if settings.lora_checkpoint else None)
    )
    if full and checkpoint:
        source = str(checkpoint)
    elif settings.model == TINY:
        source = str(tiny_for_run(run, adapter))
    else:
        source = find_model(settings.model)
    # Weights that train stay in float32, where small updates are not rounded away; autocast does the rest.
    dtype = torch.float32 if full else getattr(torch, hardware.dtype)
    try:
        processor = transformers.AutoProcessor.from_pretrained(source)
        model: Any = transformers.AutoModelForImageTextToText.from_pretrained(
            source, dtype=dtype, device_map=device, use_safetensors=True, **_quantisation(settings, dtype)
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(
            f"policy.model={settings.model} cannot be loaded: {str(error).splitlines()[0]}\n"
            "It must be an image-text model with safetensors weights, in a folder or reachable on the hub."
        ) from error
    _configure_processor(processor, settings)
    base = fingerprint(model)  # now, as an adapter may replace the embeddings
    torch.manual_seed(config.seed)
    if hardware.gradient_checkpointing:
        model.activation_checkpointing_enable()
    if adapter:
        model = load_adapter(model, adapter, settings, base)
    elif config.mode == "eval":
        model.requires_grad_(False)
    elif not full:
        model = new_adapter(model, settings)
    policy = Policy(model, processor, settings, hardware)
    policy.base_fingerprint = base
    return policy


def _quantisation(settings: PolicyConfig, dtype: torch.dtype) -> dict[str, Any]:
    """NF4 for the language model's layers. The vision tower, which must read small text, and the head stay exact."""
    if not settings.load_in_4bit:
        return {}
    exact = ("visual", "vision_model", "vision_tower", "connector", "multi_modal_projector")
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        llm_int8_skip_modules=["lm_head", *(f"model.{name}" for name in exact)],
    )
    return {"quantization_config": config}


def _device(hardware: HardwareConfig) -> str:
    if hardware.threads:
        torch.set_num_threads(hardware.threads)
    if hardware.gpus and not torch.cuda.is_available():
        raise UserError(
            f"hardware={hardware.name} needs a CUDA GPU, and torch finds none. Check the driver with nvidia-smi, "
            "or use hardware=cpu, or dry_run=true to see the plan."
        )
    return "cuda:0" if hardware.gpus else "cpu"


def _configure_processor(processor: Any, settings: PolicyConfig) -> None:
    images = getattr(processor, "image_processor", None)
    if images is None or not getattr(processor, "chat_template", None):
        raise UserError(
            f"policy.model={settings.model} lacks an image processor or a chat template. Use one with both."
        )
    options = dict(settings.image_processor)
    if unknown := [key for key in options if not hasattr(images, key)]:
        raise UserError(f"policy.image_processor.{unknown[0]}: {type(images).__name__} has no such option. Remove it.")
    if type(images).__name__.startswith("Qwen2VL"):
        unit = images.patch_size * images.merge_size
        if unit != settings.pixel_multiple:
            raise UserError(
                f"policy.pixel_multiple={settings.pixel_multiple}, but {settings.model} resizes to multiples of "
                f"{unit}, so its clicks would miss. Set policy.pixel_multiple={unit}, or choose its family's policy."
            )
        # The prompt builder has resized the image already; a second resize would shift pixel coordinates.
        options["size"] = {"shortest_edge": unit**2, "longest_edge": settings.max_pixels}
    processor.image_processor = type(images).from_dict(images.to_dict() | options)
