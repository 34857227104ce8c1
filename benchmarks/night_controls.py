"""What a finished night on env=linux is measured against.

python benchmarks/night_controls.py outputs/night fixed keys other new

fixed     The expert's own steps, but each click goes where that step's target lies on average.
keys      A script for each template that uses the keyboard alone, and takes its names and values from the instruction.
other     The final model is shown another held-out episode of the same template, at the same turn.
          If the template has only one, it is shown an episode of the same application.
new       The final model plays templates that the night never met.
"""

import argparse
import asyncio
import re
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from common import settings_in, start

from waa_rl.actions.types import Done, Key, Type
from waa_rl.agents import Agent, Context
from waa_rl.agents.expert import Expert
from waa_rl.backends.standalone.launch import local_agent
from waa_rl.concurrency import gather_or_cancel
from waa_rl.config.schema import Config
from waa_rl.envs import linux
from waa_rl.envs.pool import Pool
from waa_rl.episode import Episode, Observation, Task, Turn
from waa_rl.models.source import ModelSource
from waa_rl.rollout.groups import attempt, demonstrate
from waa_rl.rollout.play import play
from waa_rl.rollout.schedule import evaluation_plan, training_variant
from waa_rl.runs.episodes import read_records, screen_path
from waa_rl.runs.night import Night
from waa_rl.runs.run import Run
from waa_rl.runs.workload import Workload
from waa_rl.yaml_files import read_yaml

NEW = "files-copy", "files-delete-two", "files-move", "calculator-square-root", "editor-delete-line"
TEMPLATES = Path(linux.__file__).parent / "templates"
KEYS = {  # ^ marks a shortcut, and the rest is typed
    "calculator-add": ["{0}+{1}\n"],
    "calculator-enter": ["{0}"],
    "calculator-multiply": ["{0}*{1}\n"],
    "calculator-subtract": ["{0}-{1}\n"],
    "editor-line-numbers": ["^alt+v", "u"],
    "editor-replace-word": ["^ctrl+f", "{0}\n", "^esc", "{1}", "^ctrl+s"],
    "editor-save-as": ["^ctrl+shift+s", "{0}\n"],
    "editor-tab-size": ["^alt+d", "s", "^down", "^down", "^enter"],
    "editor-word-wrap": ["^alt+d", "w"],
    "files-delete": ["{0}", "^esc", "^delete", "^enter"],
    "files-new-folder": ["{1}\n", "^ctrl+shift+n", "{0}\n"],
    "files-open-folder": ["{0}\n"],
    "files-properties": ["{0}", "^esc", "^alt+enter"],
    "files-rename": ["{0}", "^esc", "^f2", "{1}\n"],
    "files-show-hidden": ["^ctrl+h"],
}
AVERAGED = 8  # training variants of each template


class Fixed(Expert):
    """A target that recurs, such as a digit's key, has its own spot. A new name has that of its step."""

    def __init__(self, shown: list[Episode]) -> None:
        self._spots: dict[object, list[tuple[int, int]]] = defaultdict(list)
        for episode in shown:
            for number, turn in enumerate(episode.turns):
                for name, point in turn.reply.places.items():
                    self._spots[episode.task.domain, name].append(point)
                    self._spots[episode.task.id, number].append(point)

    async def act(self, context: Context) -> Turn | None:
        if (turn := await super().act(context)) and turn.reply.places:
            (name,), task = turn.reply.places, context.task
            spots = self._spots.get((task.domain, name)) or self._spots[task.id, len(context.turns)]
            x, y = (round(fmean(axis)) for axis in zip(*spots, strict=True))
            action: Any = turn.action
            return replace(turn, action=replace(action, x=x, y=y))
        return turn


class Keys(Agent):
    async def act(self, context: Context) -> Turn | None:
        steps = _keys(context.task)[len(context.turns) :]
        if (step := next(iter(steps), None)) is None:
            return Turn.scripted(context.observation, Done(), "expert")
        action = Key(tuple(step[1:].split("+"))) if step.startswith("^") else Type(step)
        return Turn.scripted(context.observation, action, "expert")


