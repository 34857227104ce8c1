"""The template format: what is drawn, what is written, and what is refused."""

import codecs
import json
import pickle
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from typing import ClassVar

import docx
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from waa_rl.actions import Click, Done, Drag, Fail, Key, Scroll, Type
from waa_rl.envs.templates import Target, TemplateEnv
from waa_rl.envs.templates.template import FIRST_TRAINING_SEED, Platform, Template
from waa_rl.errors import UserError

LINUX = Platform(("files", "editor"), "/home/user")
RENAME = """\
format: 1
app: files
instruction:
  - Rename $old.txt to $new.txt.
  - Give the file $old.txt the name $new.txt.
params:
  old, new, other: word
files:
  Documents/$old.txt: Café minutes
  Documents/$other.txt: Something else
open: Documents
check:
  Documents/$old.txt: absent
  Documents/$new.txt: {same_as: Documents/$old.txt}
expert:
  - click: $old.txt
    why: I select $old.txt.
  - key: f2
    why: F2 renames.
  - type: "$new\\n"
    why: I type the name.
near_misses:
  - with: {old: $other}
  - skip: 3
"""
HEAD = "app: files\ninstruction: Do it.\ncheck: {done: exists}\n"


@dataclass(frozen=True, kw_only=True)
class Folders(TemplateEnv):
    shipped: ClassVar = Path("nowhere")

    def platform(self):
        return LINUX

    def desktops(self):
        return []


def template(folder, text, platform=LINUX):
    (path := folder / "task.yaml").write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
    return Template(path, platform)


def test_a_variant_is_set_up_asked_and_scored(tmp_path):
    variant = template(tmp_path, RENAME).variant(7)
    old, new, other = (variant.params[name] for name in ("old", "new", "other"))
    assert f"{old}.txt" in variant.instruction and variant.open == ("Documents",)
    assert variant.expert[0].targets == (Target(f"{old}.txt"),) and variant.expert[0].why == f"I select {old}.txt."
    actions = [step.action(*[(3, 4)] * len(step.targets)) for step in variant.expert]
    assert actions == [Click(3, 4), Key(("f2",)), Type(f"{new}\n"), Done()]
    variant.write(home := tmp_path / "home")
    assert variant.score(home, Done()) == 0
    (home / f"Documents/{old}.txt").rename(home / f"Documents/{new}.txt")
    assert [variant.score(home, final) for final in (Done(), None, Fail())] == [1, 1, 0]
    (home / f"Documents/{other}.txt").unlink()
    assert variant.failure(variant.read(home)) == f"not asked for: Documents/{other}.txt: it is gone"


def test_a_near_miss_changes_the_expert_and_keeps_the_check(tmp_path):
    rename = template(tmp_path, RENAME)
    right, swapped, short = (rename.variant(7, near_miss=miss) for miss in (None, 0, 1))
    assert swapped.expert[0].targets == (Target(right.params["other"] + ".txt"),) and swapped.check == right.check
    assert [step.kind for step in short.expert] == ["click", "key", "done"] and rename.near_misses == [23, 24]


def test_the_draws_are_the_same_in_every_release(tmp_path):
    rename = template(tmp_path, RENAME)
    assert [rename.variant(seed).instruction for seed in (0, FIRST_TRAINING_SEED)] == [
        "Rename catalog.txt to pencil.txt.",
        "Rename wizard.txt to cricket.txt.",
    ]


def test_held_out_variants_share_no_value_with_training(tmp_path):
    params = """\
    params:
      a, b: word
      who: name
      where: city
      line: sentence
      small: 1..6
      medium: 1..30
      large: 1..2000
      colour, shade: [red, green, blue, amber, grey]
      fruit: [lemon, olive, quince]
      label, key: [[Wrap, wrap], [Lines, lines]]
    """
    drawn = template(tmp_path, HEAD + dedent(params))
    held, trained = (
        [list(drawn.variant(first + n).params.values())[1:] for n in range(300)] for first in (0, FIRST_TRAINING_SEED)
    )
    assert not {value for row in held for value in row} & {value for row in trained for value in row}
    assert all(len(set(row)) == len(row) for row in held + trained)
    assert len(set(map(tuple, held))) == len(set(map(tuple, trained))) == 300


