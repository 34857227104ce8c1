"""From settings to a Policy on its device."""

from pathlib import Path
from typing import Any

import torch
import transformers
from jinja2 import TemplateSyntaxError
from safetensors import SafetensorError

from waa_rl.config.schema import TINY, Config, HardwareConfig, PolicyConfig
from waa_rl.errors import UserError
from waa_rl.policy.adapters import fingerprint, load_adapter, new_adapter
from waa_rl.policy.base_model import check_source, check_weights
from waa_rl.policy.device import choose_device
from waa_rl.policy.fast.runner import FastRunner
from waa_rl.policy.policy import Policy
from waa_rl.policy.save import REMOVED_PROCESSOR
from waa_rl.policy.tiny.cache import cache_folder, tiny_for, tiny_for_run
from waa_rl.tracking.checkpoint_files import POINTER, find_adapter, find_model, find_pointer


def load_policy(config: Config, run: Path, checkpoint: Path | None = None) -> Policy:
    """The policy as it starts the run in `run`, or as one of that run's checkpoints holds it."""
    settings, hardware, full = config.policy, config.hardware, config.sft.full
    adapter = (
        None if full else checkpoint or (find_adapter(settings.lora_checkpoint) if settings.lora_checkpoint else None)
    )
    source = str(checkpoint) if full and checkpoint else _source(settings, run, adapter)
    # Weights that train stay in float32, where small updates are not rounded away; autocast does the rest.
    dtype = torch.float32 if full else getattr(torch, hardware.dtype)
    model, processor = _base(source, settings, hardware, dtype, begun=checkpoint is not None)
    if full and getattr(model, "is_quantized", False):
        raise UserError(
            f"policy.model={settings.model} is quantised, so sft.full=true cannot train it. Name its 16-bit original."
        )
    base = fingerprint(model)  # now, as an adapter may replace the embeddings
    torch.manual_seed(config.seed)
    if hardware.gradient_checkpointing:
        model.activation_checkpointing_enable()
    if adapter:
        learns = config.mode in ("train", "sft", "validate")
        model = load_adapter(model, processor.tokenizer, adapter, settings, base, learns=learns)
    elif config.mode in ("eval", "collect", "act"):
        model.requires_grad_(False)
    elif not full:
        model = new_adapter(model, settings)
    policy = Policy(model, processor, settings, hardware)
    policy.base_fingerprint = base
    _load_pointer(policy, checkpoint)
    # RL seldom sees a screen again in a later run, and the tiny model's tower is faster than the disk.
    recurring = config.mode == "sft" or config.grounding.evaluate or config.curriculum.rehearsal
    if recurring and settings.model != TINY and config.sft.feature_disk_mb and isinstance(policy.runner, FastRunner):
        limit = config.sft.feature_disk_mb * 2**20
        policy.runner.vision.keep_on_disk(cache_folder() / "features", limit, hardware.dtype)
    return policy


def load_frozen(settings: PolicyConfig, hardware: HardwareConfig) -> Policy:
    """Outside any run."""
    _load_pointer(policy := Policy(*frozen_model(settings, hardware), settings, hardware), None)
    return policy


def _load_pointer(policy: Policy, checkpoint: Path | None) -> None:
    settings = policy.settings
    if not settings.points:
        return
    if path := checkpoint / POINTER if checkpoint else find_pointer(settings.model, settings.lora_checkpoint):
        policy.pointer = policy.new_pointer().requires_grad_(False)
        policy.pointer.load(path)


def frozen_model(settings: PolicyConfig, hardware: HardwareConfig, *, dequantised: bool = False) -> tuple[Any, Any]:
    """The model with its adapter, and its processor. `dequantised` keeps the values that 4-bit training saw."""
    adapter = find_adapter(settings.lora_checkpoint) if settings.lora_checkpoint else None
    dtype = getattr(torch, hardware.dtype)
    model, processor = _base(_source(settings, None, adapter), settings, hardware, dtype, begun=False)
    if dequantised and getattr(model, "is_quantized", False):
        model = model.dequantize()
    if adapter:
        model = load_adapter(model, processor.tokenizer, adapter, settings, fingerprint(model), learns=False)
    return model.requires_grad_(False), processor


def _source(settings: PolicyConfig, run: Path | None, adapter: Path | None) -> str:
    if settings.model != TINY:
        return find_model(settings.model)
    return str(tiny_for_run(run, adapter) if run else tiny_for(adapter))


def _base(
    source: str, settings: PolicyConfig, hardware: HardwareConfig, dtype: torch.dtype, *, begun: bool
) -> tuple[Any, Any]:
    """The model and its processor. A run that has `begun` keeps the model that it began with, so less is checked."""
    device = choose_device(hardware)
    transformers.logging.disable_progress_bar()
    named = f"policy.model={settings.model}" + (f" in {source}" if settings.model == TINY else "")
    try:
        if not begun:
            check_source(source, settings)
        processor = _processor(source)
        model, found = transformers.AutoModelForImageTextToText.from_pretrained(
            source,
            dtype=dtype,
            device_map=device,
            use_safetensors=True,
            ignore_mismatched_sizes=True,  # for `check_weights` to name them
            output_loading_info=True,
            **_quantisation(settings, dtype),
        )
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise UserError(
            f"{named} cannot be loaded: {str(error).strip().splitlines()[0][:400]}\n"
            "It must be an image-text model with safetensors weights, in a folder or reachable on the hub."
        ) from error
    unexpected = () if begun else found["unexpected_keys"]
    check_weights(settings.model, model, found["missing_keys"], unexpected, found["mismatched_keys"])
    _check_quantised(model, settings)
    for layer in model.modules():
        # On such a CPU, bitsandbytes would repack the weights at the first sample, for a kernel with no backward pass.
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False
    _check_processor(processor, named)
    _configure_processor(processor, settings)
    return model, processor


def _processor(source: str) -> Any:
    stored, _ = transformers.ImageProcessingMixin.get_image_processor_dict(source)
    if not stored.get("image_processor_type", "").startswith(REMOVED_PROCESSOR):
        return transformers.AutoProcessor.from_pretrained(source)
    images = transformers.Qwen2VLImageProcessor.from_dict(stored)
    return transformers.AutoProcessor.from_pretrained(source, image_processor=images)


def _check_quantised(model: Any, settings: PolicyConfig) -> None:
    """Of a model that was saved in 4 bits, as Unsloth's are."""
    setting = f"policy.model={settings.model}"
    for name, layer in model.named_modules():
        if type(layer).__name__ == "Linear4bit" and not hasattr(layer.weight, "quant_state"):
            raise UserError(
                f"{setting} holds {name} unquantised, but its llm_int8_skip_modules, which may date from before "
                "transformers 4.52, do not list it. Name its 16-bit original, with policy.load_in_4bit=true."
            )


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


def _check_processor(processor: Any, named: str) -> None:
    """transformers loads one whose files are missing or cut short, which would fail only at the first prompt."""
    if getattr(processor, "image_processor", None) is None or not getattr(processor, "chat_template", None):
        raise UserError(f"{named} lacks an image processor or a chat template. Use one with both.")
    if not processor.tokenizer.tokenize("Click"):
        raise UserError(f"{named} has a tokenizer with no words. Copy its tokenizer.json again.")
    question = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Click"}]}
    try:
        processor.apply_chat_template([question], tokenize=False)
    except TemplateSyntaxError as error:
        raise UserError(f"{named} has a damaged chat template ({error.message}). Copy that file again.") from error


def _configure_processor(processor: Any, settings: PolicyConfig) -> None:
    images = processor.image_processor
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
