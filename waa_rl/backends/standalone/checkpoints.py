"""What a checkpoint holds: a plain peft adapter (or a whole model) and the state to resume, with no pickle."""

from dataclasses import asdict
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from waa_rl.policy.policy import Policy
from waa_rl.policy.save import save_model
from waa_rl.tracking.checkpoint_files import new_checkpoint, read_manifest
from waa_rl.tracking.state import State

_TENSORS = "training_state.safetensors"
_REFERENCE = "reference"


def save_checkpoint(
    run: Path,
    state: State,
    policy: Policy,
    optimizer: torch.optim.Optimizer,
    reference: dict[str, torch.Tensor],
    keep: int,
) -> None:
    tensors = {f"{_REFERENCE}/{name}": weight for name, weight in reference.items()}
    for name, weight in policy.trainable().items():
        tensors |= {f"{kind}/{name}": value for kind, value in optimizer.state.get(weight, {}).items()}
    manifest = {"state": asdict(state), "base": policy.base_fingerprint, "prompt": asdict(policy.builder)}
    with new_checkpoint(run, state.step, manifest, keep) as folder:
        if policy.model is policy.base:
            save_model(policy.model, policy.processor, folder)
        else:  # left to decide for itself, peft asks the hub about the base model
            policy.model.save_pretrained(folder, save_embedding_layers=False)
        save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, folder / _TENSORS)


def load_checkpoint(
    folder: Path, policy: Policy, optimizer: torch.optim.Optimizer
) -> tuple[State, dict[str, torch.Tensor]]:
    """Fills `optimizer`; returns the state and the starting policy's weights. `policy` has the rest already."""
    numbers = {name: number for number, name in enumerate(policy.trainable())}
    moments: dict[int, dict[str, torch.Tensor]] = {}
    reference = {}
    for key, tensor in load_file(folder / _TENSORS).items():
        kind, _, name = key.partition("/")
        if kind == _REFERENCE:
            reference[name] = tensor.to(policy.base.device)
        else:
            moments.setdefault(numbers[name], {})[kind] = tensor.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    return State(**read_manifest(folder)["state"]), reference
