"""Which of the user's files a remote job reads. Nothing else of the folders that they lie in leaves this machine."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from waa_rl.config.schema import Config, PolicyConfig, listed
from waa_rl.data import formats
from waa_rl.data.formats.packed import pack
from waa_rl.data.formats.task_files import TaskFiles
from waa_rl.data.grounding.screens import stored_files, stored_folder
from waa_rl.envs import TaskSet
from waa_rl.envs.apps.reading import own_files
from waa_rl.envs.templates.library import SHIPPED, Library
from waa_rl.envs.waa.task_files import task_paths
from waa_rl.errors import UserError
from waa_rl.files import visible_files
from waa_rl.models import adapter_files, model_files
from waa_rl.models.source import ModelSource
from waa_rl.runs.checkpoint_files import sealed_files
from waa_rl.runs.moved import Copied
from waa_rl.runs.workload import Workload
from waa_rl.settings import Sources

VAGEN = "inputs/VAGEN"


@dataclass(frozen=True)
class Input:
    place: str
    """Its folder in the job's folder."""
    root: Path
    files: tuple[Path, ...]  # relative to `root`

    @classmethod
    def of(cls, place: str, root: Path, files: Iterable[Path]) -> "Input":
        relative = sorted({path.relative_to(root) for path in files})
        for path in (root / name for name in relative):
            if not path.is_file():
                raise UserError(f"The job needs {path}, which is missing or a link to nothing. Restore it.")
        return cls(place, root, tuple(relative))

    @property
    def size(self) -> int:
        return sum((self.root / name).stat().st_size for name in self.files)


