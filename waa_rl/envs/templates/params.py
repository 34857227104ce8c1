"""A template's parameters: which values are held out, and the values of one variant."""

import ast
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

from simpleeval import InvalidExpression, SimpleEval

from waa_rl.envs.templates.checks import NUMBER
from waa_rl.envs.templates.source import NAME, Node
from waa_rl.envs.templates.words import KINDS
from waa_rl.errors import brief, suggest
from waa_rl.limits import MAX_PARAMS

_HELD_OUT_ONE_IN = 4
_LONGEST_LISTED = 1000  # a longer range is split by a hash of each number, and is never written out
_RANGE = re.compile(r"(-?\d{1,12}) *\.\. *(-?\d{1,12})")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (min, max, abs)},
    "round": lambda number, digits=0: round(number, max(-15, min(15, digits))),
    "len": lambda value: len(str(value)),
    "upper": lambda value: str(value).upper(),
    "lower": lambda value: str(value).lower(),
    "title": lambda value: str(value).title(),
}

Row = tuple[str, ...]


def hashed(*parts: object) -> int:
    """Our source of chance, as `random` does not promise the same draws in every release of Python."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8])


@lru_cache(4096)
def _rank(value: str) -> int:
    return hashed(value)


@dataclass(frozen=True)
class _Drawn:
    names: tuple[str, ...]
    rows: tuple[Row, ...] | range
    """A row is known, and held out, by its first value."""
    node: Node

    def row(self, index: int) -> Row:
        row = self.rows[index % len(self.rows)]
        return (str(row),) if isinstance(row, int) else row


class Params:
    def __init__(self, node: Node | None) -> None:
        self._drawn: list[_Drawn] = []
        self._derived: list[tuple[str, Node]] = []
        self._choices: dict[str, tuple[str, list[Node]]] = {}  # by name: the key of its pick, and its alternatives
        self._held_out: dict[str, bool] = {}
        taken = {"home"}
        for key, value in node.pairs() if node and node.value else ():
            names = tuple(name.strip() for name in key.written.split(","))
            for name in names:
                if not re.fullmatch(NAME, name):
                    raise key.error(f"{brief(name)} cannot name a parameter. Use lower-case letters, digits and _.")
                if name in taken:
                    raise key.error(f"the name {brief(name)} is taken. Choose another.")
                taken.add(name)
            if len(taken) > MAX_PARAMS + 1:
                raise key.error(f"a template has at most {MAX_PARAMS} parameters.")
            self._add(names, value)
        self._split()

    @property
    def holds_out(self) -> bool:
        return bool(self._drawn)

    def _add(self, names: tuple[str, ...], node: Node) -> None:
        rows: tuple[Row, ...] | range
        if not node.is_text and not node.is_list:
            alternatives = _rows(node.fields(["one_of"], ["one_of"])["one_of"], names)
            for place, name in enumerate(names):
                self._choices[name] = f"_{names[0]}", [row[place] for row in alternatives]
                self._derived.append((name, node))
            return
        if node.is_list and not all(item.is_text for item in node.items()):
            rows = tuple(tuple(map(_constant, row)) for row in _rows(node, names))
            self._drawn.append(_Drawn(names, rows, node))
            return
        if node.is_list:
            rows = tuple((_constant(item),) for item in node.items())
        elif node.written.startswith("=") or node.names():
            self._derived += [(name, node) for name in names]
            return
        elif ends := _RANGE.fullmatch(node.written):
            rows = range(int(ends[1]), int(ends[2]) + 1)
            rows = rows if len(rows) > _LONGEST_LISTED else tuple((str(number),) for number in rows)
        elif (kind := node.written.casefold()) in KINDS:
            rows = tuple((value,) for value in KINDS[kind])
        else:
            raise node.error(
                f"{brief(node.written)} is no kind of parameter.{suggest(kind, KINDS)} Write {', '.join(KINDS)}, "
                "a range such as 10..99, a list such as [red, green, blue], or = and an expression."
            )
        self._drawn += [_Drawn((name,), rows, node) for name in names]

    def _split(self) -> None:
        """Each value has one side in the whole template. Short lists choose first, as they have least room."""
        values = {id(d): frozenset(row[0] for row in d.rows) for d in self._drawn if not isinstance(d.rows, range)}
        users = Counter(values.values())
        for drawn in sorted((d for d in self._drawn if id(d) in values), key=lambda d: len(values[id(d)])):
            own = values[id(drawn)]
            needed = sum(number for other, number in users.items() if other <= own)
            lacking = max(needed, len(own) // _HELD_OUT_ONE_IN) - sum(self._held_out.get(v, False) for v in own)
            for place, value in enumerate(sorted(own - self._held_out.keys(), key=_rank)):
                self._held_out[value] = place < lacking
            sides = Counter(self._held_out[value] for value in own)
            if min(sides[True], sides[False]) < needed:
                raise drawn.node.error(
                    f"`{drawn.names[0]}` has too few values: give it at least {max(2 * needed, len(own) + 1)}. "
                    "Some are held out, and the parameters of one variant all differ."
                )

    def _is_held_out(self, value: str) -> bool:
        return self._held_out[value] if value in self._held_out else _rank(value) % _HELD_OUT_ONE_IN == 0

    def draw(self, seed: object, *, held_out: bool, home: str) -> dict[str, str]:
        values, used = {"home": home}, set()
        for drawn in sorted(self._drawn, key=lambda d: len(d.rows)):
            for attempt in count():
                row = drawn.row(hashed(seed, drawn.names, attempt))
                if row[0] not in used and self._is_held_out(row[0]) == held_out:
                    break
                if attempt > 100 * _LONGEST_LISTED:
                    raise drawn.node.error(f"other parameters use up the values of `{drawn.names[0]}`. Add more.")
            used.add(row[0])
            values |= zip(drawn.names, row, strict=True)
        values |= {pick: str(hashed(seed, pick) % len(nodes)) for pick, nodes in self._choices.values()}
        return self.derive(values, {})

    def derive(self, values: dict[str, str], swapped: dict[str, str]) -> dict[str, str]:
        """With the computed parameters, which follow those that are swapped."""
        derived = {name for name, _ in self._derived}
        values = {name: value for name, value in (values | swapped).items() if name not in derived}
        for name, node in self._derived:
            computed = node.is_text and node.written.startswith("=")
            if name in self._choices:
                pick, nodes = self._choices[name]
                node = nodes[int(values[pick])]
            node = node.given(values)
            values[name] = swapped[name] if name in swapped else _compute(node) if computed else node.text()
        return values

    def each_listed_value(self, values: dict[str, str]) -> Iterator[dict[str, str]]:
        """`values`, with each value of the template's own lists in turn, so that a bad one shows at once."""
        for pick, nodes in dict(self._choices.values()).items():
            yield from (self.derive(values, {pick: str(index)}) for index in range(min(len(nodes), 100)))
        for drawn in self._drawn:
            for index in range(min(len(drawn.rows), 100) if drawn.node.is_list else 0):
                if drawn.row(index)[0] not in values.values():
                    yield self.derive(values, dict(zip(drawn.names, drawn.row(index), strict=True)))


