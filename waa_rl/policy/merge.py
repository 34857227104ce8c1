"""Folding an adapter into its base model's weights."""

import math
from dataclasses import replace
from typing import Any

import torch
from peft.tuners.lora import Linear

from waa_rl.config.schema import Config
from waa_rl.policy.load import frozen_model


def merged(config: Config, dtype: Any) -> tuple[Any, Any, float]:
    """The model, its processor, and by what share of its size rounding to `dtype` has changed the adapter's update."""
    # Only 4-bit weights are made on the GPU, as the training made them.
    hardware = replace(config.hardware, dtype=dtype, gradient_checkpointing=False)
    hardware = hardware if config.policy.load_in_4bit else replace(hardware, gpus=0)
    model, processor = frozen_model(config.policy, hardware, dequantised=True)
    if not config.policy.lora_checkpoint:
        return model, processor, 0.0
    lost = _lost_by_rounding(model)
    return model.merge_and_unload(safe_merge=True), processor, lost


@torch.no_grad()
def _lost_by_rounding(model: Any) -> float:
    error = size = 0.0
    for layer in model.modules():
        if isinstance(layer, Linear):
            weight, update = layer.get_base_layer().weight, layer.get_delta_weight("default").float()
            exact = weight.float() + update
            error += float((exact.to(weight.dtype).float() - exact).square().sum())
            size += float(update.square().sum())
    return math.sqrt(error / size) if size else 0.0
