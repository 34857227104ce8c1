import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from waa_rl.actions import types as a
from waa_rl.actions.dialects import DIALECTS, Frame
from waa_rl.actions.keys import KEY_NAMES
from waa_rl.actions.prompt import PromptBuilder

FRAME = Frame((1920, 1080), (1316, 728))
every_dialect = pytest.mark.parametrize("name", DIALECTS)

xs, ys = st.integers(0, 1919), st.integers(0, 1079)
pieces = st.sampled_from(
    ["\n", "\t", "\\", '"', "'", ")", "DONE()", "\nDONE()\n", "</tool_call>", "</think>", "Action:"]
)
typeable = st.lists(pieces | st.characters(exclude_categories=("Cc", "Cs")), min_size=1).map("".join)
actions = st.one_of(
    *(st.builds(kind, xs, ys) for kind in (a.Click, a.DoubleClick, a.RightClick)),
    st.builds(a.Drag, xs, ys, xs, ys),
    st.builds(a.Scroll, xs, ys, st.sampled_from(["up", "down", "left", "right"]), st.integers(1, 30)),
    st.builds(a.Type, typeable),
    st.builds(a.Key, st.lists(st.sampled_from(sorted(KEY_NAMES - {"+"})), min_size=1, max_size=3).map(tuple)),
    st.sampled_from([a.Wait(), a.Done(), a.Fail(), a.Key(("ctrl", "+")), a.Key(("+",))]),
)


def tool_call(**arguments):
    return f"<tool_call>\n{json.dumps({'name': 'computer_use', 'arguments': arguments})}\n</tool_call>"


@every_dialect
@settings(max_examples=400)
@given(action=actions)
def test_every_action_survives_a_round_trip(name, action):
    back = DIALECTS[name].parse(DIALECTS[name].render(action, FRAME), FRAME)
    assert type(back) is type(action)
    for field, value in vars(action).items():
        if field in ("x", "y", "end_x", "end_y"):
            assert abs(getattr(back, field) - value) <= (0 if name == "calls" else 1)
        else:
            assert getattr(back, field) == value


@given(action=actions)
def test_the_stored_form_survives_json(action):
    assert a.from_record(json.loads(json.dumps(a.to_record(action)))) == action


@every_dialect
@settings(max_examples=400)
@given(action=actions, noise=st.text(max_size=8), start=st.integers(0, 120), length=st.integers(0, 120))
def test_damaged_text_is_invalid_or_on_screen_and_never_becomes_done(name, action, noise, start, length):
    text = DIALECTS[name].render(action, FRAME)
    text = text[:start] + noise + text[start + length :]
    with suppress(a.InvalidAction):
        parsed = DIALECTS[name].parse(text, FRAME)
        assert parsed != a.Done() or any(word in text for word in ("DONE", "finished", "success"))
        assert all(x < 1920 and y < 1080 for x, y in a.points_of(parsed))


@every_dialect
@given(text=st.text(st.characters(exclude_characters="({")))
def test_arbitrary_text_is_invalid(name, text):
    with pytest.raises(a.InvalidAction):
        DIALECTS[name].parse(text, FRAME)


json_values = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=4)
argument_names = st.sampled_from(["coordinate", "start_coordinate", "pixels", "text", "keys", "status"])


@settings(max_examples=500)
@given(
    action=st.sampled_from(["left_click", "left_click_drag", "scroll", "type", "key", "terminate"]),
    arguments=st.dictionaries(argument_names, json_values),
)
def test_tool_calls_with_arguments_of_any_type_never_crash(action, arguments):
    with suppress(a.InvalidAction):
        assert DIALECTS["qwen3_vl"].parse(tool_call(action=action, **arguments), FRAME) != a.Done()


