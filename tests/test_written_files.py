"""Files as people write and save them: read as written, or refused with the place and the fix."""

import json
import os

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import cli, config_of

from waa_rl.actions import Click, Done, Key, Scroll, Type
from waa_rl.data.demonstrations import Dataset
from waa_rl.envs import TaskSet
from waa_rl.envs.waa.task_files import load_tasks
from waa_rl.errors import UserError
from waa_rl.files import read_json
from waa_rl.limits import MAX_SETTING
from waa_rl.yaml_files import read_yaml

TASK = {"instruction": "Open Mail", "evaluator": {"func": "exact_match"}}


@pytest.fixture(scope="module")
def config():
    return config_of("mode=sft")


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def taught(config, folder, action="DONE()", instruction="Do it", shot="1.png", saved_as="1.png"):
    put(folder / "demo.yaml", f"instruction: {instruction}\nsteps:\n  - screenshot: {shot}\n    action: {action}\n")
    (folder / saved_as).parent.mkdir(exist_ok=True)
    if not (folder / saved_as).exists():
        Image.new("RGB", (64, 64)).save(folder / saved_as, "PNG")
    return Dataset("sft.data", str(folder), config, TaskSet([], []))[0]


@pytest.mark.parametrize(
    ("written", "action"),
    [
        *((f"{{type: type, text: {text}}}", Type(text)) for text in ("2024", "007", "1.50", "no", "2024-01-05")),
        (r"{type: type, text: 'C:\temp\notes.txt'}", Type(r"C:\temp\notes.txt")),
        (r'{type: type, text: "C:\\temp\\notes.txt\n"}', Type("C:\\temp\\notes.txt\n")),
        (r'{type: type, text: "one\ntwo"}', Type("one\ntwo")),
        (r'TYPE(text="C:\Users\Me\n")', Type("C:\\Users\\Me\n")),
        (r'TYPE(text="C:\\temp\\notes.txt")', Type(r"C:\temp\notes.txt")),
        (r'TYPE(text="one\ntwo")', Type("one\ntwo")),
        ("{type: key, keys: ctrl+s}", Key(("ctrl", "s"))),
        ("{Type: Key, Key: Ctrl + S}", Key(("ctrl", "s"))),
        ("{type: key, keys: [ctrl, 1]}", Key(("ctrl", "1"))),
        ("{type: Scroll, X: 1, Y: 2, direction: Down}", Scroll(1, 2, "down")),
        ("{type: click, x: 1, y: 2} # the menu", Click(1, 2)),
        ("{type: done, answer: 42}", Done("42")),
    ],
)
def test_an_action_is_taught_as_written(config, tmp_path, written, action):
    assert taught(config, tmp_path, written).turns[0].action == action


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"action": r'TYPE(text="C:\temp\notes.txt")'}, "step 1.*two things"),
        ({"action": r'TYPE(text="docs\new.txt")'}, "step 1.*two things"),
        ({"action": r'TYPE(text="\\server\share")'}, "step 1.*two things"),
        ({"action": r'{type: type, text: "C:\temp"}'}, "line 4.*single quotes"),
        ({"action": "{type: type, text: Hello, world}"}, "line 4.*a comma ends"),
        ({"shot": r'"shots\first.png"'}, "line 3.*single quotes"),
        ({"action": "DONE()\n    screenshot: 1.png\n    action: FAIL()"}, "line 5.*add the dash"),
        ({"action": "DONE()\n    Action: FAIL()"}, "step 1.*add the dash"),
        ({"action": "DONE()\naction: FAIL()"}, "outside `steps`"),
        ({"instruction": "Set the colour to #FF0000"}, "line 1.*from the # on"),
        ({"instruction": "Press the # key"}, "line 1.*from the # on"),
        ({"instruction": "&File is the menu"}, "line 1.*leading &"),
        ({"instruction": "word " * 5000}, "over 20,000 characters"),
        ({"action": "\n\t- x"}, "Indent with spaces"),
    ],
)
def test_what_could_be_misread_is_refused(config, tmp_path, fields, words):
    with pytest.raises(UserError, match=words) as refusal:
        taught(config, tmp_path, **fields)
    assert len(str(refusal.value)) < 600


@pytest.mark.parametrize(
    ("shot", "saved_as"),
    [("1.png", "1.PNG"), (r"Screens\1.png", "screens/1.png"), (r"C:\Users\me\demo\shots\1.png", "Shots/1.png")],
)
def test_a_screenshot_is_found_as_windows_would_find_it(config, tmp_path, shot, saved_as):
    assert taught(config, tmp_path, shot=shot, saved_as=saved_as).turns[0].observation.path == tmp_path / saved_as


def test_what_looks_like_a_demonstration_or_a_task_is_read_or_named(config, tmp_path, caplog):
    names = "demos/demo.yaml.txt", "demos/b/open mail.yml", "demos/c/demo.json", "tasks/b.json.txt", "tasks/c.yaml"
    for name in names:
        put(tmp_path / name, "")
    taught(config, tmp_path / "demos", action="DONE()\n    reasonning: why")
    put(tmp_path / "elsewhere/a.json", TASK)
    (tmp_path / "tasks/linked").symlink_to(tmp_path / "elsewhere")
    assert [task.id for task in load_tasks(str(tmp_path / "tasks"))] == ["a"]
    assert all(f"{name} is not read" in caplog.text for name in names) and "Did you mean reasoning?" in caplog.text


