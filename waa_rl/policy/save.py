"""Saving a whole model so that the engine's transformers 4.57 reads it too."""

from pathlib import Path
from typing import Any

import transformers

from waa_rl.files import read_json, write_json
from waa_rl.policy.tiny.model import reply_template

REMOVED_PROCESSOR = "Qwen2_5_VLImageProcessor"
"""In folders from early 2025. It was Qwen2VLImageProcessor under another name."""

_QWEN_TYPES = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl")


def save_model(model: Any, processor: Any, folder: Path) -> None:
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    if reply := reply_template(processor):
        write_json(path := folder / "tokenizer_config.json", read_json(path) | {"response_template": reply})
    for path, content in unportable_files(folder).items():
        write_json(path, content)


def unportable_files(folder: Path) -> dict[Path, dict[str, Any]]:
    """For Qwen-VL, the files on which 4.57 crashes or silently gives other logits, each as it should be."""
    config, mended = read_json(folder / "config.json"), {}
    if config.get("model_type") not in _QWEN_TYPES:
        return {}
    text = config.get("text_config") or {}
    if "rope_parameters" in text and not text.get("rope_scaling"):
        rope = dict(text["rope_parameters"])
        text |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
        config["vision_config"]["model_type"] = config["model_type"]
        mended[folder / "config.json"] = config
    if (path := folder / "tokenizer_config.json").is_file():
        tokenizer = read_json(path)
        if isinstance(tokenizer.get("extra_special_tokens"), list):
            tokenizer["additional_special_tokens"] = tokenizer.pop("extra_special_tokens")
            mended[path] = tokenizer
    if (path := folder / "preprocessor_config.json").is_file():
        images = read_json(path)
        if images.get("image_processor_type", "").startswith(REMOVED_PROCESSOR):
            mended[path] = images | {"image_processor_type": "Qwen2VLImageProcessor"}
    return mended
