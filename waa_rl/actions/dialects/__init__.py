"""The action formats that models were trained to write, by the name that `policy.dialect` gives."""

from waa_rl.actions.dialects.base import Dialect, Frame
from waa_rl.actions.dialects.calls import Calls
from waa_rl.actions.dialects.qwen import QwenToolCall
from waa_rl.actions.dialects.spaces import Fractions, ShownPixels, Thousandths
from waa_rl.actions.dialects.ui_tars import UiTars

DIALECTS: dict[str, Dialect] = {
    "calls": Calls(Fractions()),
    "qwen2_5_vl": QwenToolCall(ShownPixels()),
    "qwen3_vl": QwenToolCall(Thousandths()),
    "ui_tars": UiTars(ShownPixels()),
    "ui_tars_1000": UiTars(Thousandths()),
}

__all__ = ["DIALECTS", "Dialect", "Frame"]
