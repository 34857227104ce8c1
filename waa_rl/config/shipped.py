"""The options that come with the package, as `conf/` has them."""

from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent
"""Holds `conf/` and `experiments/`: inside the package in a wheel, beside it in a checkout."""


def presets(group: str) -> dict[str, dict[str, Any]]:
    """What each option of a group sets in that group."""
    files = {path.stem: yaml.safe_load(path.read_text()) for path in sorted((ROOT / "conf" / group).glob("*.yaml"))}
    return {name: values.get(group, values) for name, values in files.items()}