@pytest.mark.parametrize(
    ("name", "text", "action"),
    [
        ("calls", "CLICK(x=0.5, y=0.3)", a.Click(960, 324)),
        ("calls", "Thought: the corner.\nAction: click(y=1, x=1)", a.Click(1919, 1079)),
        ("calls", "```\nKEY(key='Control+Return')\n```", a.Key(("ctrl", "enter"))),
        ("calls", r'TYPE(text="C:\Users\Docker")', a.Type("C:\\Users\\Docker")),
        ("calls", "<think>\nDONE()\n</think>\nWAIT()", a.Wait()),
        ("calls", "Perhaps (not yet):\nDONE()\n</think>\nWAIT()", a.Wait()),
        ("qwen3_vl", tool_call(action="left_click", coordinate=[500, 1000]), a.Click(960, 1079)),
        ("qwen2_5_vl", "I click.\n" + tool_call(action="left_click", coordinate=[658, 364]), a.Click(960, 540)),
        ("qwen3_vl", tool_call(action="scroll", pixels=-5), a.Scroll(960, 540, "down", 1)),
        ("qwen3_vl", tool_call(action="terminate", status="failure"), a.Fail()),
        ("ui_tars", "Thought: go\nAction: click(start_box='<|box_start|>(658,364)<|box_end|>')", a.Click(960, 540)),
        ("ui_tars_1000", "Action: left_double(point='<point>500 500</point>')", a.DoubleClick(960, 540)),
        ("ui_tars", "Action: type(content='hi\\n')", a.Type("hi\n")),
        ("ui_tars", "Action: finished(content='it is done')", a.Done()),
    ],
)
def test_replies_as_models_write_them(name, text, action):
    assert DIALECTS[name].parse(text, FRAME) == action


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("calls", "CLICK(x=..., y=...)"),
        ("calls", "CLICK(x=0.5)"),
        ("calls", "CLICK(x=640, y=300)"),
        ("calls", "CLICK(x=1e999, y=0)"),
        ("calls", 'CLICK(x=0.1, y=0.1, button="right")'),
        ("calls", "I am not DONE() yet"),
        ("calls", "CLICK(x=0.1, y=0.1)\nDONE()"),
        ("calls", "<think>so\nDONE()"),
        ("calls", 'KEY(key="hyper")'),
        ("calls", 'TYPE(text="\x00")'),
        ("qwen3_vl", "<tool_call>" + "[" * 100_000),
        ("qwen3_vl", tool_call(action="left_click")),
        ("qwen3_vl", tool_call(action="terminate")),
        ("ui_tars", "Action: click(start_box='(5000,5)')"),
    ],
    ids=lambda value: value[:40],
)
def test_what_is_not_one_whole_action_is_invalid(name, text):
    with pytest.raises(a.InvalidAction):
        DIALECTS[name].parse(text, FRAME)


def test_a_qwen_drag_that_gives_only_its_end_starts_at_the_pointer():
    frame = Frame(FRAME.screen, FRAME.shown, pointer=(7, 9))
    text = tool_call(action="left_click_drag", coordinate=[500, 500])
    assert DIALECTS["qwen3_vl"].parse(text, frame) == a.Drag(7, 9, 960, 540)


@pytest.mark.parametrize("name", ["calls", "ui_tars"])
def test_each_example_in_the_system_text_parses(name):
    examples = DIALECTS[name].describe(FRAME).splitlines()[1:-1]
    assert len({type(DIALECTS[name].parse(example, FRAME)) for example in examples}) == 10


def test_the_prompt_holds_the_instruction_the_recent_actions_and_one_image():
    builder = PromptBuilder("calls", 1_003_520, 28, history=2, describe_actions=True)
    prompt = builder.build("Open Mail", [a.Wait(), None, a.Click(960, 540)], (1920, 1080))
    assert prompt.user.splitlines() == [
        "Task: Open Mail",
        "Your recent actions:",
        "2. (not a valid action; nothing happened)",
        "3. CLICK(x=0.5, y=0.5)",
    ]
    assert [part["type"] for part in prompt.messages()[-1]["content"]] == ["text", "image"]
    assert prompt.picture(Image.new("RGB", (1920, 1080))).size == (1316, 728)


@given(width=st.integers(1, 8000), height=st.integers(1, 8000))
def test_any_screen_is_shown_within_the_pixel_budget(width, height):
    shown = PromptBuilder("calls", 16384, 32, 0, False).frame((width, height)).shown
    assert shown[0] * shown[1] <= 16384
    assert all(side >= 32 and side % 32 == 0 for side in shown)
