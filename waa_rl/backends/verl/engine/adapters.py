"""Adapters on their way into and out of verl: one plain form, checked against the model each time."""

import json
import re
import shutil
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from transformers.utils import cached_file

from waa_rl.backends.verl.lora import lora_settings, unusable
from waa_rl.config.schema import PolicyConfig
from waa_rl.errors import UserError
from waa_rl.files import read_json, write_json
from waa_rl.policy.adapters import fingerprint, has_other_base, warn_of_other_prompt
from waa_rl.tracking.checkpoint_files import MANIFEST, read_manifest

WEIGHTS = "adapter_model.safetensors"
_KEY = re.compile(r"base_model\.model\.(model\.language_model\.layers\..+)\.lora_[AB]\.weight")
_BEFORE_4_52 = "base_model.model.model.layers."  # where transformers kept the language model then


class Base:
    """The model at `path`, a folder or a hub name, without loading its weights."""

    def __init__(self, path: str, policy: PolicyConfig) -> None:
        self.path = path
        self._policy = policy

    def check(self) -> None:
        try:
            images = transformers.AutoProcessor.from_pretrained(self.path).image_processor
            assert self.fingerprint
        except (OSError, ValueError, AttributeError, SafetensorError) as error:
            raise UserError(
                f"policy.model={self._policy.model} cannot be loaded by the engine: {str(error).splitlines()[0]}\n"
                "It must be a Qwen-VL model with safetensors weights that transformers 4.57 reads."
            ) from error
        if "Qwen2VLImageProcessor" not in type(images).__name__:
            raise UserError(
                f"policy.model={self._policy.model}: VAGEN passes screenshots to the update only for the Qwen-VL "
                "family. Choose such a model, or use backend=standalone."
            )
        if (unit := images.patch_size * images.merge_size) != self._policy.pixel_multiple:
            raise UserError(
                f"policy.pixel_multiple={self._policy.pixel_multiple}, but {self._policy.model} works in multiples "
                f"of {unit}. Set policy.pixel_multiple={unit}, or choose its family's policy."
            )

    @cached_property
    def fingerprint(self) -> str:
        def embedding(names: Any) -> str:
            return next((str(name) for name in names if name.endswith("embed_tokens.weight")), "")

        index = cached_file(self.path, "model.safetensors.index.json", _raise_exceptions_for_missing_entries=False)
        files = json.loads(Path(index).read_text())["weight_map"] if index else {}
        with safe_open(cached_file(self.path, files.get(embedding(files), "model.safetensors")), "pt") as file:
            table = SimpleNamespace(weight=file.get_tensor(embedding(file.keys())))
        return fingerprint(SimpleNamespace(get_input_embeddings=lambda: table))

    def save_adapter(self, folder: Path, weights: dict[str, torch.Tensor], settings: dict[str, Any]) -> None:
        """Write it, and read it back as peft would. Raises ValueError if it does not fit this model."""
        targets = sorted({match[1] for name in weights if (match := _KEY.fullmatch(name))})
        config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": self.path}
        write_json(folder / "adapter_config.json", config | settings | {"target_modules": targets})
        save_file({name: weight.contiguous() for name, weight in weights.items()}, folder / WEIGHTS, {"format": "pt"})
        with init_empty_weights():
            model = transformers.AutoModelForImageTextToText.from_config(
                transformers.AutoConfig.from_pretrained(self.path)
            )
            model = get_peft_model(model, LoraConfig.from_pretrained(str(folder)))
        wanted, found = get_peft_model_state_dict(model, save_embedding_layers=False), load_file(folder / WEIGHTS)
        for name in sorted(wanted.keys() | weights.keys()):
            shapes = [tuple(side[name].shape) if name in side else "absent" for side in (found, wanted)]
            if shapes[0] != shapes[1]:
                raise ValueError(f"{name} is {shapes[0]} in the adapter and {shapes[1]} in the model")
            if not (found[name].isfinite().all() and torch.equal(found[name], weights[name])):
                raise ValueError(f"{name} is not finite, or was not read back as written")

    def normalise(self, source: Path, target: Path) -> dict[str, Any]:
        """Copy an adapter into the form that verl can load, pass to vLLM and export. Returns its rank and scale."""
        settings = lora_settings(source)
        try:
            stored = load_file(source / WEIGHTS)
            manifest = read_manifest(source) if (source / MANIFEST).exists() else None
        except (ValueError, SafetensorError) as error:
            raise UserError(f"The adapter in {source} is damaged ({error}). Use an earlier checkpoint.") from error
        renamed = "base_model.model.model.language_model.layers."
        weights = {name.replace(_BEFORE_4_52, renamed): weight.float() for name, weight in stored.items()}
        if others := [name for name in weights if not _KEY.fullmatch(name)]:
            raise unusable(source, f"vLLM would ignore {others[0]}, which is outside the language model's layers")
        shutil.rmtree(target, ignore_errors=True)
        target.mkdir()
        try:
            self.save_adapter(target, weights, settings)
            self._check_origin(source, manifest)
        except ValueError as error:
            raise UserError(
                f"The adapter in {source} does not fit policy.model={self._policy.model}: {error}. "
                "Choose the policy that it was trained on."
            ) from error
        return settings

    def _check_origin(self, source: Path, manifest: dict[str, Any] | None) -> None:
        warn_of_other_prompt(manifest, self._policy)
        named = read_json(source / "adapter_config.json").get("base_model_name_or_path")
        other = has_other_base(manifest, named, self.fingerprint, self.path)
        if other and not self._policy.allow_other_base:
            raise ValueError("it was trained on other weights (policy.allow_other_base=true accepts that)")
