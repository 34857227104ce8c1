"""The `policy` settings that are `auto`: from the run's starting checkpoint, or else from the model's family."""

import json
import logging
import textwrap
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

from waa_rl.actions.dialects.spaces import Fractions, ShownPixels
from waa_rl.actions.wording import Wording
from waa_rl.config.parse import holds_auto
from waa_rl.config.schema import Dimensions, PolicyConfig
from waa_rl.errors import UserError
from waa_rl.models.families import GENERIC, family_of_dialect, read_name
from waa_rl.models.paths import is_hub_name
from waa_rl.models.source import ModelSource
from waa_rl.models.trained import refuse_unknown_family
from waa_rl.preflight.mode import Choice
from waa_rl.runs.checkpoint_files import MANIFEST

log = logging.getLogger(__name__)

_SERVED_UNKNOWN = {"max_pixels": 2073600, "max_new_tokens": 1024}
_OF_THE_LAYOUT = "screenshots", "min_screenshots", "history", "system_prompt", "wording"
_SET_DIMENSIONS = "set policy.dimensions (docs/reference/settings.md)"


def choose(policy: PolicyConfig, auto: Collection[str], *, fetch: bool, loads_here: bool) -> dict[str, Choice]:
    """`auto` and the result have keys without `policy.`. A model that `loads_here` will soon show what it is."""
    if not auto:
        return {}
    source = ModelSource(policy, fetch=fetch)
    suggested = _from_family(policy, source, auto) | _from_checkpoint(policy, source, auto)
    if policy.local:
        suggested |= _dimensions(source, auto, loads_here)
    choices = {key: choice for key, choice in suggested.items() if key in auto}
    if "image_processor" in auto:
        value, reason = suggested.get("image_processor", Choice({}, "the default"))
        if value or policy.image_processor:
            choices["image_processor"] = Choice(_filled(policy.image_processor, value), reason)

    def final(key: str) -> Any:
        return choices[key].value if key in choices else getattr(policy, key)

    if "screenshots" not in auto and policy.screenshots > 1 and final("prompt") == "plain":
        raise UserError(
            f"policy.screenshots={policy.screenshots}, but policy.prompt=plain shows one. Add policy.prompt=native."
        )
    if wording := final("wording"):
        if final("prompt") == "plain":
            raise UserError("policy.wording has the phrases of a native prompt. Add policy.prompt=native.")
        Wording(family_of_dialect(final("dialect")).layout.phrases, wording).check(final("dialect"))
    if final("image_pooling") > 1 and not family_of_dialect(final("dialect")).dialect.uses_names:
        pooling = f"policy.image_pooling={final('image_pooling')}"
        raise UserError(f"{pooling} needs policy.dialect=names or policy.dialect=words. Leave it out.")
    if policy.local:
        _check_pixel_multiple(source, final("pixel_multiple"))
        _warn_of_dialect(source, final("dialect"))
    return choices


def _filled(written: Mapping[str, Any], suggested: Mapping[str, Any]) -> dict[str, Any]:
    """The suggested options, under those that are written. A written `auto` yields to the suggestion."""
    options = dict(suggested)
    for name, value in written.items():
        if not holds_auto(value):
            options[name] = value
        elif isinstance(value, dict) and (inner := _filled(value, suggested.get(name, {}))):
            options[name] = inner
    return options


def _because(reason: str, values: Mapping[str, Any]) -> dict[str, Choice]:
    return {key: Choice(value, reason) for key, value in values.items()}


def _from_family(policy: PolicyConfig, source: ModelSource, auto: Collection[str]) -> dict[str, Choice]:
    family = source.family
    if policy.kind == "endpoint" and family is GENERIC:
        family = GENERIC if "dialect" in auto else family_of_dialect(policy.dialect)
        if family is GENERIC:
            return _because("no family is known for the served model", _SERVED_UNKNOWN)
    suggested = _because(f"the model's family is {family.name}", {**family.settings, "dialect": family.dialect_name})
    if source.pixel_multiple not in (None, family.settings.get("pixel_multiple")):
        suggested["pixel_multiple"] = Choice(source.pixel_multiple, "the model's config.json")
    return suggested


