"""Reads applications' files. A mistake is a UserError that names the file, the line and the fix."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from waa_rl.envs.apps.app import ANY_GEOMETRY, FOLDERS, App, NoiseFacts, OnWindows, Service, SettingsFacts
from waa_rl.envs.templates.documents import Copied
from waa_rl.envs.templates.source import Node, read_file
from waa_rl.errors import UserError, brief
from waa_rl.files import visible_files

FORMAT = 1
HOME = "/home/user"
"""The episode's folder in a sandbox."""

_SHIPPED = Path(__file__).with_name("shipped")
_BROWSER = "browser"
_NAME = re.compile("[a-z0-9][a-z0-9_.+-]*")
_SYSTEM = tuple(map(Path, ("/proc", "/dev", "/sys", "/run")))
_REPLACED = tuple(map(Path, (HOME, "/tmp", "/usr", "/etc")))
_USER_KEY = re.compile(r"(?:HKCU|HKEY_CURRENT_USER):?/(Software/(?!(?:Microsoft|Classes|Policies)/?$)[^/].*)", re.I)
_APPDATA = {"%appdata%": "Roaming", "%localappdata%": "Local"}
_APPDATA_FOLDER = re.compile(r"(Roaming|Local|LocalLow)/(?!(Microsoft|Packages|Programs|Temp|waa_rl)$)[^/].*", re.I)


def read_apps(setting: str | None) -> dict[str, App]:
    """The shipped applications, and those that `env.apps` names. One of the same name replaces ours."""
    if setting is None:
        return _shipped()
    source = Path(setting).expanduser()
    if not source.exists():
        raise UserError(f"env.apps={setting} does not exist. Name a folder that holds NAME.yaml for each application.")
    found = (path for path in visible_files(source) if path.parent == source) if source.is_dir() else [source]
    files = [path for path in found if path.suffix.lower() in (".yaml", ".yml")]
    if not files:
        raise UserError(f"env.apps={setting} holds no NAME.yaml. `command: geany` is enough for geany.yaml.")
    return _read_all(files, _shipped())


def own_files(setting: str) -> set[Path]:
    """The applications' files, what their profiles copy, and what they mount of their own folder."""
    found = set()
    for app in (app for app in read_apps(setting).values() if app.mark):
        copied = app.profile_files(ANY_GEOMETRY).values()
        found |= {app.file, *(file.source for file in copied if isinstance(file, Copied))}
        for mount in app.mounts:
            if mount.is_relative_to(os.path.normpath(app.file.parent.absolute())):
                found |= set(visible_files(mount)) if mount.is_dir() else {mount}
    return found


@cache
def _shipped() -> dict[str, App]:
    order = "files", "editor", "calculator", "spreadsheet", "writer", _BROWSER
    return _read_all([_SHIPPED / f"{name}.yaml" for name in order], {})


def _read_all(files: list[Path], earlier: Mapping[str, App]) -> dict[str, App]:
    apps, seen = dict(earlier), dict[str, Path]()
    for file in files:
        name = file.stem.casefold()
        if not _NAME.fullmatch(name):
            raise UserError(f"{file}: its name is the application's. Use only letters, digits, - and _.")
        if seen.setdefault(name, file) != file:
            raise UserError(f"{seen[name]} and {file} would both be the application {name}. Rename one.")
        apps[name] = _read(name, file, earlier or apps)
    return apps