def test_computed_parameters(tmp_path):
    params = "params:\n  a, b: 10..99\n  w: word\n  sum: = a + $b\n  half: = a / 2\n  up: = upper(w)\n  f: $up.txt\n"
    values = template(tmp_path, HEAD + params).variant(3).params
    a, b = int(values["a"]), int(values["b"])
    assert (values["sum"], values["half"], values["f"]) == (str(a + b), f"{a / 2:g}", values["w"].upper() + ".txt")


def test_one_of_varies_a_layout_on_both_sides(tmp_path):
    drawn = template(tmp_path, HEAD + "params:\n  a, b: word\n  item, row: {one_of: [[$a, 2], [$b, 3]]}\n")
    for first in (0, FIRST_TRAINING_SEED):
        values = [drawn.variant(first + number).params for number in range(20)]
        assert {(v["row"], v["item"] == v["a"], v["item"] == v["b"]) for v in values} == {
            ("2", True, False),
            ("3", False, True),
        }


def test_a_draw_that_is_solved_from_the_start_is_never_offered(tmp_path):
    text = """\
    app: editor
    instruction: Sort the lines.
    params: {"a, b": 1..50, low: "= min(a, b)", high: "= max(a, b)"}
    files: {n.txt: [$a, $b]}
    check: {n.txt: {text: [$low, $high]}}
    """
    sort = template(tmp_path, text)
    assert all(sort.variant(seed).params["a"] == sort.variant(seed).params["high"] for seed in range(40))


@pytest.mark.parametrize("value", ["=1+1", "<b>&'\"", "$other ${x} $$", "a, b; `id` %PATH%", "007", "no", "日本 é"])
def test_a_parameter_stays_text(tmp_path, value):
    quoted = "'" + value.replace("'", "''").replace("$", "$$") + "'"
    files = """\
    files:
      $v.txt: $v
      a.html: <p>$v</p>
      a.json: '{"k": "$v"}'
      a.xlsx: [[$v, 12, =B1*2]]
      a.csv: [[$v, x]]
      a.docx: [$v]
      a.zip: {in/a.txt: $v}
    """
    variant = template(tmp_path, HEAD + f"params:\n  k, v: [[1, {quoted}], [2, {quoted}]]\n" + dedent(files)).variant(0)
    variant.write(home := tmp_path / "home")
    assert (home / f"{value}.txt").read_text() == json.loads((home / "a.json").read_text())["k"] == value
    assert (home / "a.html").read_text().count("<") == 2
    cells = [(cell.value, cell.data_type) for cell in openpyxl.load_workbook(home / "a.xlsx").active[1]]
    assert cells == [(value, "s"), (12, "n"), ("=B1*2", "f")]
    assert [paragraph.text for paragraph in docx.Document(home / "a.docx").paragraphs] == [value]
    assert zipfile.ZipFile(home / "a.zip").read("in/a.txt").decode() == value


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + RENAME.encode(),
        RENAME.encode("utf-16"),
        RENAME.replace("\n", "\r\n").encode() + b"\x1a",
        RENAME.replace("Documents/", "Documents\\").replace("open: Documents", "open: .\\Documents\\").encode(),
        RENAME.replace("app: files", "App: Files  # Explorer").replace("absent", "Absent").encode(),
        RENAME.replace("key: f2", "keys: F2").replace("format: 1\n", "---\n# a note\n\n").encode(),
    ],
)
def test_a_file_as_people_save_it_is_the_same_template(tmp_path, saved):
    def facts(variant):
        actions = [step.action(*[(0, 0)] * len(step.targets)) for step in variant.expert]
        return variant.instruction, variant.files, variant.open, variant.check, actions

    assert facts(template(tmp_path, saved).variant(1)) == facts(template(tmp_path, RENAME).variant(1))


