"""Hydra's reader of config files, for files as people save them."""

from pathlib import Path

from hydra._internal.core_plugins import file_config_source
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from waa_rl.yaml_files import checked_text


class FileConfigSource(file_config_source.FileConfigSource):
    """Hydra's own takes only UTF-8, misses the `@package` line after a byte-order mark, and has no limits.

    It bears the same name, as Hydra refuses any other when a submitit job registers the plugins again.
    """

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        if not path.exists():
            return super().load_config(config_path)
        text, origin = checked_text(path), f"{self.scheme()}://{self.path}"
        return ConfigResult(self.provider, origin, OmegaConf.create(text), self._get_header_dict(text))
