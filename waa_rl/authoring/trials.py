"""What the audit tries on one task, and the outcome of each try."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from waa_rl.actions import Action, Done
from waa_rl.agents.base import Agent, Context
from waa_rl.agents.expert import Expert
from waa_rl.authoring.wrong_states import with_one_more_change, wrong_solutions
from waa_rl.authoring.wrong_steps import wrong_steps
from waa_rl.envs import Desktop
from waa_rl.envs.base import checked_score
from waa_rl.envs.pool import Pool
from waa_rl.envs.state.bounded import SOME
from waa_rl.envs.state.compare import Change
from waa_rl.envs.state.files import State
from waa_rl.envs.templates import Variant
from waa_rl.envs.templates.env import TemplateDesktop
from waa_rl.envs.templates.library import Library, Trial, with_expert, with_window_of
from waa_rl.envs.templates.variant import Result, Solution
from waa_rl.episode import Episode, Fault, Observation, Task, Turn
from waa_rl.rollout.play import EXPERT_LIMITS, play

CLEAN = "clean"
WRONG_ATTEMPT_PAID = "pays for a wrong attempt"


@dataclass
class Finding:
    """How one try went."""

    score: float | None = None
    note: str = ""
    verdict: str = CLEAN
    desktop: str = ""
    fault: str = ""
    lost: bool = False
    """Whether the script failed to find a target or ran out of turns."""
    screen: Observation | None = None
    actions: list[Action] = field(default_factory=list)
    result: Result | None = None


@dataclass(frozen=True)
class Try:
    name: str
    task: Task
    run: Callable[[], Awaitable[Finding]]
    invented: bool = False


class _Watched(Agent):
    """Plays the expert, or replays `actions`, and keeps the desktop's result before the next episode replaces it."""

    def __init__(self, actions: Sequence[Action] | None) -> None:
        self._actions = actions
        self._desktop: Desktop | None = None
        self.result: Result | None = None

    async def act(self, context: Context) -> Turn | None:
        self._desktop = context.desktop
        if self._actions is None:
            return await Expert().act(context)
        remaining = self._actions[len(context.turns) :]
        return Turn.scripted(context.observation, remaining[0], "expert") if remaining else None

    def scored(self, episode: Episode) -> None:
        if isinstance(self._desktop, TemplateDesktop) and episode.success:
            self.result = self._desktop.result


