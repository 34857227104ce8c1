"""The templates that an application's effects give, before their audit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Literal

from waa_rl.actions import types as a
from waa_rl.authoring.capture import change as captured
from waa_rl.authoring.capture.parameters import Data, Parameter, Parameters, holds
from waa_rl.authoring.capture.recording import Refusal
from waa_rl.authoring.capture.writing import inline_form
from waa_rl.authoring.discover import demonstrating, samples, wording
from waa_rl.authoring.discover.demonstrating import Shown
from waa_rl.authoring.discover.effects import Effect, Findings, Way
from waa_rl.authoring.discover.explorer import Node
from waa_rl.authoring.discover.moves import TYPED_WORDS, Input, Move, Moves
from waa_rl.envs.linux.widgets import plain_name
from waa_rl.envs.state.compare import Change
from waa_rl.envs.state.files import State
from waa_rl.envs.templates.params import hashed
from waa_rl.envs.templates.steps import Target

Kind = Literal["route", "search", "reverse", "varied", "joined"]

_MAX_STEPS = 26
_RECOVERS_ONE_IN = 3
_OPPOSITES: dict[str | None, str] = {"true": "false", "false": "true", "1": "0", "0": "1"}
_MARKS = [chr(0xFDD0 + number) for number in range(32)]
"""Unicode keeps these out of any text. They stand for the columns of an effect's values until a text is escaped."""
VALUE = _MARKS[0]


class _Values(Parameters):
    """Also has a table of values, each row of which has been played."""

    def __init__(self, chosen: Sequence[Parameter], data: Data, rows: Sequence[Sequence[str]]) -> None:
        super().__init__(chosen, data)
        self._rows = [[cell.replace("$", "$$") for cell in row] for row in rows]
        self._columns = ["value", *(f"stored{number}" for number in range(1, len(rows[0])))] if rows else []

    def as_written(self) -> dict[str, Any]:
        return super().as_written() | ({", ".join(self._columns): self._rows} if self._rows else {})

    def asked(self, text: str) -> str:
        placeholders = {ord(mark): f"${name}" for mark, name in zip(_MARKS, self._columns, strict=False)}
        return super().asked(text).translate(placeholders)


@dataclass(frozen=True)
class Draft:
    kind: Kind
    effects: tuple[Effect, ...]
    """The effects that it asks for."""
    instruction: str
    shown: list[Shown]
    asked: list[Change]
    files: State = field(default_factory=dict)
    """The settings that it starts from, if they are not the application's defaults."""
    rows: list[list[str]] = field(default_factory=list)
    touches: tuple[Effect, ...] = ()
    """Other effects whose widgets its demonstration uses."""
    rewordings: list[str] = field(default_factory=list)

    @property
    def labels(self) -> list[str]:
        """The names and values in its demonstration."""
        return [text for one in self.shown for text in (one.move.label, *chain(*one.move.values))]


def _within_the_steps(draft: Draft, what: str) -> Draft:
    if (steps := sum(len(one.move.inputs) for one in draft.shown)) > _MAX_STEPS:
        raise Refusal(f"{what} takes {steps} steps, and the most is {_MAX_STEPS}")
    return draft


def _with_value(path: Moves, value: str) -> Moves:
    last = path[-1]
    if last.values:
        typing = last.inputs[0], Input(a.Type(value))
        return *path[:-1], replace(last, values=((last.label, value),), inputs=typing)
    role = last.widget.role if last.widget and last.kind != "option" else None
    return *path[:-1], replace(last, label=value, inputs=(Input(last.inputs[0].action, Target(value, role)),))


def _value_of(move: Move) -> str:
    return move.values[0][1] if move.values else move.label


def _flipped(move: Move) -> Move:
    assert move.widget is not None
    return replace(move, widget=replace(move.widget, states=move.widget.states ^ {"checked"}))


def _can_be_joined(effect: Effect) -> bool:
    return not (effect.way.is_work or effect.way.last.kind in ("text", "form", "row"))


