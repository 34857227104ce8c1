"""What a model's own files say of its size and its coordinates. It needs no torch and reads no weights."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from waa_rl.config.schema import Dimensions
from waa_rl.files import read_json
from waa_rl.tracking.model_files import shapes_in, weight_files

_DIALECTS = {
    "qwen2_vl": ("ui_tars_1000",),
    "qwen2_5_vl": ("qwen2_5_vl",),
    "qwen3_vl": ("qwen3_vl", "gui_owl_1_5"),
    "qwen3_5": ("qwen3_5", "qwen3_vl", "ui_venus_2"),
}
_NAMED_FAMILY = re.compile(r"qwen-?(\d(?:[._]\d)?)(?![\d.]*b)", re.IGNORECASE)
_NAMED_SIZE = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)([bm])(?![a-z\d])", re.IGNORECASE)


@dataclass(frozen=True)
class ModelFacts:
    kind: str
    dimensions: Dimensions | None
    """None if its config leaves some to its class."""
    pixel_multiple: int | None
    """None outside the Qwen-VL family, whose image processors alone keep a screenshot's size."""
    dialects: tuple[str, ...]
    """Those with the coordinates that its class was trained to write, the best first."""


def hub_folder(name: str, *, fetch: bool) -> Path | None:
    """Where the hub cache has that model's config. Only `fetch` contacts the hub."""
    import huggingface_hub as hub  # not above, where it would slow every command down

    if isinstance(path := hub.try_to_load_from_cache(name, "config.json"), str):
        return Path(path).parent
    if fetch:
        with suppress(Exception):  # loading the model says why, and a launcher's host may reach what this one cannot
            return Path(hub.hf_hub_download(name, "config.json")).parent
    return None


def facts_of(folder: Path) -> ModelFacts:
    config = read_json(folder / "config.json")
    kind = str(config.get("model_type")).removesuffix("_moe")
    multiple = None
    if kind in _DIALECTS:
        vision = config.get("vision_config") or {}
        multiple = vision.get("patch_size", 14 if kind.startswith("qwen2") else 16) * vision.get(
            "spatial_merge_size", 2
        )
    try:
        dimensions = _dimensions(config, folder)
    except (KeyError, TypeError):
        dimensions = None
    return ModelFacts(kind, dimensions, multiple, _DIALECTS.get(kind, ()))


def _dimensions(config: dict[str, Any], folder: Path) -> Dimensions:
    text = config | (config.get("text_config") or {})  # before transformers 4.52, Qwen's were at the top
    hidden, layers, heads = text["hidden_size"], text["num_hidden_layers"], text["num_attention_heads"]
    head = text.get("head_dim") or hidden // heads
    kv_width = (text.get("num_key_value_heads") or heads) * head
    experts = text.get("num_experts") or text.get("num_local_experts") or 0
    expert = text.get("moe_intermediate_size") or text["intermediate_size"]
    intermediate = expert * text["num_experts_per_tok"] if experts else text["intermediate_size"]
    if not (parameters := 0 if "quantization_config" in config else _counted(folder)):
        layer = hidden * (2 * heads * head + 2 * kv_width + 3 * (experts * expert or intermediate))
        tables = 1 if config.get("tie_word_embeddings", text.get("tie_word_embeddings")) else 2
        parameters = layers * layer + tables * text["vocab_size"] * hidden + _tower(config, hidden)
    return Dimensions(
        parameters=float(parameters),
        layers=layers,
        hidden=hidden,
        intermediate=intermediate,
        kv_width=kv_width,
        vocabulary=text["vocab_size"],
    )


def _counted(folder: Path) -> int:
    """0 unless all of its weights are here."""
    try:
        return sum(math.prod(shape) for path in weight_files(folder) for shape in shapes_in(path).values())
    except (OSError, ValueError):
        return 0


def _tower(config: dict[str, Any], output: int) -> int:
    """The matrices of the vision tower, and of the mergers that bring its patches to the width `output`."""
    vision = config.get("vision_config") or {}
    width = vision.get("embed_dim") or vision.get("hidden_size", 0)
    depth = vision.get("depth") or vision.get("num_hidden_layers", 12)
    matrices = 3 if config.get("model_type") == "qwen2_5_vl" else 2  # its MLP is gated
    block = width * (4 * width + matrices * vision.get("intermediate_size", 4 * width))
    mergers = 1 + len(vision.get("deepstack_visual_indexes") or ())
    return int(depth * block + mergers * 4 * width * (4 * width + output))


def name_contradicts(name: str, other: str) -> bool:
    """Whether two hub names state different sizes, or different generations of Qwen."""

    def stated(name: str) -> tuple[object, object]:
        model = name.rpartition("/")[2]
        size, family = _NAMED_SIZE.search(model.replace("_", "-")), _NAMED_FAMILY.search(model)
        return size and (float(size[1]), size[2].lower()), family and family[1].replace("_", ".")

    return any(ours and theirs and ours != theirs for ours, theirs in zip(stated(name), stated(other), strict=True))