def _absolute(path: str | Path) -> Path:
    """Make a path absolute without resolving links, since a link's name can be a task's id or domain."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def _model_files(folder: Path) -> list[Path]:
    return [*model_files.loaded_files(folder), *sealed_files(folder)]


class Inputs:
    """Finds the files, and points the settings in `values` at their copies.

    The new paths are relative and the same on every machine, so a run can move from one to the next.
    """

    def __init__(self, config: Config, workload: Workload, values: dict[str, Any], scratch: Path) -> None:
        """`scratch` is a folder that does not exist yet, for what is not sent as it lies."""
        self._config, self._values = config, values
        self.parts: list[Input] = []
        self.copied: list[Copied] = []  # with their paths on the remote machine
        self._add_weights(config.policy, "policy", values["policy"], "inputs/policy.model", "inputs/adapter")
        if teacher := workload.teacher:
            settings = values["overnight"]["teacher_settings"]
            self._add_weights(teacher, "overnight", settings, "inputs/teacher.model", "inputs/teacher.adapter")
        self._add_tasks()
        self._add_demonstrations(workload, scratch)
        source = config.grounding.screens
        if source and workload.labelled_screens:
            folder = stored_folder(source).absolute()
            part = Input.of("inputs/grounding.screens", folder, stored_files(folder))
            values["grounding"]["screens"] = self._add("grounding.screens", source, part)
        if config.uses_verl:
            self._add_vagen()

    @property
    def places(self) -> list[str]:
        """The remote folders that these inputs replace."""
        return [one.place for one in self.copied]

    def _add(self, key: str, source: str, part: Input, named: Path = Path()) -> str:
        """Add an input, and return the setting's remote value. `named` is `source` relative to the part's root."""
        place = Path(*Path(part.place).parts[:2])
        self.parts.append(part)
        self.copied.append(Copied(key, source, str(place), str(part.place / named)))
        return self.copied[-1].here

    def _add_tree(self, key: str, source: str, files: Iterable[Path], name: str = "") -> str:
        """Add files, keeping their relative paths and the names of their folders."""
        named, paths = _absolute(source), [_absolute(path) for path in files]
        root = Path(os.path.commonpath([named if named.is_dir() else named.parent, *(path.parent for path in paths)]))
        place = Path("inputs", name or key, root.name)
        return self._add(key, source, Input.of(str(place), root, paths), named.relative_to(root))

    def _add_weights(
        self, policy: PolicyConfig, group: str, values: dict[str, Any], model_target: str, adapter_target: str
    ) -> None:
        if not policy.local:
            return
        source = ModelSource(policy)
        head = [source.head] if source.head else []
        if folder := source.folder:
            files = _model_files(folder) + [path for path in head if path.parent == folder]
            part = Input.of(model_target, folder, files)
            values["model"] = self._add(f"{group}.model", policy.model, part)
        if adapter := source.adapter:
            assert policy.lora_checkpoint is not None
            files = [*adapter_files.loaded_files(adapter), *sealed_files(adapter)]
            files += [path for path in head if path.parent == adapter]
            part = Input.of(f"{adapter_target}/checkpoints/start", adapter, files)
            values["lora_checkpoint"] = self._add(f"{group}.lora_checkpoint", policy.lora_checkpoint, part)
            base = adapter.parent.parent / "base_model"
            if source.builder and base.is_dir():
                self.parts.append(Input.of(f"{adapter_target}/base_model", base, _model_files(base)))

    def _add_tasks(self) -> None:
        """Add the task files. Reading them here also catches a mistake before a machine is paid for."""
        values, library = self._values["env"], getattr(self._config.env, "library", None)
        if source := values.get("task_dir"):
            index = [_absolute(source)] if _absolute(source).is_file() else []
            values["task_dir"] = self._add_tree("env.task_dir", source, task_paths(source) + index)
        if isinstance(library, Library):
            sources = values["templates"]
            if isinstance(sources, str):
                values["templates"] = self._add_templates(library, sources, "env.templates")
            else:
                places = (f"env.templates.{number}" for number in count())
                values["templates"] = list(map(partial(self._add_templates, library), sources, places))
        if source := values.get("apps"):
            values["apps"] = self._add_tree("env.apps", source, own_files(source))

    def _add_templates(self, library: Library, source: str, name: str) -> str:
        if source == SHIPPED:
            return source
        return self._add_tree("env.templates", source, filter(Path.is_file, library.files_of(source)), name)

    def _add_demonstrations(self, workload: Workload, scratch: Path) -> None:
        keys = [("curriculum", name) for name in ("demonstrations", "hints", "rehearsal")]
        if workload.demonstrations:
            keys.append(("sft", "data"))
        for group, name in keys:
            if listed(sources := self._values[group][name]):
                self._values[group][name] = self._add_packed(f"{group}.{name}", sources, scratch)
        self._values["sft"]["task_dir"] = None  # The packed episodes hold their instructions.

    def _add_packed(self, key: str, sources: Sources, scratch: Path) -> Sources:
        tasks = self._config.env.local_tasks() or TaskSet([], [])
        task_files = TaskFiles(self._config.sft.task_dir, tasks.train + tasks.unplayed + tasks.held_out)
        copies, seen = list[str](), set[Path]()
        for number, source in enumerate(listed(sources)):
            name = key if isinstance(sources, str) else f"{key}.{number}"
            packed = pack(formats.recordings(Path(source).expanduser(), task_files, seen), scratch / name)
            if packed or not copies:
                part = Input.of(f"inputs/{name}", scratch / name, (scratch / name).iterdir())
                copies.append(self._add(key, source, part))
            else:  # An earlier source has held all of this one.
                self.copied.append(Copied(key, source, f"inputs/{name}", copies[0]))
                copies.append(copies[0])
        return copies[0] if isinstance(sources, str) else copies

    def _add_vagen(self) -> None:
        self._values["backend"]["vagen_root"] = VAGEN
        source = self._config.backend.vagen_root or os.environ.get("VAGEN_ROOT")
        if not source:
            return
        package = _absolute(source) / "vagen"
        if package.is_dir():
            code = [path for path in visible_files(package) if path.suffix == ".py"]
            part = Input.of(VAGEN, package.parent, [*code, *package.glob("configs/*.yaml")])
            self._add("backend.vagen_root", source, part)