def _read(name: str, file: Path, shipped: Mapping[str, App]) -> App:
    here = os.path.normpath(file.parent.absolute())
    root = read_file(file, FORMAT, "Write `command: PROGRAM` in it.").given({"here": here, "home": HOME})
    if root.is_text or root.is_list or any(key.written.casefold() == "instruction" for key, _ in root.pairs()):
        raise root.error("this is no application's file. One begins `command: PROGRAM`; templates go in env.templates.")
    fields = root.fields(["format", "like", "url", *_KEYS])
    app = App(name, file, name)
    if "like" in fields or "url" in fields:
        base = shipped[fields["like"].choice("shipped application", shipped) if "like" in fields else _BROWSER]
        app = replace(base, name=name, file=file, title=name, opens={}, learns_noise=True, windows=None)
    given = {_KEYS[key][0]: _KEYS[key][1](node) for key, node in fields.items() if key in _KEYS}
    app = replace(app, **_added_to(app, given)) if "url" in fields else replace(app, **given)
    if "url" in fields:
        app = replace(app, command=(*app.command, f"--app={_url(fields['url'])}"), blank=())
    if not (app.command or app.windows):
        raise root.error("`command` is missing. Give the program, or a `url` for a web application.")
    if len({service.port for service in app.services}) < len(app.services):
        raise fields["services"].error("two services have the same port.")
    return app if file.parent == _SHIPPED else replace(app, mark=tuple(root.texts()))


def _added_to(browser: App, given: dict[str, Any]) -> dict[str, Any]:
    """A web application needs all that its browser needs."""
    both = given | {"packages": {**browser.packages, **given.get("packages", {})}}
    if "noise" in given:
        own, theirs = given["noise"], browser.noise
        both["noise"] = NoiseFacts(theirs.paths + own.paths, theirs.settings | own.settings, own.keys)
    if "profile" in given and browser.profile:
        taken = {key.written for key, _ in given["profile"].pairs()}
        kept = tuple(pair for pair in browser.profile.pairs() if pair[0].written not in taken)
        both["profile"] = replace(given["profile"], value=(*kept, *given["profile"].pairs()))
    return both


def _url(node: Node) -> str:
    url = node.filled().strip()
    url = url if "://" in url else f"http://{url}"
    if not url.startswith("file://") and urlsplit(url).hostname not in ("localhost", "127.0.0.1"):
        raise node.error(
            "the sandbox has no network. Start the server under `services`, and use http://localhost:PORT."
        )
    return url


def _texts(node: Node) -> tuple[str, ...]:
    return tuple(item.filled() for item in node.items()) if node.value else ()


def _names_or_mapping(node: Node) -> list[tuple[Node, str | None]]:
    if node.is_text:
        return [(replace(node, value=word), None) for word in node.written.replace(",", " ").split()]
    if node.is_list:
        return [(item, None) for item in node.items()]
    return [(key, value.filled()) for key, value in node.pairs()]


def _packages(node: Node) -> dict[str, str | None]:
    for key, file in _names_or_mapping(node):
        if not re.fullmatch("[a-z0-9][a-z0-9+.-]*[a-z0-9+]", key.written):
            raise key.error(f"{brief(key.written)} is no name of a Debian package.")
        if file and file.startswith("/"):
            raise key.error("write the package's file relative to /usr, as bin/geany.")
    return {key.written: file for key, file in _names_or_mapping(node)}


def _opens(node: Node) -> dict[str, str | None]:
    found = {}
    for key, kind in _names_or_mapping(node):
        ending = key.written if key.written == FOLDERS else "." + key.written.lower().lstrip("*.")
        if not re.fullmatch(r"/|(\.[\w+-]+)+", ending) or not re.fullmatch(r"[\w.+-]+/[\w.+-]+", kind or "a/b"):
            raise key.error("`opens` lists endings, as [.txt, .md], or gives each its MIME type.")
        found[ending] = kind or ("inode/directory" if ending == FOLDERS else None)
    return found


def _variables(node: Node) -> dict[str, str]:
    for key, _ in node.pairs():
        if not re.fullmatch(r"[A-Za-z_]\w*", key.written, re.ASCII):
            raise key.error(f"{brief(key.written)} cannot name a variable. Write NAME: value.")
    return {key.written: value.text() for key, value in node.pairs()}


