"""The action formats that models were trained to write, by the name that `policy.dialect` gives."""

from waa_rl.actions.dialects.base import Dialect, Frame
from waa_rl.actions.dialects.calls import Calls
from waa_rl.actions.dialects.names import NAMES, Names
from waa_rl.actions.dialects.qwen import GuiOwl, Qwen35, QwenToolCall
from waa_rl.actions.dialects.spaces import Fractions, Grid999, ShownPixels, Thousandths
from waa_rl.actions.dialects.ui_tars import UiTars
from waa_rl.actions.dialects.ui_venus import UiVenus

DIALECTS: dict[str, Dialect] = {
    "calls": Calls(Fractions()),
    NAMES: Names(Fractions()),
    "qwen2_5_vl": QwenToolCall(ShownPixels()),
    "qwen3_vl": QwenToolCall(Thousandths()),
    "qwen3_5": Qwen35(Grid999()),
    "gui_owl_1_5": GuiOwl(Thousandths()),
    "ui_tars": UiTars(ShownPixels()),
    "ui_tars_1000": UiTars(Thousandths()),
    "ui_venus_2": UiVenus(Grid999()),
}

__all__ = ["DIALECTS", "NAMES", "Dialect", "Frame"]
