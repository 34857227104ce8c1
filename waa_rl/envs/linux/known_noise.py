"""Puts the applications' noise together, and reads their default settings from what is installed."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from waa_rl.envs.apps import NoiseFacts, SettingsFacts
from waa_rl.envs.apps.reading import read_noise
from waa_rl.envs.state.bounded import Parts
from waa_rl.envs.state.noise import Noise, Patterns, SettingsFile
from waa_rl.envs.state.settings import OOR, plain_setting, registry_values
from waa_rl.envs.templates.source import read_file

_GSETTINGS_SCHEMAS = Path("/usr/share/glib-2.0/schemas")
_OFFICE_REGISTRY = Path("/usr/lib/libreoffice/share/registry")


@cache
def gsettings_defaults() -> Parts:
    found = {}
    for file in sorted(_GSETTINGS_SCHEMAS.glob("*.gschema.xml")):
        for schema in ElementTree.parse(file).iterfind("schema[@path]"):
            for key in schema.iterfind("key"):
                name = schema.attrib["path"].lstrip("/") + key.attrib["name"]
                found[name] = plain_setting(key.findtext("default", ""))
    return found


@cache
def libreoffice_defaults() -> Parts:
    """Read LibreOffice's default settings. A component's data overrides the values in its schema."""
    roots = [ElementTree.parse(file).getroot() for file in sorted(_OFFICE_REGISTRY.glob("*.xcd"))]
    found: Parts = {}
    for kind in ("schema", "data"):
        for component in (one for root in roots for one in root.iterfind(f"{OOR}component-{kind}")):
            name = f"{component.get(f'{OOR}package')}.{component.get(f'{OOR}name')}"
            holders = component.findall("component") if kind == "schema" else [component]
            for holder in holders:
                found.update(registry_values(holder, name))
    return found


_INSTALLED: dict[str, Callable[[], Parts]] = {"gsettings": gsettings_defaults, "libreoffice": libreoffice_defaults}


@cache
def _of_the_desktop() -> NoiseFacts:
    return read_noise(read_file(Path(__file__).with_name("noise.yaml"), 1, ""))


def known_noise(of_apps: Iterable[NoiseFacts]) -> Noise:
    """Merge the applications' noise with the desktop's. Several may share a settings file."""
    every = [_of_the_desktop(), *of_apps]
    settings: dict[str, list[SettingsFacts]] = defaultdict(list)
    keys: dict[str, list[str]] = defaultdict(list)
    for facts in every:
        for path, of_file in facts.settings.items():
            settings[path].append(of_file)
        for path, patterns in facts.keys.items():
            keys[path] += patterns
    return Noise(
        Patterns(path for facts in every for path in facts.paths),
        {path: _settings_file(all_facts) for path, all_facts in settings.items()},
        {path: Patterns(patterns) for path, patterns in keys.items()},
    )


def _settings_file(all_facts: list[SettingsFacts]) -> SettingsFile:
    @cache
    def defaults() -> Parts:
        found: Parts = {}
        for facts in all_facts:
            found |= _INSTALLED[facts.installed_defaults]() if facts.installed_defaults else facts.defaults
        return found

    only = [key for facts in all_facts for key in facts.only or ()]
    noise = Patterns(key for facts in all_facts for key in facts.noise)
    return SettingsFile(noise, Patterns(only) if only else None, defaults)
