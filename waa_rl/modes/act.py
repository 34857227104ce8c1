"""`mode=act`: carry out an instruction in the user's own words, with no task file and no score."""

import asyncio
from dataclasses import replace

from waa_rl.actions import types as a
from waa_rl.agents.confirming import Confirming
from waa_rl.agents.person.agent import Person
from waa_rl.agents.person.opening import person_on_page
from waa_rl.agents.person.scores import Scores
from waa_rl.config.schema import EXPERT, Config
from waa_rl.console import say
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.episode import Episode, Fault, Group, Task
from waa_rl.errors import UserError
from waa_rl.modes.shared.agents import Opened, open_agent
from waa_rl.modes.shared.running import NEW_ADAPTER, PLAYING, RunMode
from waa_rl.preflight.mode import Job
from waa_rl.preflight.plan import announce
from waa_rl.report.writing import reported
from waa_rl.rollout.hints import in_words
from waa_rl.rollout.play import play_unscored
from waa_rl.runs.episodes import EpisodeStore, record_files
from waa_rl.runs.run import Run
from waa_rl.runs.workload import Workload
from waa_rl.signals import cancel_on_signal

_ENDINGS = {
    "done": "The agent says that it is done. Nothing has checked that.",
    "fail": "The agent says that it cannot be done.",
    "max_steps": "It was stopped after env.max_steps turns.",
    "stuck": "It was stopped, as its last actions changed nothing (env.stuck_after).",
    "verdict": "The application has ended.",
    "no_action": "The agent has nothing more to do.",
}


class Act(RunMode):
    reads = *PLAYING, "act", "trainer.eval_temperature"
    ignores = *NEW_ADAPTER, "wandb"
    needs_rewards = False

    def workload(self, config: Config) -> Workload:
        return Workload(plays=True)

    def check(self, config: Config) -> None:
        if not config.act.instruction.strip():
            raise UserError('mode=act needs an instruction. Add act.instruction="Open the settings".')
        if config.policy.kind == EXPERT:
            raise UserError("policy=expert follows a script, and reads no instruction. Give mode=act a model.")
        if not config.env.has_rewards and config.launch.name != "local":
            raise UserError(f"env=desktop is operated from this machine. Leave launch={config.launch.name} out.")

    def describe(self, run: Run) -> dict[str, str]:
        return {"tasks": "", "held out": "", "act": run.config.act.instruction}

    def execute(self, job: Job, run: Run) -> None:
        asyncio.run(act(job, run))


def _person(run: Run) -> Opened:
    """The page offers no Discard, as what was done to the user's own desktop cannot be set up again."""
    return person_on_page(run, Person(Scores(), (), run.config.env.max_steps), says_what_is_kept=True)


async def act(job: Job, run: Run) -> None:
    # A restore would reset the desktop that the user has prepared.
    config, folder = run.config, run.path / "episodes"
    env = replace(config.env, restore_when="needed")
    tasks = env.local_tasks() or TaskSet([], [])
    chosen = tasks.train or tasks.held_out
    start = env.variant(chosen[0], config.seed, held_out=True) if chosen else None
    task = replace(start or Task("act", ""), instruction=config.act.instruction.strip())
    announce(job, run, None)
    with reported(config, run.path), run.recording_outcome():
        store = EpisodeStore(folder, config.record.max_mb * 2**20, float("inf"))
        number = 1 + max((int(path.name.partition("_")[0]) for path in record_files(folder)), default=0)
        shown = 0

        def on_turn(episode: Episode) -> None:
            nonlocal shown
            store.record(number, "act", [Group(task, (episode,))])
            for turn in episode.turns[shown:]:
                shown += 1
                did = _with_points(turn.action) if turn.action else f"No valid action ({turn.problem})."
                why = f"  [{' '.join(turn.reasoning.split())}]" if turn.reasoning else ""
                say(f"{shown}. {did}{why}")

        run.write_summary(status="running", instruction=task.instruction)
        async with Pool(env) as pool, open_agent(run, lambda: _person(run)) as opened:
            is_asked = env.asks_first and not isinstance(opened, Person)
            agent = Confirming(opened, _with_points, run.path / "next_action.png") if is_asked else opened
            say(f"{pool.desktops[0].name}: {task.instruction}", "bold")
            try:
                with cancel_on_signal():
                    episode = await play_unscored(agent, task, pool, config.trainer.eval_temperature, on_turn)
            except Fault as fault:
                message = f"A fault ended it after {shown} turn(s) ({fault}). Mend that, and try again."
                raise UserError(message) from None
        last = a.parts_of(episode.turns[-1].action)[-1:] if episode.turns else ()
        answer = next((part.answer for part in last if isinstance(part, a.Done)), "")
        run.write_summary(episodes=len(record_files(folder)), ending=episode.ending, answer=answer)
    if isinstance(agent, Confirming) and agent.was_refused:
        raise UserError("It was stopped, as you did not say yes. env.confirm=false acts without asking.")
    if episode.ending not in ("done", "verdict"):
        raise UserError(_ENDINGS[episode.ending])
    say(_ENDINGS[episode.ending] + (f" Its answer: {answer}" if answer else ""), "bold")


def _with_points(action: a.Action) -> str:
    def one(part: a.Action) -> str:
        points = " to ".join(f"({x}, {y})" for x, y in a.points_of(part))
        return f"{in_words(part).removesuffix('.')} at {points}." if points else in_words(part)

    return " ".join(map(one, a.parts_of(action)))


MODE = Act()
