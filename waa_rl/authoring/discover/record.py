"""`discovered.json`: the effects that were admitted, their templates, and what was rejected."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import jinja2

from waa_rl.authoring.audit import Entry
from waa_rl.authoring.discover.drafts import Draft
from waa_rl.authoring.discover.effects import Effect, Findings, route_of
from waa_rl.envs.apps import App
from waa_rl.envs.templates.params import hashed
from waa_rl.errors import UserError
from waa_rl.files import check_format, read_json, write_atomic, write_json

FILE = "discovered.json"
FORMAT = 1


def _keys(app: str, effect: Effect) -> list[str]:
    return [f"{app}: {key}" for key in effect.keys]


@dataclass
class Record:
    effects: list[Entry] = field(default_factory=list)
    templates: list[Entry] = field(default_factory=list)
    rejected: list[Entry] = field(default_factory=list)
    paths: dict[str, dict[str, int]] = field(default_factory=dict)
    seconds: float = 0.0
    is_complete: bool = False
    """Whether nothing is left to explore or to audit."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """The keys of each effect that has been given a name, admitted or not. A resumed discovery keeps the names."""
    apps: dict[str, int] = field(default_factory=dict)
    """A hash of each application's file, with which its templates were audited."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / FILE).exists():
            return cls()
        stored = read_json(folder / FILE)
        check_format(stored.pop("format", None), FORMAT, folder / FILE)
        return cls(**stored)

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, {"format": FORMAT} | vars(self))

    def keep_to(self, app: App) -> None:
        """An audit says nothing about an application that starts otherwise, or has other noise."""
        mark = hashed(*app.mark)
        is_audited = any(entry["app"] == app.name for entry in self.templates)
        if is_audited and self.apps.get(app.name, mark) != mark:
            raise UserError(
                f"{app.file} has been edited since its tasks were audited. Undo the edit to go on here, or discover "
                "in a new directory."
            )
        self.apps[app.name] = mark

    def name_of(self, app: str, effect: Effect, new_name: Callable[[list[str]], str]) -> str:
        keys = _keys(app, effect)
        name = next((name for name, own in self.names.items() if own == keys), None) or new_name(list(self.names))
        self.names[name] = keys
        return name

    def has_effect(self, app: str, effect: Effect) -> bool:
        return any(entry["keys"] == _keys(app, effect) for entry in self.effects)

    def has_tried(self, name: str) -> bool:
        return any(entry.get("id") == name for entry in (*self.templates, *self.rejected))

    def admit(self, name: str, app: str, draft: Draft, found: Entry) -> None:
        def described(effect: Effect) -> Entry:
            return {"label": effect.label, "keys": _keys(app, effect)}

        about = {"asks_for": list(map(described, draft.effects)), "touches": list(map(described, draft.touches))}
        has_values = bool(draft.rows) or draft.effects[0].way.last.kind == "text"
        self.templates.append({"id": name, "app": app, "kind": draft.kind, "has_values": has_values} | found | about)
        if draft.kind == "route":
            (effect,) = draft.effects
            facts = {"on": "files" if effect.way.is_work else "settings", "values": len(effect.ways)}
            where = {"route": route_of(effect.way.node.path), "changes": list(map(str, effect.way.asked))[:20]}
            self.effects.append({"id": name, "app": app} | described(effect) | facts | where)

    def reject(self, name: str, app: str, route: str, reason: str) -> None:
        self.rejected.append({"id": name, "app": app, "route": route, "reason": reason})

    def note_dead_ends(self, findings: Findings) -> None:
        """Replace the application's paths that gave no draft. Further exploring can change which those are."""
        app = findings.explorer.app.name
        self.rejected = [entry for entry in self.rejected if "id" in entry or entry["app"] != app]
        self.rejected += ({"app": app, "route": route_of(n.path), "reason": reason} for n, reason in findings.rejected)

    def write_page(self, folder: Path) -> Path:
        of_effect = defaultdict(list)
        for template in self.templates:
            of_effect[template["id"].partition("--")[0]].append(template)
        source = Path(__file__).with_name("discovered.html").read_text("utf-8")
        page = jinja2.Template(source, autoescape=True).render(record=self, of_effect=of_effect)
        write_atomic(folder / "report.html", page, durable=False)
        return folder / "report.html"