class Drafter:
    """Each method makes one kind of draft, or raises Refusal. None stands for a kind that the effect does not have."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self.effects = findings, findings.effects
        self.app, self._start = findings.explorer.app, findings.explorer.start
        self.joinable = [effect for effect in self.effects if _can_be_joined(effect)]
        self.proposed: dict[tuple[str, ...], list[Effect]] = {}
        """The effects that a teacher would join to the one with these keys."""

    def _instruction(self, asked: Sequence[tuple[Effect, Moves]], *, with_route: bool = True) -> str:
        ticks = self._findings.shows_ticks
        requests = [wording.request(effect, path, with_route=with_route, shows_ticks=ticks) for effect, path in asked]
        return wording.instruction(self.app.title, requests)

    def _straight(self, kind: Kind, effect: Effect, path: Moves, asked: list[Change]) -> Draft:
        shown = [Shown(move) for move in (*path, *effect.way.ending)]
        return Draft(kind, (effect,), self._instruction([(effect, path)]), shown, asked)

    def _any_value(self, effect: Effect) -> tuple[Moves, list[Change], list[list[str]]]:
        """The effect's path and changes, with marks where its values differ, and the table of those values."""
        way = effect.way
        if len(effect.ways) == 1 or len(way.asked) >= len(_MARKS):
            return way.node.path, way.asked, []
        results = [
            {change[:2]: "unset" if change.after is None else change.after for change in one.asked}
            for one in effect.ways
        ]
        rows = [
            [_value_of(one.last), *(result[change[:2]] for change in way.asked)]
            for one, result in zip(effect.ways, results, strict=True)
        ]
        marked = [change._replace(after=mark) for change, mark in zip(way.asked, _MARKS[1:], strict=False)]
        return _with_value(way.node.path, VALUE), marked, rows

    def with_route(self, effect: Effect) -> Draft:
        path, asked, rows = self._any_value(effect)
        return replace(self._straight("route", effect, path, asked), rows=rows)

    def without_route(self, effect: Effect) -> Draft | None:
        path, asked, rows = self._any_value(effect)
        instruction = self._instruction([(effect, path)], with_route=False)
        if all(move.kind == "select" for move in path[: effect.subject]):
            return None
        if self._is_elsewhere_too(effect):
            raise Refusal(f"{effect.label} is also the label of something else, so the instruction needs its route")
        places = demonstrating.tour([one for one in self.effects if one.way.is_work == effect.way.is_work])
        wrong = self._neighbour(effect)
        shown = [
            *demonstrating.search(effect, places),
            *(demonstrating.recovery(wrong.way.last, effect) if wrong else ()),
            *map(Shown, path[effect.subject :]),
            *demonstrating.look_at_the_result(path),
            *map(Shown, effect.way.ending),
        ]
        draft = Draft("search", (effect,), instruction, shown, asked, rows=rows, touches=(wrong,) if wrong else ())
        return _within_the_steps(draft, "a search for it")

    def _is_elsewhere_too(self, effect: Effect) -> bool:
        """Whether a widget with another effect has the same label."""

        def is_rival(node: Node) -> bool:
            is_alike = plain_name(node.path[-1].label) == plain_name(effect.label) and not node.only_looks
            changed = {change[:2] for change in node.own_changes} - self._findings.noise
            return is_alike and bool(changed) and changed.isdisjoint(change[:2] for change in effect.way.asked)

        others = (one for one in self.effects if one is not effect)
        has_namesake = any(plain_name(one.label) == plain_name(effect.label) for one in others)
        return has_namesake or any(map(is_rival, self._findings.explorer.nodes))

    def _neighbour(self, effect: Effect) -> Effect | None:
        """A box near the effect's widget, for some demonstrations to tick by mistake."""
        own = effect.way.node.path[effect.subject].widget
        if own is None or effect.place.outcome.screen.menu or hashed(effect.keys) % _RECOVERS_ONE_IN:
            return None
        boxes = [one for one in self._others(effect) if one.place is effect.place and one.way.last.kind == "toggle"]
        return min(boxes, key=lambda one: abs((one.way.last.widget or own).box[1] - own.box[1]), default=None)

    def _others(self, effect: Effect) -> list[Effect]:
        """The settings that can be changed beside this one, in an order that is random but always the same."""
        apart = [one for one in self.joinable if {*one.keys}.isdisjoint(effect.keys)]
        return sorted(apart, key=lambda one: hashed(effect.keys, one.keys))

    def _left_by(self, way: Way) -> State:
        paths = {change.path for change in way.asked if change.key}
        return {path: file for path, file in way.recording.after.items() if path in paths}

    def reverse(self, effect: Effect) -> Draft | None:
        way, path = effect.way, effect.way.node.path
        if way.is_work or not all(way.recording.is_settings(change.path) for change in way.asked):
            return None
        if way.last.kind == "toggle":
            path = *path[:-1], _flipped(way.last)
        elif way.last.kind in ("option", "pick", "number") and way.last.before:
            path = _with_value(path, way.last.before)
        else:
            return None
        written = {change[:2]: change.after for change in way.node.inherited}

        def undone(change: Change) -> Change:
            """A key that was unset is written when it is set back."""
            was = written.get(change[:2], change.before)
            return change._replace(before=change.after, after=_OPPOSITES.get(change.after) if was is None else was)

        asked = list(map(undone, way.asked))
        return replace(self._straight("reverse", effect, path, asked), files=self._left_by(way))

    def varied(self, effect: Effect) -> Draft | None:
        """The same task, in an application that has another of its settings changed."""
        others = self._others(effect)
        if effect.way.is_work or not others:
            return None
        other = next((one for one in others if one.place is effect.place), others[0])
        return replace(self.with_route(effect), kind="varied", files=self._left_by(other.way))

    def joined(self, effect: Effect) -> Draft | None:
        if not _can_be_joined(effect):
            return None
        effects, proposed = [effect], self.proposed.get(effect.keys)
        most = 1 + len(proposed) if proposed else 2 + hashed(effect.keys, "three") % 2
        for other in proposed or self._others(effect):
            if len(effects) < most and all({*other.keys}.isdisjoint(one.keys) for one in effects):
                effects.append(other)
        if len(effects) == 1:
            return None
        # No route names the page on which a dialog opens, so that page comes before any tab has hidden it.
        effects.sort(key=lambda one: len(one.place.path))
        paths = [(one, one.way.node.path) for one in effects]
        shown = demonstrating.one_after_another(effects)
        asked = [change for one in effects for change in one.way.asked]
        draft = Draft("joined", tuple(effects), self._instruction(paths), shown, asked)
        return _within_the_steps(draft, "the joined task")

    def templates(self, draft: Draft) -> Iterator[tuple[dict[str, Any], State, Parameters]]:
        """A draft's fields, files and parameters: first with all the parameters that it may have, then with fewer."""
        fixed, start = Parameters((), Data({})), self._start.files
        data = Data({path: file if file and inline_form(path, file, fixed) else None for path, file in start.items()})
        name = [Parameter(samples.NAME, is_in_files=True)] if start else []
        words = [Parameter(word, holds(data.text, word)) for word in (*TYPED_WORDS, samples.WORD)]
        named = [one for one in words if holds(draft.instruction, one.value)]
        named = [one for one in named if one.is_in_files or one.value != samples.WORD or not start]
        for chosen in dict.fromkeys((tuple(name + named), tuple(name))):
            params = _Values(chosen, data, draft.rows)
            fields = self._start.fields(draft.instruction, params) | self._judging(draft, params)
            if draft.rewordings:
                fields["instruction"] = [fields["instruction"], *map(params.asked, draft.rewordings)]
            yield fields | {"expert": demonstrating.written(draft.shown, params)}, start | draft.files, params

    def _judging(self, draft: Draft, params: Parameters) -> dict[str, Any]:
        """The `check` and `allow`. What earlier moves wrote may be there or not, and noise may be anything."""
        ways, asked = [effect.way for effect in draft.effects], {change[:2] for change in draft.asked}
        guards, files = self._guards(draft)
        after = {path: file for way in ways[1:] for path, file in self._left_by(way).items()}
        recording = replace(ways[0].recording, after=ways[0].recording.after | after | files)
        beside = [change for way in ways for change in way.node.changes if change[:2] not in asked]
        optional = [one for one in beside if one[:2] not in self._findings.noise and recording.is_settings(one.path)]
        optional = [one for one in optional if one.key and not ways[0].is_work]
        noise = [*self._findings.noisy, *(one for one in beside if one not in optional)]
        effect = captured.Effect([*draft.asked, *guards], list(dict.fromkeys(noise)))
        check = captured.check_of(recording, effect, params, exact=True)
        for one in optional:
            values = ["unset" if value is None else params.asked(value) for value in (one.before, one.after)]
            settings = check.setdefault(params.asked(one.path), {}).setdefault("settings", {})
            settings[one.key.replace("$", "$$")] = values
        return {"check": check, "allow": captured.allowed(recording, effect)}

    def _guards(self, draft: Draft) -> tuple[list[Change], State]:
        """Keys that must stay as they are, and their files.

        A file that idle runs do not show to hold settings is compared by its keys only if the check names one.
        Without that, allowing its noise would allow every setting in it.
        """
        guards, files = {}, State()
        noisy = {change.path for change in self._findings.noisy} - {change.path for change in draft.asked}
        for way in (effect.way for effect in self.effects if not effect.way.is_work):
            for change in way.asked:
                is_unknown = change.path in noisy and change.path not in way.recording.noise.settings
                if (
                    is_unknown
                    and change.key
                    and change.path not in draft.files
                    and way.recording.is_settings(change.path)
                ):
                    guards[change.path] = change._replace(after=change.before)
                    files[change.path] = way.recording.after[change.path]
        return list(guards.values()), files
