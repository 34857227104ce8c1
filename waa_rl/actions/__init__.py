"""What an agent can do, how each model spells it, and the prompt that asks for it."""

from waa_rl.actions.types import (
    Action,
    Click,
    Done,
    DoubleClick,
    Drag,
    Fail,
    InvalidAction,
    Key,
    RightClick,
    Scroll,
    Type,
    Wait,
)

__all__ = [
    "Action",
    "Click",
    "Done",
    "DoubleClick",
    "Drag",
    "Fail",
    "InvalidAction",
    "Key",
    "RightClick",
    "Scroll",
    "Type",
    "Wait",
]
