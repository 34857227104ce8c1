"""Teaches the tiny model to see the embedded desktop, and to follow instructions on it only so-so.

RL needs some successes to begin, and has nothing to show if there are no failures. Imitation moves from
chance to perfect within a few dozen steps, at another moment for each skill, so no step count is safe.
Instead each skill is left out of the lessons while the model gets it right often enough.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from waa_rl.actions import Click
from waa_rl.config.schema import HardwareConfig, PolicyConfig
from waa_rl.envs.sim import layout
from waa_rl.envs.sim.env import Screen
from waa_rl.envs.sim.families import DEFAULT_FAMILIES, FIRST_TRAINING_LAYOUT, problem
from waa_rl.policy.batched import BatchedRunner
from waa_rl.policy.policy import Policy
from waa_rl.policy.runner import Query
from waa_rl.policy.tiny.model import new_model, new_processor
from waa_rl.policy.tiny.muon import Muon

SETTINGS = PolicyConfig(max_pixels=layout.SIDE**2, pixel_multiple=32, history=0, describe_actions=False)
_BATCH = 16
_MOST_STEPS = 3000
_CHANCE = {  # of clicking each widget by picking any of its kind on the screen
    **dict.fromkeys(layout.APPS, 1 / 4),
    **dict.fromkeys(layout.PLAIN_BUTTONS + layout.ASKING_BUTTONS, 1 / 3),
    **dict.fromkeys(layout.ANSWERS, 1 / 2),
}
_NAMES = ("", *_CHANCE)
# A skill's mastery runs from 0 at chance to 1 when perfect.
_RESTS_AT = 0.4
_ALL_REACH = 0.25
_CELLS = layout.SIDE // layout.CELL


@dataclass(frozen=True)
class _Lesson:
    query: Query
    reply: tuple[int, ...]
    skill: str
    """The name of the widget to click; empty for DONE."""
    sight: list[int]
    """For each image token, the number of the widget's name under it."""


def _lessons(policy: Policy, rng: random.Random) -> Iterator[_Lesson]:
    """The expert's turns, on fresh training layouts."""
    size = layout.SIDE, layout.SIDE
    while True:
        task = problem(rng.choice(DEFAULT_FAMILIES), FIRST_TRAINING_LAYOUT + rng.randrange(2**31))
        screen = Screen(task, size)
        for action in task.expert(screen.world):
            sight, skill = [0] * _CELLS**2, ""
            for widget in screen.world.widgets():
                if widget.name in _NAMES:
                    x, y = widget.target
                    sight[y // layout.CELL * _CELLS + x // layout.CELL] = _NAMES.index(widget.name)
                    skill = widget.name if action == Click(x, y) else skill
            query = Query(policy.builder.build(task.instruction, [], size), screen.observe())
            yield _Lesson(query, policy.tokens_of(policy.builder.render(action, size)), skill, sight)
            screen.apply(action)


def _optimisers(model: Any, head: torch.nn.Module) -> list[torch.optim.Optimizer]:
    groups = defaultdict(list)
    for name, weight in model.named_parameters():
        matrix = weight.ndim == 2 and "embed" not in name and "lm_head" not in name
        groups["patches" if "patch_embed" in name else "matrices" if matrix else "rest"].append(weight)
    # At the full rate the patch embedding grows until it drowns the position signal.
    others: list[dict[str, Any]] = [
        {"params": groups["patches"], "lr": 6e-5},
        {"params": [*groups["rest"], *head.parameters()]},
    ]
    return [
        Muon(groups["matrices"], lr=3e-3),
        torch.optim.AdamW(others, lr=2e-3, weight_decay=0, fused=True),
    ]


def warm_start(seed: int = 0, progress: Callable[[float], None] = lambda _: None) -> tuple[Any, Any]:
    """The model and its processor. `progress` is told how far it has come, 0 to 1."""
    torch.manual_seed(seed)
    processor = new_processor()
    policy = Policy(new_model(processor), processor, SETTINGS, HardwareConfig())
    runner = policy.runner
    assert isinstance(runner, BatchedRunner)
    head = torch.nn.Linear(policy.base.config.text_config.hidden_size, len(_NAMES) + 2 * _CELLS)
    optimisers = _optimisers(policy.model, head)
    seen: list[torch.Tensor] = []
    hook = policy.base.model.visual.merger.register_forward_hook(lambda _, __, output: seen.append(output))
    lessons = _lessons(policy, random.Random(seed))
    accuracy = dict.fromkeys(_CHANCE, 0.0)

    def mastery(skill: str) -> float:
        return (accuracy[skill] - _CHANCE[skill]) / (1 - _CHANCE[skill])

    cells = torch.arange(_CELLS**2)
    for _ in range(_MOST_STEPS):
        batch = list({lesson.query.image_key: lesson for lesson in islice(lessons, _BATCH)}.values())
        logits = runner.reply_logits([lesson.query for lesson in batch], [lesson.reply for lesson in batch])
        wanted = pad_sequence([torch.tensor(lesson.reply) for lesson in batch], batch_first=True, padding_value=-100)
        # Every lesson is new, so the accuracy on it before the update is an unbiased one.
        right = ((logits.argmax(-1) == wanted) | (wanted < 0)).all(1).tolist()
        for row, lesson in enumerate(batch):
            if lesson.skill:
                accuracy[lesson.skill] += 0.05 * (right[row] - accuracy[lesson.skill])
                if mastery(lesson.skill) > _RESTS_AT:
                    wanted[row, 1] = -100  # the point
        names, rows, columns = head(seen.pop()).split([len(_NAMES), _CELLS, _CELLS], dim=1)
        place = cells.repeat(len(batch))
        sight = cross_entropy(names, torch.tensor([lesson.sight for lesson in batch]).flatten())
        sight = sight + cross_entropy(rows, place // _CELLS) + cross_entropy(columns, place % _CELLS)
        (cross_entropy(logits.transpose(1, 2), wanted) + 0.3 * sight).backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(policy.model.parameters(), 1.0)
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        progress(min(sum(accuracy.values()) / len(accuracy) / 0.65, 0.99))
        if min(map(mastery, accuracy)) > _ALL_REACH:
            break
    hook.remove()
    return policy.model, processor
