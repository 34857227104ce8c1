"""Checkpoints as the standalone backend writes them: a plain adapter and safetensors. verl's own are pickles."""

import math
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from waa_rl.backends.verl.engine.adapters import Base
from waa_rl.backends.verl.engine.job import Job
from waa_rl.errors import UserError
from waa_rl.tracking.checkpoint_files import new_checkpoint, read_manifest
from waa_rl.tracking.state import State

_TENSORS = "training_state.safetensors"


def save_checkpoint(job: Job, state: State, workers: Any, base: Base, lora: dict[str, Any]) -> None:
    ranks, weights, moments = workers.state_shards(), {}, {}
    for name, (shape, parts) in ranks[0].items():
        for kind, tensor in parts.items():
            if tensor.dim():
                tensor = torch.cat([rank[name][1][kind] for rank in ranks])[: math.prod(shape)].reshape(shape)
            if kind == "weight":
                weights[name] = tensor
            else:
                moments[f"{kind}/{name}"] = tensor
    manifest = {"state": asdict(state), "base": base.fingerprint, "prompt": asdict(job.config.policy.prompt_builder())}
    with new_checkpoint(job.layout.run, state.step, manifest, job.config.trainer.keep_checkpoints) as folder:
        try:
            base.save_adapter(folder, weights, lora)
        except ValueError as error:
            raise UserError(
                f"The adapter of step {state.step} would not load again ({error}), so it was not kept. "
                "Earlier checkpoints are whole. Check trainer.lr and backend.overrides."
            ) from error
        save_file(moments, folder / _TENSORS)


def load_checkpoint(folder: Path, workers: Any) -> State:
    """The workers have loaded its adapter already."""
    moments: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for key, tensor in load_file(folder / _TENSORS).items():
        kind, _, name = key.partition("/")
        moments[name][kind] = tensor
    workers.load_moments(dict(moments))
    return State(**read_manifest(folder)["state"])
