"""How success on unseen effects grows with the number of effects that are taught, for an equal number of updates.

python benchmarks/unseen_effects.py outputs/discovery outputs/curve 10 30 100 env.apps=my_apps

The first folder is a run of mode=discover. The expert demonstrates each training template once. Each model is then
taught the templates of so many effects, and plays every held-out effect with its route and without.
The settings are those of experiments=learn_app. A finished part is not run again.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from common import config_of, run_once
from matplotlib.figure import Figure

from waa_rl.authoring.discover.admitting import TEMPLATES
from waa_rl.authoring.discover.record import Record
from waa_rl.authoring.discover.splitting import split
from waa_rl.config.schema import PolicyConfig
from waa_rl.envs.templates.params import hashed
from waa_rl.evaluation.scores import rate
from waa_rl.modes.discover import check_discovery
from waa_rl.modes.overnight.recipe import Recipe
from waa_rl.runs.evaluations import read_result
from waa_rl.runs.night import Night

Curves = dict[str, dict[int, dict[str, Any]]]


def plot(curves: Curves, path: Path) -> None:
    axes = (figure := Figure(figsize=(5, 3), layout="constrained")).subplots()
    for title, points in curves.items():
        success, low, high = ([scores[key] for scores in points.values()] for key in ("success", "low", "high"))
        axes.plot(list(points), success, "o-", label=title)
        axes.fill_between(list(points), low, high, alpha=0.15)
        axes.set(xscale="log", ylim=(0, 1), xlabel="Effects taught", ylabel="Success on unseen effects")
        axes.set_xticks(list(points), list(map(str, points)))
    axes.legend(loc="upper left")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("discovery", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("words", nargs="+", help="numbers of effects, and then settings")
    parser.add_argument("--steps", type=int, default=500, help="the updates of each teaching")
    parser.add_argument("--only", type=int, help="teach only this one of the numbers")
    arguments = parser.parse_args()
    sizes = [int(word) for word in arguments.words if word.isdigit()]
    record, out = Record.read(arguments.discovery), arguments.out.resolve()
    settings = [word for word in arguments.words if not word.isdigit()]
    config = config_of("experiments=learn_app", f"discover.apps=[{','.join(record.paths)}]", *settings)
    chosen, templates = split(record, config.seed), str(arguments.discovery.resolve() / TEMPLATES)
    held_out = chosen.with_route + chosen.without_route
    env = replace(check_discovery(config), templates=templates, task_ids=chosen.train, eval_task_ids=held_out)
    recipe = Recipe(replace(config, env=env), None, Night(out), None)

    effect_of = {one["id"]: one["id"].partition("--")[0] for one in record.templates if one["kind"] != "joined"}
    effects = sorted({effect_of[name] for name in chosen.train if name in effect_of}, key=hashed)
    shown: list[str] = []
    curves: Curves = defaultdict(dict)
    for fewer, size in zip([0, *sizes], sizes, strict=False):
        names = [name for name in chosen.train if effect_of.get(name) in effects[fewer:size]]
        folder = out / f"2-collect-{size}"
        collecting = recipe.settings(folder, "collect", PolicyConfig(agent="expert"))
        trainer, collect = replace(collecting.trainer, only_tasks=names), replace(config.collect, episodes=len(names))
        run_once(replace(collecting, trainer=trainer, collect=collect), folder)
        shown.append(str(folder))
        if arguments.only not in (None, size):
            continue

        taught = out / f"3-teach-{size}"
        teaching = recipe.settings(taught, "sft", recipe.student())
        trainer = replace(teaching.trainer, steps=arguments.steps, lr=config.overnight.teach_lr, save_every=100)
        run_once(replace(teaching, trainer=trainer, sft=replace(config.sft, data=shown[:], epochs=None)), taught)

        folder = out / f"7-final-{size}"
        judging = recipe.settings(folder, "eval", replace(recipe.student(), lora_checkpoint=str(taught)))
        run_once(replace(judging, trainer=replace(judging.trainer, eval_episodes=len(held_out))), folder)
        outcomes = read_result(folder, 0).outcomes
        for title, ids in (("with the route", chosen.with_route), ("without it", chosen.without_route)):
            scores = rate([outcome for outcome in outcomes if outcome.task in ids])
            curves[title][min(size, len(effects))] = scores
            print(f"{size} effects, {title}: {scores['success']:.2f} of {scores['episodes']}", flush=True)
    plot(curves, out / "curve.png")


if __name__ == "__main__":
    main()
