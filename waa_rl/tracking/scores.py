"""Success rates with their uncertainty."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from waa_rl.episode import Group

_Z = 1.959964  # a 95% interval
_MOST_ROWS = 30


def wilson(successes: int, episodes: int) -> tuple[float, float]:
    """Wilson's interval, which stays honest at 0% and 100% and with few episodes."""
    centre = successes + _Z**2 / 2
    spread = _Z * math.sqrt(successes * (episodes - successes) / episodes + _Z**2 / 4)
    return max(0.0, (centre - spread) / (episodes + _Z**2)), min(1.0, (centre + spread) / (episodes + _Z**2))


def _rate(groups: Sequence[Group]) -> dict[str, Any]:
    outcomes = [episode.success for group in groups for episode in group.episodes]
    low, high = wilson(sum(outcomes), len(outcomes)) if outcomes else (None, None)
    return {
        "success": sum(outcomes) / len(outcomes) if outcomes else None,
        "low": low,
        "high": high,
        "episodes": len(outcomes),
        "faults": sum(len(group.faults) for group in groups),
    }


def tally(groups: Sequence[Group]) -> dict[str, Any]:
    """Success overall and for each task. Tasks that pay for FAIL alone also get a rate of their own."""
    by_task, by_kind = defaultdict(list), defaultdict(list)
    for group in groups:
        by_task[group.task.id].append(group)
        by_kind["infeasible" if group.task.infeasible else "feasible"].append(group)
    kinds = {kind: _rate(members) for kind, members in by_kind.items()} if "infeasible" in by_kind else {}
    return _rate(groups) | kinds | {"tasks": {task: _rate(members) for task, members in by_task.items()}}


def table(scores: dict[str, Any]) -> str:
    rows = dict(scores["tasks"]) if len(scores["tasks"]) <= _MOST_ROWS else {}
    rows |= {f"({kind})": scores[kind] for kind in ("feasible", "infeasible") if kind in scores} | {"(all)": scores}
    width = max(map(len, rows))
    lines = [f"{'task':<{width}}  success  95% interval  episodes  faults"]
    for name, rate in rows.items():
        value = "{success:7.2f}  {low:4.2f} to {high:4.2f}".format(**rate) if rate["episodes"] else "not scored"
        lines.append(f"{name:<{width}}  {value:<21}  {rate['episodes']:8}  {rate['faults']:6}")
    return "\n".join(lines)


def collection_table(tasks: dict[str, dict[str, int]]) -> str:
    """Of many tasks, only those with no success are listed."""
    rows = {task: row for task, row in tasks.items() if len(tasks) <= _MOST_ROWS or not row["successes"]}
    columns = "episodes", "successes", "turns", "faults"
    total = {column: sum(row[column] for row in tasks.values()) for column in columns}
    rows = dict(list(rows.items())[:_MOST_ROWS]) | {"(all)": total}
    width = max(map(len, rows))
    lines = [f"{task:<{width}}" + "".join(f"{row[column]:11}" for column in columns) for task, row in rows.items()]
    return "\n".join([f"{'task':<{width}}" + "".join(f"{column:>11}" for column in columns), *lines])


def validation_line(scores: dict[str, Any]) -> str:
    def change(name: str) -> str:
        return f"{scores[name]:.2f}" + (f" (untaught {before[name]:.2f})" if (before := scores["before"]) else "")

    return (
        f"On {scores['turns']} turns of {scores['episodes']} held-out demonstration(s): "
        f"action accuracy {change('accuracy')}, loss {change('loss')}."
    )


def grounding_table(scores: dict[str, Any]) -> str:
    rows = scores["applications"] | {"(all)": scores}
    width = max(map(len, ["application", *rows]))
    lines = [f"{'application':<{width}}  inside  95% interval  best fixed spot  other screen  questions  no click"]
    for name, row in rows.items():
        other = "-" if row["other_screen"] is None else f"{row['other_screen']:.2f}"
        rate = "{success:6.2f}  {low:4.2f} to {high:4.2f}  {fixed_spot:15.2f}".format(**row)
        lines.append(f"{name:<{width}}  {rate}  {other:>12}  {row['questions']:9}  {row['no_click']:8}")
    return "\n".join(lines)
