"""Hydra's reader of config files, for files as people save them."""

import re
from copy import deepcopy
from dataclasses import MISSING, fields
from functools import lru_cache
from pathlib import Path

from hydra._internal.core_plugins import file_config_source
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, ListConfig, OmegaConf

from waa_rl.config.schema import Config
from waa_rl.errors import UserError
from waa_rl.yaml_files import checked_text

_GLOBAL = "_global_"
_ALWAYS_GLOBAL = "experiments", "technique"  # no settings lie under these names
_SECTIONS = {field.name for field in fields(Config) if field.default is MISSING}


@lru_cache(64)  # Hydra reads each file several times, and again for each job of a sweep
def _parsed(text: str) -> DictConfig | ListConfig:
    return OmegaConf.create(text)


def _package(text: str) -> str | None:
    """Hydra itself misses this line after a `---` or another comment."""
    for line in map(str.strip, text.splitlines()):
        if named := re.match(r"#\s*@package\s+(\S+)", line):
            return named[1]
        if line and not line.startswith(("#", "---")):
            break
    return None


class FileConfigSource(file_config_source.FileConfigSource):
    """Hydra's own takes only UTF-8, and has no limits.

    It bears the same name, as Hydra refuses any other when a submitit job registers the plugins again.
    """

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        if not path.exists():
            return super().load_config(config_path)
        config = deepcopy(_parsed(text := checked_text(path)))
        is_global = config_path.split("/")[0] in _ALWAYS_GLOBAL
        if is_global and not text.strip():
            raise UserError(f"{path} is empty. Write its settings into it, and save it.")
        package = _package(text) or (_GLOBAL if is_global else None)
        if package == _GLOBAL and isinstance(config, DictConfig):
            for name, value in config.items_ex(resolve=False):
                if name in _SECTIONS and value is None:  # its keys are all commented out
                    del config[name]
        return ConfigResult(self.provider, f"{self.scheme()}://{self.path}", config, {"package": package})