def _rows(node: Node, names: tuple[str, ...]) -> list[list[Node]]:
    for item in node.items() or [node]:
        if not item.value or len(item.items()) != len(names):
            raise item.error(f"each row needs one value for each of: {', '.join(names)}.")
    return [item.items() for item in node.items()]


def _constant(node: Node) -> str:
    if node.names():
        raise node.error("a list of values cannot use a parameter. Use {one_of: [...]}, or $$ for a dollar sign.")
    return node.text()


def _compute(node: Node) -> str:
    def typed(text: str) -> str | int | float:
        return text if not NUMBER.fullmatch(text) else float(text) if "." in text else int(text)

    evaluator = SimpleEval(functions=_FUNCTIONS, names={name: typed(value) for name, value in node.params.items()})
    del evaluator.nodes[ast.Attribute], evaluator.operators[ast.Pow], evaluator.operators[ast.LShift]
    try:
        tree = ast.parse(re.sub(rf"\$({NAME})", r"\1", node.written[1:].strip()), mode="eval")
        for name in (part.id for part in ast.walk(tree) if isinstance(part, ast.Name)):
            if name not in (known := [*node.params, *_FUNCTIONS]):
                raise node.error(f"{brief(name)} is no function, and no parameter above.{suggest(name, known)}")
        result = evaluator.eval("", tree.body)
        if isinstance(result, bool):
            return str(result).lower()
        return f"{result + 0:.10f}".rstrip("0").rstrip(".") if isinstance(result, float) else str(result)
    except (InvalidExpression, SyntaxError, ArithmeticError, TypeError, ValueError, LookupError, RecursionError) as e:
        raise node.error(f"{brief(node.written)} cannot be computed: {str(e)[:100]}.") from None
