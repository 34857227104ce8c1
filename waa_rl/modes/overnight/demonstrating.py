"""The teacher's episodes: the night's first collection, and what the rounds ask for later."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

from waa_rl.config.schema import EXPERT, Config
from waa_rl.envs.selection import ids_matching
from waa_rl.errors import UserError
from waa_rl.modes.collect import Collect
from waa_rl.modes.overnight.recipe import NO_TIME
from waa_rl.modes.overnight.stage import Stage, hours, start
from waa_rl.modes.sft import needs_labels
from waa_rl.preflight.checks import check
from waa_rl.preflight.speeds import Cost
from waa_rl.runs.collection import counts_in
from waa_rl.runs.run_directory import COLLECTION, TOKENS, read_optional, read_summary

_OF_THE_ROOM = 1 / 2  # The first collection and its teaching leave the rest to what the student's results call for.
_OF_THE_TEACHER = 2 / 3


class Collecting(Stage):
    name = "collect"

    def why_not(self) -> str:
        teacher, tasks = self.recipe.teacher, self.recipe.tasks
        if self.config.sft.files:
            return "sft.data names the demonstrations."
        if teacher is None:
            return "overnight.teacher is null."
        if self._demonstrated():
            return ""
        if teacher.kind == EXPERT and not (tasks and any(map(self.config.env.has_expert, tasks.train))):
            return "These tasks have no scripted expert. Name another overnight.teacher, or recordings in sft.data."
        return "overnight.no_demonstrations leaves the teacher no task." if tasks else ""

    def purpose(self) -> str:
        tasks = f" of {len(self._demonstrated())} task(s)" if self.recipe.tasks else ""
        return f"Collect demonstrations{tasks} from {self.config.overnight.teacher}."

    def check(self) -> None:
        job = Collect().job(self.teachers_settings(self.folder, 1, NO_TIME), self.folder)
        try:
            check(job)
            Collect().check_agent(job.config)
        except UserError as error:
            raise UserError(f"overnight.teacher={self.config.overnight.teacher}: {error}") from None

    def forecast(self, room: Cost) -> Cost:
        limit, speeds, scripted = self._limit(room), self.recipe.speeds(), self.scripted_turns()
        each = scripted * speeds.desktop_turn or speeds.episode
        episodes = max(1, min(int(limit.episodes), int(limit.seconds / each)))
        return Cost(episodes * each, episodes)

    def scripted_turns(self) -> float:
        """The mean length of the scripts that the teacher plays. It is 0 if the teacher has none."""
        tasks, teacher = self.recipe.tasks, self.recipe.teacher
        if not (tasks and teacher and teacher.kind == EXPERT):
            return 0
        demonstrated = set(self._demonstrated())
        lengths = (self.config.env.expert_turns(task) for task in tasks.train if task.id in demonstrated)
        return fmean([length for length in lengths if length] or [0])

    def run(self, room: Cost) -> str:
        limit = self._limit(room) - Cost(self.night.stages[self.name].seconds)  # A collection's clock starts anew.
        start(Collect(), self.teachers_settings(self.folder, int(limit.episodes), hours(limit.seconds)), self.folder)
        summary = read_summary(self.folder)
        return f"{summary['successes']} of the teacher's {summary['episodes']} episodes succeeded."

    def _limit(self, room: Cost) -> Cost:
        speeds, most = self.recipe.speeds(), self.config.collect.episodes
        episodes = min(_OF_THE_ROOM * room.episodes, _OF_THE_TEACHER * most if self.stays else most)
        one_each = min(len(self._demonstrated()), most, room.episodes)
        teaching = self.recipe.epochs * speeds.turns * speeds.training
        share = self.config.overnight.collect_share or _OF_THE_ROOM * speeds.episode / (speeds.episode + teaching)
        return Cost(share * room.seconds, max(1, int(episodes), one_each))

    @property
    def stays(self) -> bool:
        """Whether the rounds can call on the teacher. A person will have gone to bed."""
        has_rounds = self.config.overnight.rounds and not self.config.trainer.only_tasks
        return bool(has_rounds and self.recipe.teacher and self.recipe.teacher.kind != "person" and not self.why_not())

    @property
    def labels_screens(self) -> bool:
        return self.config.env.has_labels and needs_labels(replace(self.config, policy=self.recipe.student()))

    def _demonstrated(self) -> list[str]:
        """The tasks that the teacher plays."""
        if not (self.recipe.tasks and self.recipe.tasks.train and self.recipe.teacher):
            return []
        train = self.recipe.tasks.train
        barred = ids_matching("overnight.no_demonstrations", self.config.overnight.no_demonstrations, train)
        played = [task for task in train if task.id not in barred]
        if self.recipe.teacher.kind == EXPERT:
            played = list(filter(self.config.env.has_expert, played))
        if played:
            ids_matching("collect.once", self.config.collect.once, played)  # This names a mistake before the night.
        return [task.id for task in played]

    def _other_collections(self, folder: Path) -> list[Path]:
        runs = (run for name, run in self.night.runs().items() if name == self.name or name.endswith("-show"))
        return [run for run in runs if run != folder and (run / COLLECTION).exists()]

    def can_show(self, folder: Path) -> set[str]:
        """The tasks that the teacher may play in `folder`. It gives up on one after `collect.tries` failures."""
        if not (self.stays and self.recipe.tasks):
            return set()
        earlier = [counts_in(run) for run in self._other_collections(folder)]
        once = ids_matching("collect.once", self.config.collect.once, self.recipe.tasks.train)

        def is_wanted(task: str) -> bool:
            own = [counts[task] for counts in earlier if task in counts]
            if any(counts.successes for counts in own):
                return task not in once
            return sum(counts.episodes for counts in own) < self.config.collect.tries

        return set(filter(is_wanted, self._demonstrated()))

    def episodes_left(self, folder: Path) -> int:
        """How many the teacher may play in `folder`. Its limits of episodes and of tokens hold for the whole night."""
        played = sum(counts.episodes for run in self._other_collections(folder) for counts in counts_in(run).values())
        left, tokens = self.config.collect.episodes - played, self._tokens_spent(folder)
        if tokens and self.recipe.teacher and self.recipe.teacher.token_budget:
            left = min(left, int(played * (self.recipe.teacher.token_budget - tokens) / tokens))
        return max(0, left)

    def _tokens_spent(self, folder: Path) -> int:
        spent = [read_optional(run / TOKENS) for run in self.night.runs().values() if run != folder]
        return sum(tokens["input"] + tokens["output"] for tokens in spent if tokens)

    def teachers_settings(self, folder: Path, episodes: int, max_hours: float) -> Config:
        teacher = self.recipe.teacher
        assert teacher is not None
        if teacher.token_budget:
            teacher = replace(teacher, token_budget=max(1, teacher.token_budget - self._tokens_spent(folder)))
        config = self.recipe.settings(folder, "collect", teacher)
        # The expert names its own targets, so only the first collection needs labels from it, for the pointer.
        labels = self.labels_screens and (folder == self.folder or teacher.kind != EXPERT)
        collect = replace(config.collect, episodes=episodes, labels=labels, max_hours=max_hours)
        if folder != self.folder:
            collect = replace(collect, once=[])
        return replace(config, trainer=replace(config.trainer, only_tasks=self._demonstrated()), collect=collect)
