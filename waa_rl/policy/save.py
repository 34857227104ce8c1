"""Saving a whole model so that the engine's transformers 4.57 reads it too."""

from pathlib import Path
from typing import Any

from waa_rl.files import read_json, write_json


def save_model(model: Any, processor: Any, folder: Path) -> None:
    """For Qwen-VL, also under the older names: without them 4.57 crashes, or silently gives other logits."""
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    config, tokenizer = read_json(folder / "config.json"), read_json(folder / "tokenizer_config.json")
    if config["model_type"] not in ("qwen2_5_vl", "qwen3_vl"):
        return
    rope = dict(config["text_config"]["rope_parameters"])
    config["text_config"] |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
    config["vision_config"]["model_type"] = config["model_type"]
    if "extra_special_tokens" in tokenizer:
        tokenizer["additional_special_tokens"] = tokenizer.pop("extra_special_tokens")
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer_config.json", tokenizer)
