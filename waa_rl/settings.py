"""The vocabulary in which each group of settings declares its fields."""

from typing import Annotated, Any, ClassVar, TypeVar

from annotated_types import Ge, Gt, Le, MinLen

T = TypeVar("T")

OPERATIONAL = "operational"
AUTO = "auto"
MAY_BE_AUTO = "may be auto"

Count = Annotated[int, Ge(0)]
PositiveInt = Annotated[int, Ge(1)]
NonNegative = Annotated[float, Ge(0)]
Positive = Annotated[float, Gt(0)]
Share = Annotated[float, Ge(0), Le(1)]
Sources = str | Annotated[list[str], MinLen(1)]
"""One file or folder, or several."""
Operational = Annotated[T, OPERATIONAL]
"""A setting that does not define the experiment, and so may change when a run resumes."""
MayBeAuto = Annotated[T, MAY_BE_AUTO]
"""A setting that also takes `auto`, for which `preflight.resolve` works out a value."""
Auto = Annotated[T, MAY_BE_AUTO, AUTO]
"""A setting that is `auto` by default. The field's own default applies if nothing suggests another value."""


def key_of(field_name: str) -> str:
    """A field whose key is also the name of a method ends in an underscore, as `desktops_` does."""
    return field_name.removesuffix("_")


class Settings:
    """Base of the dataclasses that config groups become. Raise UserError in `__post_init__` to refuse one."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {
        "alias_generator": key_of,
        "extra": "forbid",
        "allow_inf_nan": False,
        "coerce_numbers_to_str": True,
    }
