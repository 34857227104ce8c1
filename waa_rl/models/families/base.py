"""All that the product knows of one family of models."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from waa_rl.actions.dialects import Dialect
from waa_rl.actions.layout import Layout
from waa_rl.actions.types import Size
from waa_rl.config.schema import Dimensions


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    """The value of `policy.family`, and of `policy.dialect` unless `settings` gives another."""
    dialect: Dialect
    layout: Layout = field(default_factory=Layout)
    """The chat that `policy.prompt=native` shows."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The values of the `policy` settings that are left as `auto`."""
    models: Mapping[str, Dimensions] = field(default_factory=dict)
    """Its published models by their hub names, so that a plan needs no download."""

    # The architecture

    model_types: tuple[str, ...] = ()
    """The values of `model_type` in its models' config.json."""
    tuned_from: str | None = None
    """The family whose architecture it shares. An unknown model of that architecture is taken to belong there."""
    tower: Literal["qwen", "smol"] | None = None
    """The kind of its vision tower. Qwen's keeps a screenshot's size, and SmolVLM's resizes it to tiles."""
    gated_tower: bool = False
    """The tower's MLP has three matrices in place of two."""
    flat_config: bool = False
    """Its published config.json has no `text_config`, and verl's transformers misreads one that has."""

    # What supports it

    fast_types: tuple[str, ...] = ()
    """Those of `model_types` that `policy/fast` can run."""
    why_not_verl: str = "VAGEN passes screenshots to the update only for the Qwen-VL family"
    """Empty if `backend=verl` can train it."""
    may_think: bool = False
    """Its chat template has a switch for thinking, which a server must pass on."""

    # Parts that need torch, named by their import paths so that planning imports none

    build: str | None = None
    """A function that makes its model and returns the folder, for a model that is not downloaded."""
    policy_class: str | None = None
    """A subclass of `Policy`, for a family that does more than sample from one model."""
    head_file: str | None = None
    """The file, beside the adapter, of a head that its policy trains on labelled screens. No server runs that head."""
    programs: Mapping[str, str] = field(default_factory=dict)
    """The programs that its policy runs, each with its Debian package."""

    # What suits it

    screen: Size | None = None
    """The screen size at which it can read, for an env that leaves its size as `auto`."""
    student: Mapping[str, Any] = field(default_factory=dict)
    """The `policy` settings with which a night teaches it, in real applications that can name their widgets."""
    student_of_dialogs: str | None = None
    """The dialect that takes the place of its `student`'s, where the screen must be large enough for any dialog."""

    @property
    def dialect_name(self) -> str:
        return str(self.settings.get("dialect", self.name))