@pytest.mark.parametrize(
    ("step", "action"),
    [
        ("type: 2024", Type("2024")),
        ("type: 1.50", Type("1.50")),
        ("type: no", Type("no")),
        ("type: null", Type("null")),
        ("type: 12:30", Type("12:30")),
        (r"type: C:\temp\notes.txt", Type(r"C:\temp\notes.txt")),
        (r"type: 'C:\temp #1'", Type(r"C:\temp #1")),
        (r'type: "C:\\temp\n"', Type("C:\\temp\n")),
        ("type: C# costs $5 in $A$1, $$home", Type("C# costs $5 in $A$1, $home")),
        ("type: $home/a", Type("/home/user/a")),
        ("keys: Ctrl+S", Key(("ctrl", "s"))),
        ("key: [ctrl, s]", Key(("ctrl", "s"))),
        ("drag: A\n  to: {cell: b2, in: Sheet}", Drag(1, 2, 1, 2)),
        ("scroll: down\n  on: List\n  notches: 5", Scroll(1, 2, "down", 5)),
    ],
)
def test_a_step_is_taught_as_written(tmp_path, step, action):
    first = template(tmp_path, f"{HEAD}expert:\n- {step}\n  why: So.\n").variant(0).expert[0]
    assert first.action(*[(1, 2)] * len(first.targets)) == action


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("format: 1", "format: 2\nnovel: x", 1, "Upgrade"),
        ("app: files", "app: file", 2, "Did you mean files"),
        ("app: files", "app:\xa0files", 2, "no-break spaces"),
        ("instruction:", "instructions:", 3, "Did you mean instruction"),
        ("to $new.txt.", "to #FF0000.", 4, "from the # on"),
        ("to $new.txt.", "to ticket # 5", 4, "from the # on"),
        ("to $new.txt.", "to\n    #FF0000", 4, "from the # on"),
        ("to $new.txt.", "so: $new.txt", 4, "single quotes"),
        ("name $new.txt", "name $neww.txt", 5, "Did you mean new"),
        ("other: word", "other: wrod", 7, "Did you mean word"),
        ("other: word", "other: [a, b, c, d]", 7, "at least 6"),
        ("other: word", "other: 9..1", 7, "too few values"),
        ("other: word", "other: [a, b, c, d, e, AC/DC]", 10, "holds no slash"),
        ("other: word", "other: word\n  n: = 1 / 0", 8, "cannot be computed"),
        ("other: word", "other: word\n  n: = old.__class__", 8, "cannot be computed"),
        ("other: word", "other: word\n  n: = olt", 8, "Did you mean old"),
        ("other: word", "other: word\n  Big: word", 8, "lower-case"),
        ("Café minutes", r'"C:\temp\notes.txt"', 9, "backslash"),
        ("Café minutes", r'"C:\Users"', 9, "backslash"),
        ("Café minutes", "!important", 9, "single quotes"),
        ("Café minutes", "&more", 9, "single quotes"),
        ("Café minutes", "*.txt", 9, "single quotes"),
        ("Café minutes", "a\x00", 9, "control character"),
        ("Café minutes", "{copy: lost.png}", 9, "no file 'lost.png'"),
        ("  Documents/$other.txt", "\tDocuments/$other.txt", 10, "Indent with spaces"),
        ("Documents/$other.txt", "Documents/$old.txt", 10, "already on line 9"),
        ("Documents/$other.txt", "Documents\\$old.txt", 10, "clashes"),
        ("Documents/$other.txt", "../x", 10, "leaves the episode's folder"),
        ("Documents/$other.txt", r"C:\Users\Docker\x", 10, "leaves the episode's folder"),
        ("$other.txt: Something else", "x.xlsx: [[=MAX(A2, A3)]]", 10, "brackets"),
        ("Something else", "{copy: a, b}", 10, "a comma ends a value"),
        ("$other.txt: Something else", "x.xlsx: [[Rent, 1,200]]", 10, "a comma ends a value"),
        ("Documents/$other.txt", "Documents", 10, "clashes"),
        ("- Rename $old.txt to $new.txt.\n  - Give the file $old.txt the name $new.txt.", "[A, then B]", 4, "split"),
        ("open: Documents", "open: documents", 11, "sets up no 'documents'"),
        ("absent", "absnet", 13, "Did you mean absent"),
        ("{same_as: Documents/$old.txt}", "{same_as: x}", 14, "sets up no file"),
        ("{same_as: Documents/$old.txt}", "{cells: {A1: x}}", 14, "reads only .xlsx"),
        ("{same_as: Documents/$old.txt}", "{contains: ''}", 14, "no value"),
        ("absent\n  Documents/$new.txt: {same_as: Documents/$old.txt}", "exists", 13, "pays for nothing"),
        ("  - key: f2", "    key: f2", 19, "add the dash"),
        ("key: f2", "key: ctrl+esss", 18, "unknown key"),
        ("    why: F2 renames.\n", "", 18, "`why` is missing"),
        ("with: {old:", "with: {olt:", 23, "Did you mean old"),
        ("skip: 3", "skip: 4", 24, "from 1 to 3"),
        ("skip: 3", "skip: 3\n---\napp: files", 26, "second template"),
        ("skip: 3", "skip: " + "[" * 500, 24, "nested 20 deep"),
        (RENAME, "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 35)), 20, "nested 20 deep"),
        (RENAME, "# nothing yet\n", 1, "empty"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_mistake_is_named_by_file_and_line(tmp_path, old, new, line, message):
    assert old in RENAME
    with pytest.raises(UserError) as refusal:
        template(tmp_path, RENAME.replace(old, new, 1))
    assert f"task.yaml, line {line}: " in str(refusal.value) and message in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        "x" * 300_000,
        "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40)),
        HEAD + "params:\n  a0: word\n" + "".join(f"  a{n}: $a{n - 1} $a{n - 1}\n" for n in range(1, 60)),
        HEAD + "params:\n  a: = 9 ** 9 ** 9\n",
        HEAD + "params:\n  a: = 'x' * 99999999999\n",
        HEAD + "x" * 900 + ": y\n",
    ],
    ids=range(6),
)
def test_past_a_limit_the_refusal_is_short(tmp_path, text):
    with pytest.raises(UserError) as refusal:
        template(tmp_path, text)
    assert len(str(refusal.value)) < 500