def _mounts(node: Node) -> tuple[Path, ...]:
    found = []
    for item in node.items() if node.value else ():
        path = Path(os.path.normpath(Path(item.params["here"], Path(item.filled()).expanduser())))
        if any(path.is_relative_to(one) for one in _SYSTEM) or any(one.is_relative_to(path) for one in _REPLACED):
            raise item.error(f"the sandbox has its own {path}. Name the program's own folder, such as /opt/NAME.")
        found.append(path)
    return tuple(found)


def _services(node: Node) -> tuple[Service, ...]:
    entries = (item.fields(["command", "port"], ["command", "port"]) for item in node.items() if item.value)
    return tuple(Service(entry["command"].command(), entry["port"].whole(1024, 65535)) for entry in entries)


def _profile(node: Node) -> Node | None:
    profile = node if node.value else None
    App("", node.file, "", profile=profile).profile_files(ANY_GEOMETRY)
    return profile


def read_noise(node: Node) -> NoiseFacts:
    def settings(facts: Node) -> SettingsFacts:
        fields = facts.fields(["noise", "only", "defaults"]) if facts.value else {}
        defaults = fields.get("defaults")
        source = defaults.choice("source", ("gsettings", "libreoffice")) if defaults and defaults.is_text else None
        return SettingsFacts(
            list(_texts(fields["noise"])) if "noise" in fields else [],
            list(_texts(fields["only"])) if "only" in fields else None,
            source,
            {key.written: value.written for key, value in defaults.pairs()} if defaults and not source else {},
        )

    fields = node.fields(["paths", "settings", "keys"])
    by_path = {name: fields[name].pairs() if name in fields else [] for name in ("settings", "keys")}
    return NoiseFacts(
        list(_texts(fields["paths"])) if "paths" in fields else [],
        {path.path(windows=False): settings(facts) for path, facts in by_path["settings"]},
        {path.path(windows=False): list(_texts(keys)) for path, keys in by_path["keys"]},
    )


def _windows(node: Node) -> OnWindows:
    """These keys and folders are put back before each episode, so none that other programs share is accepted."""
    fields = node.fields(["command", "registry", "appdata"]) if node.value else {}
    registry, appdata = [], []
    for item in fields["registry"].items() if "registry" in fields else ():
        if not (match := _USER_KEY.fullmatch(item.written.replace("\\", "/").rstrip("/"))):
            raise item.error(r"name the application's own key, as HKCU\Software\NAME.")
        registry.append(match[1])
    for item in fields["appdata"].items() if "appdata" in fields else ():
        first, _, rest = item.written.replace("\\", "/").rstrip("/").removeprefix("AppData/").partition("/")
        folder = f"{_APPDATA.get(first.lower(), first)}/{rest}"
        if not _APPDATA_FOLDER.fullmatch(folder) or {"", ".", ".."} & {*folder.split("/")}:
            raise item.error(r"name the application's own folder, as Roaming\NAME or Local\NAME.")
        appdata.append(folder)
    command = fields["command"].given({}).command(windows=True) if "command" in fields else ()
    if (registry or appdata) and not command:
        raise node.error("`command` is missing. Give the program that Windows is to start.")
    return OnWindows(command, tuple(registry), tuple(appdata))


_KEYS: dict[str, tuple[str, Callable[[Node], Any]]] = {
    "command": ("command", Node.command),
    "title": ("title", lambda node: " ".join(node.filled().split())),
    "blank": ("blank", Node.command),
    "env": ("variables", _variables),
    "packages": ("packages", _packages),
    "opens": ("opens", _opens),
    "mounts": ("mounts", _mounts),
    "services": ("services", _services),
    "profile": ("profile", _profile),
    "key_seconds": ("key_seconds", lambda node: node.number(0, 2)),
    "crash_pages": ("crash_pages", _texts),
    "noise": ("noise", read_noise),
    "learn_noise": ("learns_noise", Node.flag),
    "windows": ("windows", _windows),
}
"""For each key of the file, the field of `App` and its reader."""
