"""What Hydra needs before it composes: where `conf/` is, the dataclasses' defaults, and the experiments."""

import re

import yaml
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from omegaconf import OmegaConf

from waa_rl.config import resolvers
from waa_rl.config.parse import defaults_of, escaped, explain_unknown_key, shipped_classes
from waa_rl.config.schema import Config
from waa_rl.config.shipped import ROOT
from waa_rl.config.source import FileConfigSource
from waa_rl.errors import suggest
from waa_rl.yaml_files import checked_text

CONF = ROOT / "conf"


def register() -> None:
    """Call it once before composing, also through Hydra's Compose API."""
    resolvers.register()
    store = ConfigStore.instance()
    store.store("dataclass_defaults", defaults_of(Config))
    for (_, name), cls in shipped_classes().items():
        store.store(f"{name}_defaults", defaults_of(cls))
    Plugins.instance()  # which stores the plugins' own configs
    SourcesRegistry.instance().types[FileConfigSource.scheme()] = FileConfigSource
    for name, ours in yaml.safe_load((CONF / "launchers.yaml").read_text()).items():
        store.store(name, OmegaConf.merge(store.load(f"hydra/launcher/{name}.yaml").node, ours), "hydra/launcher")
    # Stored, not searched for: with ROOT on the search path, --help would crawl the whole checkout.
    for path in sorted((ROOT / "experiments").glob("*.yaml")):
        store.store(path.stem, OmegaConf.create(checked_text(path)), group="experiments", package="_global_")


def help_text() -> str:
    """What Hydra would print for a bare --help, without the two seconds that it takes to list its groups."""
    folders = [path for path in (*CONF.iterdir(), ROOT / "experiments") if path.is_dir() and path.name != "hydra"]
    groups = sorted(f"{one.name}: {', '.join(sorted(path.stem for path in one.glob('*.yaml')))}\n" for one in folders)
    template: str = yaml.safe_load((CONF / "hydra" / "help" / "waa_rl.yaml").read_text())["template"]
    return template.replace("$APP_CONFIG_GROUPS", "".join(groups))


def as_typed(argument: str) -> str:
    """An instruction is a sentence, in which Hydra would read commas, brackets and ${...} as its own syntax."""
    key, _, text = argument.partition("=")
    if key not in ("act.instruction", "capture.instruction"):
        return argument
    quoted = re.fullmatch(r"""'([^']*)'|"([^"]*)\"""", text)  # for Hydra, by a user who knows its ways
    sentence = quoted[quoted.lastindex or 0] if quoted else text
    return f"{key}={QuotedString(escaped(sentence), Quote.single).with_quotes()}"


_IMPLIED = {"mode=capture": ("env=linux", "policy=person"), "mode=discover": ("env=linux", "env.desktops=8")}


def with_implied(arguments: list[str]) -> list[str]:
    """Add the options that a mode needs, unless the command says otherwise."""
    given = {argument.lstrip("+").partition("=")[0] for argument in arguments}
    mode = next((argument for argument in arguments if argument in _IMPLIED), None)
    if mode is None or "experiments" in given:
        return arguments
    implied = [option for option in _IMPLIED[mode] if option.partition("=")[0] not in given]
    if "env" in given and "env=linux" not in arguments:  # Another env may lack these keys.
        implied = [option for option in implied if not option.startswith("env.")]
    place = arguments.index(mode)
    return [*arguments[:place], *implied, *arguments[place:]]


def explain(error: Exception) -> str:
    """One of Hydra's complaints about the command line, with its fix."""
    text = str(error).split("Config search path:")[0].strip()
    if unknown := re.search(r"To append to your (?:config|default list) use \+([^=]+)=(.*)", text):
        return explain_unknown_key(unknown[1], unknown[2])
    if missing := re.search(r"Could not find '(\w+)/([^']*)'", text):
        options = re.findall(r"^\t(\S+)$", text, re.MULTILINE)
        hint = suggest(missing[2], options)
        return f"{missing[1]}={missing[2]}: there is no such option.{hint} Choose from {', '.join(options)}."
    if override := getattr(error, "override", None):
        return (
            f"{override[:200]}: cannot be read as key=value. Write lists as key=[a,b], and quote a value that holds "
            """spaces, commas, brackets or = twice: "key='my value'"."""
        )
    return f"{text} ({error.__cause__})" if error.__cause__ else text
