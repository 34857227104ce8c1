"""policy.dialect=words: finding names by their text, with the real Tesseract."""

import shutil

import pytest
from PIL import Image, ImageDraw, ImageFont
from support import config_of
from test_linux import needs_sandbox, run_async

from waa_rl.actions import types as a
from waa_rl.envs.linux.widgets import find
from waa_rl.envs.templates import Target
from waa_rl.episode import Observation
from waa_rl.errors import UserError
from waa_rl.models.prompt_builder import PromptBuilder
from waa_rl.policy.reader.finding import Reader

pytestmark = pytest.mark.skipif(not shutil.which("tesseract"), reason="install tesseract-ocr")


def screen(texts, size=(1280, 800), ground="white", ink="black"):
    image = Image.new("RGB", size, ground)
    for (left, middle), text in texts.items():
        ImageDraw.Draw(image).text((left, middle), text, ink, ImageFont.truetype("DejaVuSans.ttf", 13.3), "lm")
    return Observation(image)


def is_near(point, left, middle):
    return point and 0 < point[0] - left < 120 and abs(point[1] - middle) < 6


@pytest.mark.parametrize("looks", [{}, {"size": (1920, 1080), "ground": "#2e3436", "ink": "white"}])
def test_it_tells_similar_names_apart_and_says_when_one_is_not_there(looks):
    names = "Show line numbers", "Show line endings", "ISO-8859-2", "ISO-8859-3", "Save As…"
    shown, reader = screen({(900, 600 + 30 * row): name for row, name in enumerate(names)}, **looks), Reader()
    for row, name in enumerate(names):
        assert is_near(reader.find(name.lower().rstrip("…"), [shown]), 900, 600 + 30 * row)
    for absent in ("Show line wraps", "ISO-8859-4", "Save As (2)", "…", "(2)"):
        assert reader.find(absent, [shown]) is None
    assert reader.shown_of("Turn on Show line endings, and Show a ruler.", shown) == ["Show line endings"]
    assert reader.find("Save", [screen({})]) is None and reader.shown_of("", shown) == []


def test_of_two_equal_names_it_takes_the_one_that_has_just_appeared():
    first, reader = screen({(20, 20): "View"}), Reader()
    screens = [first, screen({(20, 20): "View", (500, 300): "View", (500, 200): "View new folders"})]
    assert is_near(reader.find("View", screens), 500, 300) and is_near(reader.find("View (2)", screens), 20, 20)
    assert [reader.phrase_for("View…", point, screens) for point in ((510, 300), (30, 20))] == ["View", "View (2)"]


def test_its_phrases_are_read_as_they_are_written():
    builder = PromptBuilder.of(config_of("policy=smolvlm", "policy.dialect=words", "dry_run=true").policy)
    places, action = {"beside Tab width": (700, 300)}, a.TripleClick(700, 300)
    assert builder.render(action, (1280, 800), places) == "triple-click beside Tab width"
    assert builder.parse("triple-click beside Tab width", (1280, 800), None, places) == action
    with pytest.raises(a.InvalidAction, match="not found on the screen"):
        builder.parse("click Ruler", (1280, 800), None, places)


def test_a_missing_tesseract_is_named_before_the_model_loads(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="apt install tesseract-ocr"):
        config_of("policy=smolvlm", "policy.dialect=words")


@pytest.mark.long
@needs_sandbox
@run_async
async def test_it_leads_through_a_real_dialog():
    reader, env = Reader(), config_of("env=linux", "env.task_ids=[editor-tab-size]").env
    (desktop, *_), (task,) = env.desktops(), env.local_tasks().train
    try:
        screens = [await desktop.reset(task)]
        for phrase in ("Edit", "Preferences", "Editor", "View", "Editor"):  # View is a menu too.
            screens.append(await desktop.step(a.Click(*reader.find(phrase, screens))))
            assert bool(reader.shown_of("Turn on Wrap long lines.", screens[-1])) == (phrase in ("Preferences", "View"))
        widgets = await desktop.widgets()
        await desktop.step(a.TripleClick(*reader.find("beside Tab width", screens)))
        await desktop.step(a.Type("13\t"))
        state = await desktop.last_state()
    finally:
        await desktop.close()
    assert b"tab-width=13\n" in state[".config/glib-2.0/settings/keyfile"].data.replace(b"uint32 ", b"")
    for label, role in (("Tab width", "spin button"), ("Tab mode", "combo box")):
        field = find(Target(label, role), widgets)
        assert reader.phrase_for(label, field.point(), screens) == f"beside {label}"
        assert field.holds(reader.find(f"beside {label}", screens))
