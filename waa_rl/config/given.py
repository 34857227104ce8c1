"""Telling the settings that the user gave from the defaults, once Hydra has mixed them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import OmegaConf

_SHORTHANDS = ("experiments/", "technique/")
"""Groups whose files, even ours, stand for settings on the command line."""


def given_keys(overrides: Sequence[str]) -> list[str]:
    """The keys (`trainer.lr`) and groups (`env`) on the command line, in experiments and in the user's own files."""
    loader: Any = GlobalHydra.instance().config_loader()
    given: set[str] = set()
    for override in OverridesParser.create(loader).parse_overrides(list(overrides)):
        given.update(_keys(override.key_or_group.split("."), override.value()))
    for default in loader.compute_defaults_list("config", list(overrides), RunMode.RUN).defaults:
        file = loader.repository.load_config(default.config_path)
        if default.config_path.startswith(_SHORTHANDS) or file.provider not in ("main", "hydra", "schema"):
            place = [part for part in default.package.split(".") if part]
            given.update(_keys(place, OmegaConf.to_container(file.config)))
            given.update(entry.group.strip("/") for entry in file.defaults_list or () if hasattr(entry, "group"))
    return sorted(given)


def _keys(place: list[str], value: Any) -> Iterator[str]:
    """No deeper than a group's own keys: part of a list or a mapping stands for all of it."""
    if isinstance(value, Mapping) and len(place) < 2:
        for name, inner in value.items():
            yield from _keys([*place, name], inner)
    else:
        yield ".".join(place[:2])
