"""Writes the page. Text from tasks and models reaches it only escaped, or as JSON that the script sets as text."""

import base64
import hashlib
import json
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import yaml

from waa_rl.config.schema import ReportConfig
from waa_rl.files import read_text, write_atomic
from waa_rl.tracking import benchmark
from waa_rl.tracking.console import duration
from waa_rl.tracking.night import EVALUATIONS, STAGES, Night
from waa_rl.tracking.report import compare, curves
from waa_rl.tracking.report.findings import findings
from waa_rl.tracking.report.gallery import Gallery, Side
from waa_rl.tracking.report.runs import AXES, StoredRun, is_run
from waa_rl.tracking.run_directory import NIGHT
from waa_rl.tracking.secrets import without_secrets
from waa_rl.tracking.verdict import Verdict

_HERE = Path(__file__).parent
NAME = "report.html"
_SCRIPTS = "report.js", "charts.js", "episodes.js"


def _write(folder: Path, template: str, data: dict[str, Any], name: str = NAME, **fields: Any) -> Path:
    plotting = [(files("plotly") / "package_data/plotly.min.js").read_text("utf-8")] if data["charts"] else []
    scripts = [*plotting, "".join((_HERE / name).read_text("utf-8") for name in _SCRIPTS)]
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(_HERE), autoescape=True)
    page = templates.get_template(template).render(
        title="/".join(folder.resolve().parts[-2 if folder.name.isdigit() else -1 :]),
        scripts=scripts,
        allowed=" ".join(f"'sha256-{digest}'" for digest in hashes),
        data=json.dumps(data).replace("<", "\\u003c"),
        **fields,
    )
    write_atomic(folder / name, page.encode(errors="replace"), durable=False)
    return folder / name


def _changes(verdict: Verdict) -> dict[str, float]:
    return {task: row["difference"] for task, row in verdict.tasks.items()}


def write_run(folder: Path, settings: ReportConfig) -> Path:
    if (folder / NIGHT).exists():
        return _write_night(Night.read(folder), settings)
    run, shown, episodes = StoredRun.read(folder), Gallery(folder, settings.max_mb * 2**20), folder / "episodes"
    if run.verdict and settings.groups:
        sides = Side(episodes, 0, "Before"), Side(episodes, run.scores["step"], "After")
        shown.add_pairs(*sides, _changes(run.verdict))
    shown.add_groups(episodes, settings.groups)
    unit = {"collect": "episode", "act": "instruction"}.get(run.summary.get("mode", ""), "step")
    data: dict[str, Any] = {"charts": curves.of_run(run), "unit": unit} | shown.data()
    return _write(
        folder,
        "run.html",
        data,
        run=run,
        verdict=run.verdict,
        sides=("Before", "After"),
        pairs=shown.pairs,
        remarks=benchmark.remarks,
        axes={axis: AXES[axis] for axis in run.axes()} if data["charts"] else {},
        findings=findings(run),
        episodes=len(data["episodes"]),
        prompt=read_text(prompt) if (prompt := folder / "prompt.txt").exists() else "",
        settings=yaml.safe_dump(without_secrets(run.config), sort_keys=False, allow_unicode=True),
    )


def _write_night(night: Night, settings: ReportConfig) -> Path:
    shown, scores = Gallery(night.path, settings.max_mb * 2**20), night.scores()
    if (verdict := night.verdict()) and settings.groups:
        first, *_, last = (Side(night.folder(name) / "episodes", 0, EVALUATIONS[name], f"{name}-") for name in scores)
        shown.add_pairs(first, last, _changes(verdict))
    data: dict[str, Any] = {"charts": []} | shown.data()
    return _write(
        night.path,
        "night.html",
        data,
        run=StoredRun.read(night.path),
        night=night,
        scores=scores,
        gains=night.gains(),
        verdict=verdict,
        titles=EVALUATIONS,
        links={name: f"./{night.folder(name).name}/{NAME}" for name in STAGES if (night.folder(name) / NAME).exists()},
        duration=duration,
        pairs=shown.pairs,
        episodes=len(data["episodes"]),
    )


def write_comparison(
    folder: Path, first: StoredRun, second: StoredRun, verdict: Verdict, warnings: list[str], settings: ReportConfig
) -> Path:
    shown, runs = Gallery(folder, settings.max_mb * 2**20), {"A": first, "B": second}
    before, after = (Side(run.path / "episodes", run.scores["step"], name, f"{name}-") for name, run in runs.items())
    shown.add_pairs(before, after, _changes(verdict))
    data: dict[str, Any] = {"charts": []} | shown.data()
    fields = {"verdict": verdict, "sides": tuple(runs), "pairs": shown.pairs, "episodes": len(data["episodes"])}
    return _write(folder, "comparison.html", data, NAME, runs=runs, warnings=warnings, **fields)


def write_demonstrations(folder: Path, sources: list[str], recordings: list[dict[str, Any]]) -> Path:
    data = {"charts": [], "recordings": recordings}
    return _write(folder, "demonstrations.html", data, "demonstrations.html", sources=sources, shown=len(recordings))


def runs_in(folder: Path) -> list[StoredRun]:
    paths = [path for path in folder.iterdir() if is_run(path)] if folder.is_dir() else []
    return [StoredRun.read(path) for path in sorted(paths, key=lambda path: (len(path.name), path.name))]


def write_sweep(folder: Path, runs: list[StoredRun]) -> Path:
    variants = compare.variants(runs)
    trained = [run for run in runs if len(run.rows) > 1]
    return _write(
        folder,
        "sweep.html",
        {"charts": curves.of_sweep(variants) if trained else []},
        axes={axis: name for axis, name in AXES.items() if trained and all(axis in run.axes() for run in trained)},
        variants=variants,
        spread=compare.spread,
        lead=compare.lead(variants),
        findings=findings,
        link=lambda run: f"./{quote(run.path.name)}/{NAME}" if (run.path / NAME).exists() else None,
    )