@given(st.integers(0, len(RENAME)), st.integers(0, 12), st.text("[]{}:,-#'\"\\$&*!|>=?. \n\tab1", max_size=4))
def test_any_slip_loads_or_is_refused_in_words(tmp_path_factory, place, cut, inserted):
    try:
        slipped = template(
            tmp_path_factory.mktemp("slip"), (RENAME[:place] + inserted + RENAME[place + cut :]).encode()
        )
    except UserError as error:
        assert "task.yaml, line " in str(error)
    else:
        assert slipped.variant(5).instruction


def test_a_folder_is_read_whole_or_what_is_left_out_is_named(tmp_path):
    for name in ("a.yaml", "B.YML", "deep/c.Yaml", "d.yaml.txt", ".hidden.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(RENAME)
    tasks = Folders(templates=str(tmp_path)).local_tasks()
    assert {(task.id, task.domain) for task in tasks.train} == {("a", "files"), ("B", "files"), ("c", "files")}
    assert len(tasks.warnings) == 1 and "d.yaml.txt is not read" in tasks.warnings[0]
    (tmp_path / "b.yaml").write_text(RENAME)
    (tmp_path / "e.yaml").write_text("app: files")
    with pytest.raises(UserError, match=r"(?s)both be the task b.*e\.yaml, line 1: `instruction` is missing"):
        Folders(templates=str(tmp_path)).local_tasks()


def test_variants_or_whole_templates_are_held_out(tmp_path):
    (tmp_path / "a.yaml").write_text(RENAME)
    (tmp_path / "b.yaml").write_text(HEAD)
    env = Folders(templates=str(tmp_path))
    tasks = env.local_tasks()
    assert ([task.id for task in tasks.train], [task.id for task in tasks.held_out]) == (["a", "b"], ["a"])
    assert [text.partition(". ")[0] for text in tasks.warnings] == ["Not evaluated, as no variant could be held out: b"]
    assert [env.has_expert(task) for task in tasks.train] == [True, False]
    later = env.variant(tasks.train[0], 41, held_out=False)
    assert later.instruction == pickle.loads(pickle.dumps(env)).variant_of(later).instruction
    assert later.instruction not in (tasks.train[0].instruction, env.variant(later, 41, held_out=True).instruction)
    whole = Folders(templates=str(tmp_path), eval_task_ids=["b"]).local_tasks()
    assert ([task.id for task in whole.train], [task.id for task in whole.held_out]) == (["a"], ["b"])


def test_the_manuals_fragments_make_a_template(tmp_path):
    blocks = re.findall(
        r"```yaml\n(.*?)```", (Path(__file__).parents[1] / "docs/reference/templates.md").read_text(), re.DOTALL
    )
    head = "app: files\ninstruction: Do it.\nexpert: [&step {key: a, why: So.}, *step, *step]\n"
    params, files, check, database, hooks, *others = (block for block in blocks if "app:" not in block)
    for name in ("make-picture", "my_checks.py"):
        (tmp_path / name).touch()
    assert template(tmp_path, head + params + hooks).variant(0).verify.function == ("my_checks.py", "is_grey")
    made = template(tmp_path, head + params + database).variant(0).files["shop.db"]
    assert made.outline("shop.db")["people/1/city"] == "Oslo"
    shown = template(tmp_path, "".join([head, params, files, check, *others]))
    shown.variant(0).write(tmp_path / "home")
    assert len(list((tmp_path / "home/Documents").iterdir())) == 7 and len(shown.near_misses) == 4


def test_an_answer_and_an_infeasible_task(tmp_path):
    asked = template(tmp_path, "app: files\ninstruction: How many?\nanswer: [3, Three]\n").variant(0)
    (home := tmp_path / "home").mkdir()
    finals = Done("3.0"), Done(" three"), Done("4"), Done(), None, Fail()
    assert [asked.score(home, final) for final in finals] == [1, 1, 0, 0, 0, 0]
    impossible = template(tmp_path, "app: files\ninstruction: Fly.\ncheck: infeasible\n").variant(0)
    assert [impossible.score(home, final) for final in (Fail(), Done(), None)] == [1, 0, 0]
    (home / "harm").touch()
    assert (asked.score(home, Done("3")), impossible.score(home, Fail())) == (0, 0)


@pytest.mark.parametrize(
    ("params", "instruction", "is_held_out"),
    [
        ("{n: {one_of: [1, 2, 3]}, unused: 400..999}", "Enter $n.", False),
        ("{m: 100..999, n: = m % 10}", "Enter $n.", False),
        ("{'m, n': [[1, x], [2, y], [3, x], [4, y], [5, x], [6, y], [7, x], [8, y]]}", "Enter $n.", False),
        ("{m: 10..99, n: = m * m}", "Enter $n.", True),
        ("{m: word, n: {one_of: [$m, same]}}", "Enter $n.", True),
        ("{n: word}", "\n- Enter it.\n- Enter $n.", True),
    ],
)
def test_a_variant_that_equals_a_training_one_is_not_held_out(tmp_path, params, instruction, is_held_out):
    drawn = template(tmp_path, f"app: files\ninstruction: {instruction}\nparams: {params}\nanswer: x")
    held, trained = ({drawn.variant(first + n).instruction for n in range(60)} for first in (0, FIRST_TRAINING_SEED))
    assert drawn.has_held_out_variants == is_held_out
    assert held.isdisjoint(trained) == is_held_out


def test_a_variant_is_known_by_what_it_asks_and_sets_up(tmp_path):
    text = "app: files\ninstruction:\n- Enter $n.\n- Type $n.\nparams: {n: [1, 2, 3, 4], unused: word}\nanswer: x\n"
    asked = template(tmp_path, text)
    assert len({asked.variant(seed).instruction for seed in range(20)}) == 2
    assert len({asked.variant(seed).identity for seed in range(20)}) == 1
    with_file = template(tmp_path, text + "files: {a.txt: $unused}")
    assert len({with_file.variant(seed).identity for seed in range(20)}) > 10


@pytest.mark.parametrize(
    "body",
    [
        "params:\n  a0: sentence\n"
        + "".join(f"  a{n}: $a{n - 1} $a{n - 1}\n" for n in range(1, 15))
        + "files:\n"
        + "".join(f"  f{n}: $a14\n" for n in range(3000)),
        "params:\n  a0: sentence\n"
        + "".join(f"  a{n}: $a{n - 1} $a{n - 1}\n" for n in range(1, 15))
        + "".join(f"  b{n}: $a14\n" for n in range(150)),
        f"files:\n  f: &long [{'x' * 100_000}]\n" + "".join(f"  f{n}: *long\n" for n in range(3000)),
        "files:\n" + "".join(f"  f{n}: {{copy: big.bin}}\n" for n in range(3000)),
        "files:\n  a.zip:\n" + "".join(f"    f{n}: {{copy: big.bin}}\n" for n in range(3000)),
        "files:\n" + "".join(f"  f{n}.docx: x\n" for n in range(9000)),
    ],
    ids=["files", "parameters", "aliases", "copies", "archive", "documents"],
)
def test_a_small_template_cannot_expand_into_gigabytes(tmp_path, body):
    (tmp_path / "big.bin").write_bytes(bytes(1_000_000))
    with pytest.raises(UserError, match=r"line \d+: .* over (4,000,000 characters|200 MB)"):
        template(tmp_path, HEAD + body)