def test_an_index_finds_its_tasks_from_a_subfolder_and_in_any_case(tmp_path):
    for stem in ("a-WOS", "b-WOS"):
        put(tmp_path / f"examples/notepad/{stem}.json", TASK)
    index = put(tmp_path / "splits/part.json", {"Notepad": ["a-wos"]})
    assert [task.id for task in load_tasks(str(index))] == ["a-WOS"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[" * 10**5, "nested too deep"),
        ("1" * 10**5, "too long"),
        (json.dumps(TASK | {"instruction": "word " * 5000}), "over 20,000 characters"),
        (json.dumps(TASK)[:-1] + ', "x": ' + "[" * 200 + "]" * 200 + "}", "nested over 50"),
        (None, "larger than 4 MB"),
    ],
    ids=range(5),
)
def test_a_task_past_a_limit_is_refused_without_an_echo(tmp_path, content, words):
    put(path := tmp_path / "a.json", content or "")
    if content is None:
        os.truncate(path, 4 << 30)
    with pytest.raises(UserError, match=words) as refusal:
        load_tasks(str(tmp_path))
    assert len(str(refusal.value)) < 400


def test_a_picture_that_would_fill_memory_is_refused(config, tmp_path):
    Image.new("1", (8000, 8000)).save(tmp_path / "1.png")
    with pytest.raises(UserError, match="over 50,000,000 pixels"):
        taught(config, tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x,x,x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1},*a{n - 1},*a{n - 1}]\n" for n in range(1, 30)),
        "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200)),
        "x: " + "[" * 5000,
    ],
    ids=["wide", "deep by aliases", "deep"],
)
def test_yaml_that_would_fill_memory_is_refused(tmp_path, text):
    with pytest.raises(UserError, match="at most 100,000 values, nested 50 deep"):
        read_yaml(put(tmp_path / "a.yaml", text))


def test_every_limited_setting_exists_and_is_refused_past_its_limit():
    owners = {"env.desktops": ["env=linux"], "env.browsers": ["env=miniwob"]}
    for key, most in MAX_SETTING.items():
        with pytest.raises(UserError, match=f"{key}={most + 1}: the limit is"):
            config_of(*owners.get(key, []), f"{key}={most + 1}")
    with pytest.raises(UserError, match=r"Did you mean train\?"):
        config_of("mode=trian")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_experiment_saved_by_notepad_takes_effect(tmp_path, encoding):
    (tmp_path / "experiments").mkdir()
    text = "# @package _global_\r\ntrainer:\r\n  steps: 77 #for now\r\n"
    (tmp_path / "experiments/mine.yaml").write_bytes(text.encode(encoding))
    done = cli(tmp_path / "run", "experiments=mine", "dry_run=true", "--config-dir", str(tmp_path))
    assert "77 steps" in done.stdout, done.stderr


@pytest.mark.parametrize(
    "start",
    ["", "---\n# @package _global_\n", "# My run\n# @package _global_\n", "# @author A B\nwandb:\n  # name: x\n"],
)
def test_an_experiment_needs_no_header_and_may_have_an_empty_section(tmp_path, start):
    put(tmp_path / "experiments/mine.yaml", f"{start}trainer:\n  steps: 77\n")
    assert config_of(f"hydra.searchpath=[file://{tmp_path}]", "experiments=mine").trainer.steps == 77


def test_an_experiment_that_was_never_saved_is_refused(tmp_path):
    path = put(tmp_path / "experiments/mine.yaml", "")
    done = cli(tmp_path / "run", "experiments=mine", "--config-dir", str(tmp_path))
    assert done.stderr == f"error: {path} is empty. Write its settings into it, and save it.\n"


def test_a_package_line_counts_after_a_comment(tmp_path):
    put(tmp_path / "hardware/mine.yaml", "---\n# My desk\n# @package _global_\nhardware: {threads: 3}\n")
    assert config_of(f"hydra.searchpath=[file://{tmp_path}]", "hardware=mine").hardware.threads == 3


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.yaml", "a: 1\nb:\xa02\nc: 3\n", "line 2.*no-break spaces"),
        ("a.yaml", "```yaml\na: 1\n```\n", "line 1.*Delete the ```"),
        ("a.yaml", "a: 1\nb: 'open\nc: 3\n", "line 2: not valid"),
        ("a.yaml", "a: 1\nb: \x07\n", "line 2.*control character"),
        ("a.json", '{"a": 1,\n}', "(?i)delete the comma|trailing comma"),
        ("a.json", '// mine\n{"a": 1}', "line 1.*Delete the comment"),
        ("a.json", "", "is empty"),
    ],
)
def test_a_slip_of_the_keyboard_is_named_with_its_fix(tmp_path, name, text, words):
    with pytest.raises(UserError, match=words):
        (read_yaml if name.endswith("yaml") else read_json)(put(tmp_path / name, text))


def test_a_demonstrations_format_may_be_in_quotes(config, tmp_path):
    assert taught(config, tmp_path, instruction="Do it\nformat: '1'").task.instruction == "Do it"
    with pytest.raises(UserError, match=r"format 2.*Upgrade"):
        taught(config, tmp_path, instruction="Do it\nformat: 2")


WORDS = st.text(st.sampled_from(list("ab1 #:,\\/'\"{}[]&*!-|>%@.é\n\t")), min_size=1, max_size=12)


@given(WORDS)
def test_any_text_in_single_quotes_is_read_as_written(tmp_path_factory, text):
    text = " ".join(text.split())
    path = put(tmp_path_factory.getbasetemp() / "quoted.yaml", "text: '" + text.replace("'", "''") + "'\n")
    assert read_yaml(path, ["text"]) == {"text": text}


@given(st.lists(WORDS, max_size=4).map("text: ".join))
def test_any_yaml_is_refused_or_read_as_the_library_reads_it(tmp_path_factory, text):
    try:
        found = read_yaml(put(tmp_path_factory.getbasetemp() / "any.yaml", text))
    except UserError as error:
        assert "any.yaml" in str(error)
    else:
        assert found == yaml.safe_load(text)
