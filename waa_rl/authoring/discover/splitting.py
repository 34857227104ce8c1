"""Splits discovered templates by effect, so that no wording or route of a held-out change is trained on."""

from collections import defaultdict
from dataclasses import dataclass

from scipy.cluster.hierarchy import DisjointSet

from waa_rl.authoring.audit import Entry
from waa_rl.authoring.discover.record import Record
from waa_rl.envs.linux.widgets import plain_name
from waa_rl.envs.templates.params import hashed

_HELD_OUT_ONE_IN = 4
_NEW_COMBINATION_ONE_IN = 3


@dataclass(frozen=True)
class Split:
    """The ids of templates."""

    train: list[str]
    with_route: list[str]
    without_route: list[str]
    """These two ask for held-out effects."""
    new_values: list[str]
    """Training templates whose held-out variants ask for a value that no training task does."""
    new_combinations: list[str]
    """These join trained effects, and are not trained on."""


def _marks(effect: Entry) -> list[str]:
    return [*effect["keys"], f"label: {plain_name(effect['label'])}"]


def _held_out_marks(record: Record, seed: int) -> set[str]:
    """Effects that share a key, or a label in any application, are near copies, and so stay on one side."""
    marks = DisjointSet(mark for effect in record.effects for mark in _marks(effect))
    for first, *others in map(_marks, record.effects):
        for mark in others:
            marks.merge(first, mark)
    by_app = defaultdict(list)
    for family in sorted(marks.subsets(), key=lambda family: hashed(seed, min(family))):
        by_app[next(effect["app"] for effect in record.effects if effect["keys"][0] in family)].append(family)
    return {mark for own in by_app.values() for family in own[1::_HELD_OUT_ONE_IN] for mark in family}


def split(record: Record, seed: int) -> Split:
    held_out = _held_out_marks(record, seed)

    def is_held_out(effect: Entry) -> bool:
        return not held_out.isdisjoint(_marks(effect))

    def unseen(kind: str) -> list[str]:
        return [one["id"] for one in templates if one["kind"] == kind and is_held_out(one["asks_for"][0])]

    templates = sorted(record.templates, key=lambda template: str(template["id"]))
    free = [one for one in templates if not any(map(is_held_out, one["asks_for"] + one["touches"]))]
    joined: dict[str, list[str]] = defaultdict(list)  # The same effects may have been joined in two orders.
    for one in (one for one in free if one["kind"] == "joined"):
        joined[repr(sorted(effect["keys"] for effect in one["asks_for"]))].append(one["id"])
    shuffled = sorted(joined, key=lambda key: hashed(seed, key))
    combinations = [name for key in shuffled[1::_NEW_COMBINATION_ONE_IN] for name in joined[key]]
    train = [one for one in free if one["id"] not in combinations]
    # A joined task has one fixed value, which may be the one that its effect's own template holds out.
    fixed = [effect for one in train if one["kind"] == "joined" for effect in one["asks_for"]]
    values = [
        one["id"] for one in train if one["kind"] == "route" and one["has_values"] and one["asks_for"][0] not in fixed
    ]
    return Split([one["id"] for one in train], unseen("route"), unseen("search"), values, combinations)
