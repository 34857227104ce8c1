"""Which preset's prompt settings suit a served model, of which we know only the name."""

import re
from functools import cache
from typing import Any

from waa_rl.config.shipped import presets

_SIZE = re.compile(r"[-_: ]\d+(\.\d+)?[bm](?![a-z\d])")


def _family(model: str) -> str:
    """What stands before the size, so Qwen/Qwen3-VL-8B-Instruct and qwen3-vl:4b are both qwen3vl."""
    name = model.lower().rstrip("/")
    cached = re.search(r"models--[^/]+--([^/]+)/snapshots/", name)
    return re.sub(r"[^a-z\d]", "", _SIZE.split(cached[1] if cached else name.rpartition("/")[2])[0])


@cache
def real_presets() -> dict[str, dict[str, Any]]:
    """Those of a published model."""
    return {name: preset for name, preset in presets("policy").items() if "dimensions" in preset}


def preset_of_model(model: str) -> str | None:
    family = [name for name, preset in real_presets().items() if _family(preset["model"]) == _family(model)]
    return min(family, key=lambda name: real_presets()[name]["model"] != model, default=None)


def preset_of_dialect(dialect: str) -> str | None:
    """`calls` is no maker's own, so it says nothing of the model."""
    found = (name for name, preset in real_presets().items() if preset["dialect"] == dialect != "calls")
    return next(found, None)