def _from_checkpoint(policy: PolicyConfig, source: ModelSource, auto: Collection[str]) -> dict[str, Choice]:
    """A trained model is shown the prompt that it was trained on. A setting that differs stays, with a warning."""
    folder = source.checkpoint if policy.kind in ("local", "endpoint") else None
    if folder is None:
        return {}
    if not (folder / MANIFEST).exists():
        if "prompt" in auto and source.family.settings.get("prompt") == "native":
            log.warning(
                "The adapter in %s does not say how it was prompted, so it gets policy.prompt=plain. If it was trained "
                "in the layout of the model's maker, set policy.prompt=native.",
                folder,
            )
        # One that was trained in the maker's layout has seen screens dropped by the maker's rule.
        return _because("the adapter does not say how it was prompted", {"prompt": "plain", "min_screenshots": None})
    refuse_unknown_family(source)
    trained = dict(source.trained_prompt)
    if "prompt" not in auto and trained.get("prompt") != policy.prompt:
        trained = {key: value for key, value in trained.items() if key not in _OF_THE_LAYOUT}
    # With one screenshot, every rule for dropping them gives the same prompt.
    moot = {"min_screenshots"} if trained.get("prompt") == "plain" or trained.get("screenshots") == 1 else set()
    for key, value in sorted(trained.items()):
        if key not in auto and key not in moot and value != getattr(policy, key):
            theirs, ours = shown(f"policy.{key}", value), shown(f"policy.{key}", getattr(policy, key))
            log.warning(
                "%s was trained with %s; this run uses %s. Set it to auto to use the former.", folder, theirs, ours
            )
    return _because(f"{folder} was trained with these", trained)


def shown(key: str, value: Any) -> str:
    if isinstance(value, str) and " " in value:
        return f"{key}={textwrap.shorten(value, 60, placeholder='...')!r} ({len(value)} characters)"
    return f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}"


def _dimensions(source: ModelSource, auto: Collection[str], loads_here: bool) -> dict[str, Choice]:
    size, reason = source.dimensions, "the model's config.json" if source.config_file else "the model's published size"
    if size is None:
        model, size = _stand_in(source, warn="dimensions.parameters" in auto, loads_here=loads_here)
        reason = f"assumed from {model}"
    return _because(reason, {f"dimensions.{name}": value for name, value in asdict(size).items()})


def _stand_in(source: ModelSource, *, warn: bool, loads_here: bool) -> tuple[str, Dimensions]:
    """The model of its family whose size the plan assumes, as the model's own is not known."""
    known, stated = source.family.models or {"tiny": Dimensions()}, read_name(source.name)[1]
    alike = [name for name in known if read_name(name)[1] == stated]
    model = (alike or list(known))[0]
    unknown = (
        "its config is not in the hub cache" if loads_here else "its config is not at hand, and it is not loaded here"
    )
    fix = f"Run `hf download {source.name} config.json`, or choose its family's policy and {_SET_DIMENSIONS}"
    if warn and source.config_file:
        log.warning(
            "The config of %s omits its size, so that of %s is used. If it differs, %s.",
            source.name,
            model,
            _SET_DIMENSIONS,
        )
    elif warn and stated and not alike and not loads_here:
        raise UserError(f"policy.model={source.name} would be planned with the size of {model}: {unknown}. {fix}.")
    elif warn and not source.folder and is_hub_name(source.name):  # Anything else is refused by the checks.
        log.warning("%s is taken to have the size and coordinates of %s: %s. %s.", source.name, model, unknown, fix)
    return model, known[model]


def _check_pixel_multiple(source: ModelSource, used: int) -> None:
    own = source.pixel_multiple
    if own in (None, used):
        return
    if source.trained_prompt.get("pixel_multiple") == used:
        raise UserError(
            f"{source.checkpoint} was trained on a model of another family than {source.name}. "
            "Set policy, or policy.model, as in the config.yaml of the run that trained it."
        )
    raise UserError(
        f"policy.pixel_multiple={used}, but {source.name} resizes to multiples of {own}, so its clicks would miss. "
        "Leave policy.pixel_multiple out."
    )


def _warn_of_dialect(source: ModelSource, dialect: str) -> None:
    """It is only a warning, as a model may have been fine-tuned to write anything."""
    own, used = source.own_family, family_of_dialect(dialect).dialect.space
    if (
        own is None
        or own.dialect_name == dialect
        or isinstance(used, Fractions)
        or isinstance(own.dialect.space, Fractions)
    ):
        return
    if source.publisher:
        log.warning("%s writes policy.dialect=%s, and this run reads it as %s.", source.name, own.name, dialect)
    elif isinstance(used, ShownPixels) != isinstance(own.dialect.space, ShownPixels):
        log.warning(
            "policy.dialect=%s reads other coordinates than %s models write. Unless %s was trained on them, its "
            "clicks will miss: set policy.dialect=%s.",
            *(dialect, own.model_types[0], source.name, own.name),
        )
