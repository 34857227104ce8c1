"""Reading the demonstrations that a setting names, and saying what was taken and what was left out."""

import logging
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from pathlib import Path

from waa_rl.actions import InvalidAction
from waa_rl.config.schema import Config, listed
from waa_rl.data import formats
from waa_rl.data.formats import demo_folders
from waa_rl.data.formats.base import LeftOut, Read, Recording
from waa_rl.data.formats.steps import matters, without_screens
from waa_rl.data.formats.task_files import TaskFiles
from waa_rl.data.lazy import Mapped
from waa_rl.data.stored_screens import StoredScreen, Unreadable
from waa_rl.envs import TaskSet
from waa_rl.envs.base import fingerprints
from waa_rl.episode import Episode, Task, Turn
from waa_rl.errors import UserError, named, warn_once
from waa_rl.models.prompt_builder import PromptBuilder
from waa_rl.rollout.curriculum import Demonstrations
from waa_rl.runs.collection import is_outdated
from waa_rl.settings import Sources

log = logging.getLogger(__name__)

_KEPT_READ = 32  # episodes
_HELD_OUT = "its task is held out; sft.held_out=true teaches it"
_EDITED = "its task has been edited since it was scored; sft.edited=true teaches it"


@dataclass
class Tally:
    """Counts what was taken from one source, and why whole episodes or single steps were left out."""

    source: str
    formats: Counter[str] = field(default_factory=Counter)
    episodes: int = 0
    steps: int = 0
    steps_with_reasoning: int = 0
    steps_of_episodes_left_out: int = 0
    episodes_left_out: Counter[str] = field(default_factory=Counter)
    steps_left_out: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # the location where each reason first applied

    def __str__(self) -> str:
        steps = self.steps_left_out.total() + self.steps_of_episodes_left_out
        episodes = self.episodes_left_out.total()
        left_out = f"{episodes} episode(s) and {steps} step(s)" if episodes or steps else "nothing"
        lines = [
            f"{self.source} ({', '.join(self.formats)}): took {self.episodes} episode(s) and {self.steps} step(s), "
            f"{self.steps_with_reasoning} with reasoning; left out {left_out}."
        ]
        for what, reasons in (("episode", self.episodes_left_out), ("step", self.steps_left_out)):
            lines += [f"  {n} {what}(s): {why} (first: {self.examples[why]})" for why, n in reasons.most_common()]
        return "\n".join(lines)


class Dataset(Mapped[Episode]):
    """The episodes to teach. It keeps only where each lies, and reads it when it is asked for."""

    def __init__(self, key: str, sources: Sources, config: Config, tasks: TaskSet) -> None:
        self.tallies: list[Tally] = []
        self.recordings: list[Recording] = []
        self.task_numbers = array("I")  # one per episode; episodes of the same task share a number
        self.turns = array("I"), array("I")
        """The episode index and the turn index of each turn to teach."""
        self.held_out: set[str] = set()
        """The held-out tasks that are taught all the same."""
        self._config, self._builder = config, PromptBuilder.of(config.policy)
        self._reserved = {_folded(name): task for task in tasks.reserved for name in (task.id, task.instruction)}
        self._training = {(task.id, task.instruction) for task in tasks.train + tasks.unplayed}
        self._patterns = [] if tasks.train or tasks.held_out else config.env.eval_task_ids  # only a scorer knows them
        self._fingerprints = fingerprints(config.env, tasks)
        self._unverified: set[str] = set()
        self._damaged: set[Path] = set()
        super().__init__(lru_cache(_KEPT_READ)(self._reread), self.recordings)
        numbers: dict[str, int] = {}
        task_files = TaskFiles(config.sft.task_dir, tasks.train + tasks.unplayed + tasks.held_out)
        seen: set[Path] = set()
        for source in listed(sources):
            tally = Tally(source)
            self.tallies.append(tally)
            repeated = Path(source).expanduser().resolve() in seen
            for recording in formats.recordings(Path(source).expanduser(), task_files, seen):
                if episode := self._take(recording, tally):
                    self.task_numbers.append(numbers.setdefault(episode.task.id, len(numbers)))
            if not (tally.formats or repeated):
                raise UserError(f"{key}={source} holds no {formats.KNOWN}. See docs/reference/recordings.md.")
        if self._unverified:
            warn_once(
                f"{key}: an earlier release scored the episodes of {named(self._unverified)}, and did not note by "
                "which check. They are taught as they are. Collect them again if you have corrected those tasks since."
            )
        if not self.recordings:
            raise UserError(f"{key} holds no successful episode to teach.\n" + "\n".join(map(str, self.tallies)))

    def _reread(self, recording: Recording) -> Episode:
        try:
            return self._fit(recording.read()).episode
        except LeftOut as error:
            raise UserError(f"{recording.place} has changed since the run began ({error}). Resume the run.") from None

    def _take(self, recording: Recording, tally: Tally) -> Episode | None:
        tally.formats[recording.format] += 1
        try:
            read = recording.read()
            self._verify(read.episode, strict=recording.format == demo_folders.FORMAT)
            read = self._fit(read)
            taught, reasons = _to_teach(read)
        except LeftOut as error:
            tally.episodes_left_out[str(error)] += 1
            tally.steps_of_episodes_left_out += error.steps
            tally.examples.setdefault(str(error), recording.place)
            return None
        self.turns[0].extend([len(self)] * len(taught))
        self.turns[1].extend(taught)
        self.recordings.append(recording)
        tally.episodes += 1
        tally.steps += len(taught)
        tally.steps_with_reasoning += sum(bool(read.episode.turns[number].reasoning) for number in taught)
        tally.steps_left_out.update(reasons)
        tally.examples = dict.fromkeys(reasons, recording.place) | tally.examples
        return read.episode

    def _verify(self, episode: Episode, *, strict: bool) -> None:
        """Check the screenshots now, so that a damaged file does not stop a run hours later."""
        for screen in (turn.observation for turn in episode.turns if isinstance(turn.observation, StoredScreen)):
            try:
                screen.verify()
            except Unreadable:
                if strict:
                    raise
                self._damaged.add(screen.path)

    def _fit(self, read: Read) -> Read:
        """Adapt an episode to this run's settings. Raises LeftOut if it must not be taught."""
        episode, task = read.episode, read.episode.task
        current = self._fingerprints.get(task.id)
        is_edited = is_outdated(read.scored_by or "", current) if current else read.outdated
        if is_edited and not self._config.sft.edited:
            raise LeftOut(_EDITED, len(episode.turns) + len(read.dropped))
        if current and read.scored_by == "":
            self._unverified.add(task.id)
        if held_out := self._held_out(task):
            if not self._config.sft.held_out:
                raise LeftOut(_HELD_OUT, len(episode.turns) + len(read.dropped))
            self.held_out.add(held_out)
            task = replace(task, id=held_out)  # by which an evaluation knows that it was taught
        read = without_screens(read, self._damaged)
        turns = tuple(_writable(turn, self._builder) for turn in read.episode.turns)
        return Read(replace(read.episode, task=task, turns=turns), read.dropped)

    def _held_out(self, task: Task) -> str | None:
        if (task.id, task.instruction) in self._training:  # though a held-out task may be worded alike
            return None
        if found := self._reserved.get(_folded(task.id)) or self._reserved.get(_folded(task.instruction)):
            return found.id
        return task.id if any(fnmatchcase(_folded(task.id), _folded(one)) for one in self._patterns) else None


