"""A night's plan: the time, episodes and updates of each stage, and what limits them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from waa_rl.console import duration
from waa_rl.modes.overnight.demonstrating import Collecting
from waa_rl.modes.overnight.recipe import Recipe
from waa_rl.modes.overnight.stage import Stage
from waa_rl.preflight.speeds import Cost


@dataclass(frozen=True)
class Row:
    name: str
    text: str
    cost: Cost = field(default_factory=Cost)
    status: str = ""
    """`done` or `skipped`, for a stage that has no cost to come."""


def rows(stages: Sequence[Stage]) -> list[Row]:
    recipe, found = stages[0].recipe, []
    room = recipe.room()
    for stage in stages:
        record = recipe.night.stages[stage.name]
        if record.status == "done":
            found.append(Row(stage.name, record.note, status="done"))
        elif reason := stage.reason_to_skip():
            found.append(Row(stage.name, reason, status="skipped"))
        else:
            cost = stage.forecast(room)
            if stage.runs_beside:
                saved = Cost(min(cost.seconds, found[-1].cost.seconds))
                cost, room = cost - saved, room + saved
            if stage.takes_room:
                room -= cost
            is_squeezed_out = stage.takes_room and cost == Cost()
            note = " It gets only what the stages before it leave." if is_squeezed_out else ""
            found.append(Row(stage.name, stage.purpose() + note, cost))
    return found


def in_words(stages: Sequence[Stage]) -> str:
    recipe, planned = stages[0].recipe, rows(stages)
    cap = f" and {recipe.config.overnight.episodes} episodes" if recipe.config.overnight.episodes else ""
    total = sum((row.cost for row in planned), Cost())
    lines = [
        f"The plan for {recipe.config.overnight.hours:g} hour(s){cap}, from {recipe.speeds().basis}.",
        f"{'':<13}{'time':>9}{'episodes':>10}{'updates':>9}",
        *(f"  {number}. {row.name:<8}{_columns(row)}  {row.text}" for number, row in enumerate(planned, 1)),
        f"{'in all':>11}  {_columns(Row('', '', total))}  Training ends sooner if it can gain nothing more.",
        _limit(recipe, total, next(row.cost for row in planned if row.name == Collecting.name)),
    ]
    return "\n".join(lines)


def _columns(row: Row) -> str:
    time = row.status or (duration(row.cost.seconds) if row.cost.seconds else "")
    return f"{time:>9}{int(row.cost.episodes) or '':>10}{row.cost.updates or '':>9}"


def _limit(recipe: Recipe, total: Cost, collecting: Cost) -> str:
    """Compare the time for which the desktops are needed with the time for which the model is."""
    speeds, config = recipe.speeds(), recipe.config
    device = "GPU" if config.hardware.gpus else "CPU"
    playing = collecting.seconds + (total - collecting).episodes * speeds.episode
    sampled = total if recipe.teacher and recipe.teacher.local else total - collecting
    computing = sampled.episodes * speeds.sampling + total.updates * config.sft.batch_size * speeds.training
    desktops = len(config.env.desktops())
    needs = f"the {desktops} desktop(s) work for {duration(playing)}, and the model for {duration(computing)}"
    if config.env.instant or computing >= playing:
        return f"The {device} is the limit: {needs}."
    return f"The desktops are the limit, and not the {device}: {needs}."