def _keys(task: Task) -> list[str]:
    values = _values(task)
    steps = [step.format(*values) for step in KEYS[task.id]]
    if task.id == "editor-tab-size":  # the submenu lists 2, 3 and 4, and gives them no shortcuts
        del steps[int(values[0]) : 4]
    return steps


def _values(task: Task) -> list[str]:
    """In the order in which the template's first wording has them."""
    wordings = read_yaml(TEMPLATES / f"{task.id}.yaml")["instruction"]
    patterns = (re.sub(r"\\\$(\w+)", r"(?P<\1>\\w+)", re.escape(wording)) for wording in wordings)
    found = next(filter(None, (re.fullmatch(pattern, task.instruction) for pattern in patterns)))
    return [found[name] for name in re.findall(r"\$(\w+)", wordings[0])]


class OtherScreen(Agent):
    def __init__(self, model: Agent, evaluation: Path) -> None:
        self._model, self._folder = model, evaluation / "episodes"
        self._records = [record for record in read_records(self._folder) if "turns" in record]

    async def act(self, context: Context) -> Turn | None:
        task = context.task
        alike = [record for record in self._records if record["task"]["id"] == task.id]
        if len(alike) == 1:
            alike = [record for record in self._records if record["task"]["domain"] == task.domain]
        turns = alike[[(one["task"]["id"], one["task"]["seed"]) for one in alike].index((task.id, task.seed)) - 1][
            "turns"
        ]
        digest = turns[min(len(context.turns), len(turns) - 1)]["screen"]
        other = Observation(screen_path(self._folder, digest).read_bytes())
        turn = await self._model.act(replace(context, observation=other))
        return turn and replace(turn, observation=context.observation)


async def played(control: str, config: Config, night: Night) -> float:
    tasks = await config.env.tasks()
    async with Pool(config.env) as pool:
        if control == "fixed":
            variants = [training_variant(config.env, task, 0, n) for task in tasks.train for n in range(AVERAGED)]
            agent: Agent = Fixed(list(filter(None, await gather_or_cancel(demonstrate(v, pool) for v in variants))))
        elif control == "keys":
            agent = Keys()
        else:
            (folder := night.path / "controls" / control).mkdir(parents=True, exist_ok=True)
            run = Run(folder, config, ModelSource(config.policy), Workload(plays=True))
            agent = OtherScreen(local_agent(run, screens_recur=False), night.folder("final"))

        async def one(task: Task) -> tuple[Episode, ...]:
            return (await attempt(lambda _: play(agent, task, pool), task, pool, ())).episodes

        episodes = await gather_or_cancel(map(one, evaluation_plan(config, tasks).values()))
    by_task: dict[str, list[bool]] = defaultdict(list)
    for episode in chain.from_iterable(episodes):
        by_task[episode.task.id].append(episode.success)
    print(", ".join(f"{task} {sum(found)}/{len(found)}" for task, found in sorted(by_task.items())))
    return fmean(chain.from_iterable(by_task.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("night", type=Path)
    parser.add_argument("controls", nargs="+", choices=("fixed", "keys", "other", "new"))
    parser.add_argument("--episodes", type=int, help="fewer than the night's evaluations played")
    arguments = parser.parse_args()
    night = Night.read(arguments.night.resolve())
    final = settings_in(night.folder("final"))
    final = replace(
        final, trainer=replace(final.trainer, eval_episodes=arguments.episodes or final.trainer.eval_episodes)
    )
    for control in arguments.controls:
        if control == "new":
            new = replace(final, env=replace(final.env, eval_task_ids=list(NEW)))
            success = start(new, night.path / "controls" / control)
        else:
            success = asyncio.run(played(control, final, night))
        print(f"{control}: {success:.2f}", flush=True)


if __name__ == "__main__":
    main()