def _to_teach(read: Read) -> tuple[list[int], list[str]]:
    """The indices of the turns to teach, and the reason for each other step. Raises LeftOut if too little remains."""
    turns = read.episode.turns
    taught = [number for number, turn in enumerate(turns) if turn.teachable]
    reasons = read.dropped + [turn.problem or "it is an invalid turn" for turn in turns if not turn.teachable]
    why = f"; mostly {Counter(reasons).most_common(1)[0][0]}" if reasons else ""
    if not taught:
        raise LeftOut(f"it has no step to teach{why}", len(reasons))
    only_ends = not any(matters(turns[number]) for number in taught)
    if only_ends and (read.dropped or any(map(matters, turns))):  # The student would learn to stop without acting.
        raise LeftOut(f"only its ending could be taught{why}", len(reasons) + len(taught))
    return taught, reasons


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _writable(turn: Turn, builder: PromptBuilder) -> Turn:
    """Mark a turn as unteachable if the student's own parser would reject its reply."""
    try:
        if turn.action and turn.teachable:
            builder.parse(builder.render(turn.action, turn.observation.size), turn.observation.size)
    except InvalidAction:
        return replace(turn, problem=f"policy.dialect={builder.dialect} cannot write it")
    return turn


def for_curriculum(config: Config, tasks: TaskSet) -> Demonstrations:
    """Read the demonstrations that `curriculum.demonstrations` and `curriculum.hints` name."""
    settings, read = config.curriculum, partial(_of_training_tasks, config, tasks)
    shown = read("curriculum.demonstrations", settings.demonstrations, by_id=False)
    return Demonstrations(shown, read("curriculum.hints", settings.hints, by_id=True))


def _of_training_tasks(
    config: Config, tasks: TaskSet, key: str, sources: Sources | None, *, by_id: bool
) -> dict[str, Sequence[Episode]]:
    def names(task: Task) -> Iterator[str]:
        yield task.instruction.strip()
        if by_id:
            yield task.id

    if not sources or not listed(sources):
        return {}
    dataset, by_name = Dataset(key, sources, config, tasks), dict[str, list[int]]()
    for tally in dataset.tallies:
        log.info("%s", tally)
    for index, episode in enumerate(dataset):
        for name in names(episode.task):
            by_name.setdefault(name, []).append(index)
    covered = sum(any(name in by_name for name in names(task)) for task in tasks.train)
    if tasks.train and not covered:
        raise UserError(
            f"{key}={', '.join(listed(sources))}: no demonstration has the instruction of a training task. "
            "Copy it word for word from mode=tasks."
        )
    log.info("%d of %d training tasks have a demonstration in %s.", covered, len(tasks.train), key)
    return {name: Mapped(dataset.__getitem__, indices) for name, indices in by_name.items()}