class Player:
    """Plays tries on the desktops. One that meets a fault is played again."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    async def untouched(self, task: Task) -> Finding:
        async def once() -> Finding:
            async with self._pool.lease(None) as slot:
                first = await slot.desktop.reset(task)
                score = await checked_score(slot.desktop, task, None)
                return Finding(score, slot.desktop.score_note, desktop=slot.desktop.name, screen=first)

        return await self._retried(once)

    async def played(self, task: Task, actions: Sequence[Action] | None = None) -> Finding:
        async def once() -> Finding:
            agent = _Watched(actions)
            episode = await play(agent, task, self._pool, limits=EXPERT_LIMITS)
            return Finding(
                episode.reward,
                episode.note,
                desktop=episode.desktop,
                lost=episode.ending in ("no_action", "max_steps"),
                screen=episode.last,
                actions=[turn.action for turn in episode.turns if turn.action],
                result=agent.result,
            )

        return await self._retried(once)

    async def _retried(self, once: Callable[[], Awaitable[Finding]]) -> Finding:
        found = Finding()
        for _ in range(self._pool.env.retries + 1):
            try:
                return await once()
            except Fault as fault:
                found = Finding(verdict="cannot be scored", desktop=fault.desktop, fault=str(fault), screen=fault.frame)
        return found


async def described(player: Player, trial: Trial, task: Task) -> Finding:
    """Run a try that the template describes, or do nothing on a task of any kind."""
    if task.template:  # Any other task must reach its scorer unchanged.
        task = trial.of(task)
    found = await (player.played(task) if trial.by == "expert" else player.untouched(task))
    if found.score is None:
        return found
    if trial.should_pay:
        found.verdict = CLEAN if found.score == 1 else "does not pay"
    elif found.score:
        found.verdict = "pays for nothing" if trial.by == "nothing" else "pays for a near miss"
    elif found.lost:
        found.verdict = "near miss not played"
    return found


class TemplateTries:
    """The template's own tries on each of the `variants`, and invented wrong attempts on the first."""

    def __init__(self, player: Player, library: Library, variants: Sequence[Task], other: Task) -> None:
        """`other` is any variant but the first."""
        self._player, self._library, self._variants, self._other = player, library, variants, other
        self._first, self._trials = variants[0], library.trials(other.id)
        self._proof = next((trial for trial in self._trials if trial.should_pay), None)
        self._proofs: dict[int, asyncio.Future[Finding]] = {}

    @property
    def can_prove(self) -> bool:
        return self._proof is not None

    def all(self) -> list[Try]:
        tries = [
            Try(str(trial), task, partial(self._own, trial, task)) for task in self._variants for trial in self._trials
        ]
        return tries + [Try(name, self._first, run, invented=True) for name, run in self._invented().items()]

    async def _own(self, trial: Trial, task: Task) -> Finding:
        return await (self._right(task) if trial is self._proof else described(self._player, trial, task))

    async def _right(self, task: Task) -> Finding:
        """Play the expert or the solution, once per variant although several tries need it."""
        assert self._proof is not None
        if task.seed not in self._proofs:
            self._proofs[task.seed] = asyncio.ensure_future(described(self._player, self._proof, task))
        return await self._proofs[task.seed]

    @property
    def _variant(self) -> Variant:
        return self._library.variant_of(self._first)

    def _invented(self) -> dict[str, Callable[[], Awaitable[Finding]]]:
        if self._proof is None:
            return {}
        variant = self._variant
        siblings = self._library.templates[self._first.id].siblings(variant)
        runs: dict[str, Callable[[], Awaitable[Finding]]] = {f"the {self._proof} plus one more change": self._one_more}
        if self._proof.by == "solution":
            if variant.setup or variant.verify:  # The other attempts are judged without a desktop.
                return runs
            solutions = wrong_solutions(variant, siblings, self._library.variant_of(self._other))
            return runs | {name: partial(self._wrong_solution, solution) for name, solution in solutions.items()}
        for name, steps in wrong_steps(variant, siblings).items():
            runs[name] = partial(self._wrong_play, with_expert(self._first, steps))
        if self._other.identity != self._first.identity:
            runs["another variant's actions"] = self._replay
        return runs

    async def _one_more(self) -> Finding:
        right = await self._right(self._first)
        variant = (right.result and right.result.variant) or self._variant
        if variant.solution and self._proof and self._proof.by == "solution" and not variant.setup:
            state = variant.solution.applied_to(variant.start)
        elif right.result:
            state = right.result.state
        else:
            return _not_tried()
        failures = {change: variant.failure(wrong) for change, wrong in with_one_more_change(variant, state)}
        for change, failure in failures.items():
            if failure is None:
                return Finding(1.0, f"{change} costs nothing", WRONG_ATTEMPT_PAID)
        return Finding(0.0, f"each of these earns 0: {', '.join(failures)}")

    async def _wrong_solution(self, solution: Solution) -> Finding:
        variant = self._variant
        assert variant.solution is not None
        state = solution.applied_to(variant.start)
        if failure := variant.failure(state):
            return Finding(0.0, failure)
        right = Finding(1.0, result=Result(variant.solution.applied_to(variant.start)))
        return self._judged(Finding(1.0, result=Result(state)), right)

    async def _replay(self) -> Finding:
        """Replay another variant's actions, with its window position, so that the clicks hit whatever is there now."""
        source = await self._right(self._other)
        if not source.score:
            return _not_tried()
        return await self._wrong_play(with_window_of(self._first, self._other), source.actions)

    async def _wrong_play(self, task: Task, actions: Sequence[Action] | None = None) -> Finding:
        right = await self._right(self._first)
        if not right.score:
            return _not_tried()
        found = await self._player.played(task, actions)
        if found.fault:  # A wrong attempt may crash the application, and then earns nothing either.
            found.verdict = CLEAN
        return self._judged(found, right) if found.score else found

    def _judged(self, paid: Finding, right: Finding) -> Finding:
        """Judge a paid invented attempt. It may be right by chance, so it is wrong only if its result differs."""
        difference = _difference(self._variant, paid, right)
        paid.verdict = WRONG_ATTEMPT_PAID if difference else CLEAN
        paid.note = f"it is paid, although {difference}" if difference else f"it does the same as the {self._proof}"
        return paid


def _not_tried() -> Finding:
    return Finding(note="not tried, as the expert earned nothing")


def _changes(variant: Variant, state: State) -> list[Change]:
    """An allowed key may get another value in each episode, as the time of an edit does."""
    changes, allows = variant.changes(state), variant.check.allows
    return [one._replace(after=SOME) if one.key and one.after and allows(one.path, one.key) else one for one in changes]


def _difference(variant: Variant, paid: Finding, right: Finding) -> str:
    """Describe how a paid attempt's result differs from the right one, or return an empty text."""
    if not (paid.result and right.result):  # This kind of desktop reports no result.
        return "" if paid.actions == right.actions else "it acts otherwise"
    variant = right.result.variant or variant
    done, asked = (_changes(variant, one.result.state) for one in (paid, right) if one.result)
    if more := [change for change in done if change not in asked]:
        return f"it also makes this change: {more[0]}"
    if less := [change for change in asked if change not in done]:
        return f"it lacks this change: {less[0]}"
    if unlike := sorted(paid.result.screen ^ right.result.screen):
        role, name, text = unlike[0]
        return f"its last screen {'has' if unlike[0] in paid.result.screen else 'lacks'} the {role} {name or text!r}"
    answers = [[action.answer for action in one.actions if isinstance(action, Done)] for one in (paid, right)]
    return "it gives another answer" if variant.answers and answers[0] != answers[1] else ""
