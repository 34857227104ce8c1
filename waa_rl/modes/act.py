"""`mode=act`: carry out an instruction in the user's own words, with no task file and no score."""

from dataclasses import replace

from waa_rl.actions import types as a
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.episode import Episode, Fault, Group, Task
from waa_rl.errors import UserError
from waa_rl.modes.agents import open_agent
from waa_rl.modes.report import reported
from waa_rl.modes.start import announce
from waa_rl.rollout.hints import in_words
from waa_rl.rollout.play import play_unscored
from waa_rl.signals import cancel_on_signal
from waa_rl.tracking.console import say
from waa_rl.tracking.episodes import EpisodeStore, record_files
from waa_rl.tracking.run import Run

_ENDINGS = {
    "done": "The agent says that it is done. Nothing has checked that.",
    "fail": "The agent says that it cannot be done.",
    "max_steps": "It was stopped after env.max_steps turns.",
    "stuck": "It was stopped, as its last actions changed nothing (env.stuck_after).",
    "verdict": "The application has ended.",
    "no_action": "The agent has nothing more to do.",
}


async def act(run: Run) -> None:
    # A control episode or a restore would reset the desktop that the user has prepared.
    config, folder = run.config, run.path / "episodes"
    env = replace(config.env, leak_check_every=0, restore_when="needed")
    tasks = env.local_tasks() or TaskSet([], [])
    start = env.variant(chosen[0], config.seed, held_out=True) if (chosen := tasks.train or tasks.held_out) else None
    task = replace(start or Task("act", ""), instruction=config.act.instruction.strip())
    announce(run, None)
    with reported(config, run.path), run.recording_outcome():
        store = EpisodeStore(folder, config.record.max_mb * 2**20, float("inf"))
        number, shown = 1 + max((int(path.name.partition("_")[0]) for path in record_files(folder)), default=0), 0

        def on_turn(episode: Episode) -> None:
            nonlocal shown
            store.record(number, "act", [Group(task, (episode,))])
            for shown, turn in enumerate(episode.turns[shown:], shown + 1):  # noqa: B020
                did = _with_places(turn.action) if turn.action else f"No valid action ({turn.problem})."
                say(f"{shown}. {did}" + f"  [{' '.join(turn.reasoning.split())}]" * bool(turn.reasoning))

        run.write_summary(status="running", instruction=task.instruction)
        async with Pool(env) as pool, open_agent(run, tasks) as agent:
            say(f"{pool.desktops[0].name}: {task.instruction}", "bold")
            try:
                with cancel_on_signal():
                    episode = await play_unscored(agent, task, pool, config.trainer.eval_temperature, on_turn)
            except Fault as fault:
                raise UserError(
                    f"A fault ended it after {shown} turn(s) ({fault}). Mend that, and try again."
                ) from None
        last = a.parts_of(episode.turns[-1].action)[-1:] if episode.turns else ()
        answer = next((part.answer for part in last if isinstance(part, a.Done)), "")
        run.write_summary(episodes=len(record_files(folder)), ending=episode.ending, answer=answer)
        say(_ENDINGS[episode.ending] + f" Its answer: {answer}" * bool(answer), "bold")


def _with_places(action: a.Action) -> str:
    def one(part: a.Action) -> str:
        places = " to ".join(f"({x}, {y})" for x, y in a.points_of(part))
        return f"{in_words(part).removesuffix('.')} at {places}." if places else in_words(part)

    return " ".join(map(one, a.parts_of(action)))
