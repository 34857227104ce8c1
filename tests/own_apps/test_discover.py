"""mode=discover and mode=learn_app, on a real GTK application whose effects and traps are known."""

import asyncio
import shutil
import signal
from pathlib import Path

import pytest
from chat_server import ChatServer, says
from support import cli, config_of, read, run, started, wait_for
from test_linux import needs_sandbox

from waa_rl.agents.expert import Expert
from waa_rl.authoring.discover.discovery import Discovery
from waa_rl.authoring.discover.record import Record
from waa_rl.authoring.discover.splitting import split
from waa_rl.config.compose import with_implied
from waa_rl.data.demonstrations import Dataset
from waa_rl.envs import TaskSet
from waa_rl.envs.pool import Pool
from waa_rl.envs.templates.library import with_expert
from waa_rl.errors import UserError
from waa_rl.preflight.auto_run import student_settings
from waa_rl.rollout.play import EXPERT_LIMITS, play
from waa_rl.runs.run_directory import read_config

APPS = f"env.apps={Path(__file__).with_name('explored')}"
JOTTER = "env=linux", APPS, "discover.apps=[jotter]", "env.desktops=6"


def teach(body):
    """One wording that is right, and two that ask for something else."""
    question = body["messages"][0]["content"]
    if "settings of jotter" in question:
        return says("1, 2, 3\n1, 99")
    request = question.rpartition("In jotter, ")[2]
    opposite = request.replace("turn on", "turn off") if "turn on" in request else f"never {request}"
    return says(f"1. In jotter, {opposite}\n2. Using jotter, please {request}\n3. In jotter, quit and {request}")


@pytest.fixture(scope="module")
def discovered(tmp_path_factory):
    """It is killed once it has a template, and then resumed."""
    folder = tmp_path_factory.mktemp("learn") / "discovery"
    with ChatServer(teach) as server:
        teacher = "discover.teacher=endpoint", f"+discover.teacher_settings={{url: '{server.url}', model: mine}}"
        with started(folder, "mode=discover", *JOTTER, *teacher) as process:
            wait_for(
                lambda: list(folder.glob("templates/*.yaml")) and read(folder / "discovered.json")["templates"], process
            )
            process.send_signal(signal.SIGKILL)
        earlier = {path: path.stat().st_mtime_ns for path in folder.glob("paths/*/*.gz")}
        run(folder, "mode=discover", *JOTTER, *teacher)
    assert earlier == {path: path.stat().st_mtime_ns for path in folder.glob("paths/*/*.gz")}
    return folder


def played(env, task):
    async def once():
        async with Pool(env) as pool:
            return await play(Expert(), task, pool, limits=EXPERT_LIMITS)

    return asyncio.run(once())


def assert_it_finds_each_effect_and_no_trap(folder):
    found = read(folder / "discovered.json")
    routes = {effect["id"]: (effect["on"], effect["values"]) for effect in found["effects"]}
    assert found["is_complete"] and routes == {
        "jotter-play-b-sounds-b-for": ("settings", 1),
        "jotter-show-a-ruler": ("settings", 1),
        "jotter-colour-theme": ("settings", 2),
        "jotter-shout": ("files", 1),
    }
    reasons = {entry["route"]: entry["reason"] for entry in found["rejected"]}
    assert "done at the start" in reasons["Edit > Normal Size"] and "nothing that lasts" in reasons["Edit > Shout"]
    assert "two widgets" in reasons["Edit > Preferences > Looks > Enabled"]
    said = {template["id"]: template["instruction"] for template in found["templates"]}
    assert said.keys() == {path.stem for path in folder.glob("templates/*.yaml")}
    assert said["jotter-show-a-ruler"] == "In jotter, go to Edit > Preferences > Looks and turn on Show a ruler."
    assert said["jotter-show-a-ruler--search"] == "In jotter, turn on Show a ruler."
    assert said["jotter-show-a-ruler--reverse"].endswith("turn off Show a ruler.")
    assert said["jotter-play-b-sounds-b-for--search"] == "In jotter, turn on Play <b>sounds</b> for $5."
    assert said["jotter-shout"] == "In jotter, select melon, go to Edit, choose Shout and save."
    assert ". Then go to" in said["jotter-show-a-ruler--joined"] and "jotter-show-a-ruler--varied" in said
    page = (folder / "report.html").read_text()
    assert "Play &lt;b&gt;sounds" in page and "<b>sounds" not in page and "Normal Size" in page
    assert all((folder / screen).exists() for template in found["templates"] for screen in template["screens"])


def assert_only_the_teachers_true_wordings_are_kept(folder):
    templates = read(folder / "discovered.json")["templates"]
    for one in templates:
        reworded = one["instruction"].replace("In jotter, ", "Using jotter, please ")
        assert one["rewordings"] == ([] if one["kind"] == "joined" else [reworded])
    assert any(len(one["asks_for"]) == 3 for one in templates)


def assert_the_templates_pay_only_for_what_they_ask(folder):
    env = config_of("env=linux", APPS, f"env.templates={folder}/templates").env
    tasks = {task.id: task for task in env.local_tasks().train}
    ruler, theme = tasks["jotter-show-a-ruler"], tasks["jotter-colour-theme--search"]
    sounds = env.variant_of(tasks["jotter-play-b-sounds-b-for"]).expert
    both = played(env, with_expert(ruler, (*sounds[:-1], *env.variant_of(ruler).expert)))
    assert not both.success and "not asked for" in both.note and "sounds" in both.note

    values = {env.variant_of(env.variant(theme, 0, held_out=side)).params["value"] for side in (True, False)}
    assert values == {"Dark", "Sepia"}
    search = played(env, env.variant(theme, 7, held_out=True))
    said = [turn.reasoning for turn in search.turns]
    assert search.success and "Colour theme is not here, so I look in Looks." in said and "I check that" in said[-3]


def assert_a_joined_task_opens_its_dialog_once(folder):
    env = config_of("env=linux", APPS, f"env.templates={folder}/templates").env
    joined = [one for one in read(folder / "discovered.json")["templates"] if len(one["asks_for"]) == 3]
    task = next(task for task in env.local_tasks().train if task.id == joined[0]["id"])
    episode = played(env, task)
    clicked = [name for turn in episode.turns for name in turn.reply.places]
    assert episode.success and clicked[:4] == ["Edit", "Preferences", "Play <b>sounds</b> for $5", "Looks"]
    assert [clicked.count(name) for name in ("Preferences", "Looks", "Close")] == [1, 1, 1]


def assert_a_night_is_judged_on_held_out_effects(folder):
    settings = "experiments=learn_app", *JOTTER, "overnight.rounds=0", "overnight.episodes=24", "sft.epochs=1"
    settings += "hardware.dtype=float32", "env.max_steps=3", "collect.episodes=6", "trainer.steps=1", "seed=1"
    after = run(folder, *settings)
    summary, env = read(folder / "summary.json"), read_config(folder)["env"]
    held_out = {name.partition("--")[0] for name in env["eval_task_ids"]}
    assert len(held_out) == 1 and not held_out & {name.partition("--")[0] for name in env["task_ids"]}
    route, search = (summary["kinds"][f"new effects, {how}"] for how in ("with the route", "without it"))
    assert after == summary["eval_after"] == (route["success"] + search["success"]) / 2
    assert "new effects, without it" in (folder / "report.html").read_text()
    assert "\nHere: " in (folder / "3-teach/prompt.txt").read_text()
    episodes = sorted(folder.glob("*/episodes/*"))
    Record().write(folder / "discovery")  # What a discovery finds later must not change the night's split.
    assert run(folder, *settings) == after and sorted(folder.glob("*/episodes/*")) == episodes
    assert read(folder / "summary.json")["kinds"] == summary["kinds"]


def assert_an_edited_application_is_not_resumed(folder, tmp_path):
    apps = shutil.copytree(APPS.removeprefix("env.apps="), tmp_path / "apps")
    record = Record.read(folder)
    record.keep_to(config_of("env=linux", f"env.apps={apps}").env.applications["jotter"])
    with (apps / "jotter.yaml").open("a") as file:
        file.write("\nlearn_noise: false\n")
    edited = config_of(
        "mode=discover", "env=linux", f"env.apps={shutil.copytree(apps, tmp_path / 'edited')}", JOTTER[2]
    )
    with pytest.raises(UserError, match="edited since its tasks were audited"):
        Discovery(edited, edited.env, folder)


@pytest.mark.long
@needs_sandbox
def test_an_application_is_explored_and_learnt(discovered, tmp_path):
    """One test, as workers do not share a fixture."""
    assert_it_finds_each_effect_and_no_trap(discovered)
    assert_only_the_teachers_true_wordings_are_kept(discovered)
    assert_the_templates_pay_only_for_what_they_ask(discovered)
    assert_a_joined_task_opens_its_dialog_once(discovered)
    assert_an_edited_application_is_not_resumed(discovered, tmp_path)
    if not shutil.which("tesseract"):
        pytest.skip("install tesseract-ocr")
    assert_a_night_is_judged_on_held_out_effects(discovered.parent)


@pytest.mark.long
@needs_sandbox
def test_it_keeps_to_its_minutes_and_says_when_they_were_too_few(tmp_path):
    done = cli(tmp_path, "mode=discover", "discover.apps=editor", "discover.minutes=0.1")
    assert done.returncode and "Raise discover.minutes" in done.stdout + done.stderr
    found = read(tmp_path / "discovered.json")
    assert not found["is_complete"] and (tmp_path / "report.html").exists()


@pytest.mark.long
@needs_sandbox
def test_an_experts_mistake_is_played_and_stored_but_not_taught(tmp_path):
    (tmp_path / "wrap.yaml").write_text("""
        app: editor
        instruction: Wrap long lines.
        check: {.config/glib-2.0/settings/keyfile: {settings: {org/xfce/mousepad/preferences/view/word-wrap: true}}}
        expert:
          - {click: View, why: It may be here., mistake: true}
          - {move: Document, why: It is not.}
          - {click: Word Wrap, why: Here it is.}
    """)
    tasks = "env=linux", f"env.templates={tmp_path}/wrap.yaml"
    run(tmp_path / "shown", "mode=collect", "policy=expert", "collect.episodes=1", *tasks)
    dataset = Dataset("sft.data", str(tmp_path / "shown"), config_of("mode=sft", *tasks), TaskSet([], []))
    assert list(dataset.turns[1]) == [1, 2, 3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["mode=discover", "env=linux"], "discover.apps names no application"),
        (["mode=discover", "env=linux", "discover.apps=[editr]"], "Did you mean editor"),
        (["mode=discover", "discover.apps=[editor]"], "Add env=linux"),
        (["experiments=learn_app", "discover.apps=[editor]", "env.task_ids=[editor]"], "tasks that it discovers"),
        (["mode=discover", "env=linux", "discover.apps=editor", "discover.teacher=expert"], "OpenAI-compatible"),
        (["mode=discover", "env=linux", "discover.apps=editor", "+discover.teacher_settings.model=m"], "not be used"),
        (
            [
                "mode=discover",
                "env=linux",
                "discover.apps=editor",
                "discover.teacher=endpoint",
                "+discover.teacher_settings={url: 'http://me:secret@127.0.0.1:9/v1', model: m}",
            ],
            "discover.teacher_settings.url holds a login",
        ),
    ],
)
def test_a_mistake_is_named_before_anything_starts(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        run(tmp_path, *settings)
    assert not list(tmp_path.rglob("paths"))


def test_only_a_student_that_needs_it_reads_the_screen_as_text():
    learning = "experiments=learn_app", "discover.apps=[editor]", "dry_run=true"
    small = config_of(*learning)
    assert student_settings(small)["dialect"] == "words" and small.env.screen() == (1280, 800)
    assert student_settings(config_of(*learning, "policy=gui_owl_1_5_2b")) == {}
    assert student_settings(config_of("experiments=overnight_laptop"))["dialect"] == "names"


def test_another_env_drops_only_the_implied_settings_of_linux():
    assert with_implied(["mode=discover"]) == ["env=linux", "env.desktops=8", "mode=discover"]
    assert with_implied(["mode=discover", "env=mine"]) == ["mode=discover", "env=mine"]
    assert with_implied(["mode=capture", "env=mine"]) == ["policy=person", "mode=capture", "env=mine"]


def invented_record():
    """Effects 0 and 1 share a key, and each effect shares its label with one of the other application."""
    record = Record()
    for app in "ab":
        effects = [{"label": f"Box {n}" + "…" * (app == "b"), "keys": [f"{app}: {max(n, 1)}"]} for n in range(16)]
        for number, effect in enumerate(effects):
            record.effects.append({"app": app} | effect)
            other = [effects[(number + 5) % 16]]
            for kind, more, touches in [("route", [], []), ("search", [], other), ("joined", other, [])]:
                about = {"asks_for": [effect, *more], "touches": touches, "has_values": True}
                record.templates.append({"id": f"{app}-{number}-{kind}", "kind": kind} | about)
    return record


@pytest.mark.parametrize("seed", range(6))
def test_no_training_task_names_or_touches_a_held_out_effect_or_its_near_copy(seed):
    record = invented_record()
    chosen, by_id = split(record, seed), {template["id"]: template for template in record.templates}

    def numbers(ids, *parts):
        effects = (effect for name in ids for part in parts for effect in by_id[name][part])
        return {max(1, int(effect["label"].strip("Box …"))) for effect in effects}

    held_out = numbers(chosen.with_route + chosen.without_route, "asks_for")
    assert len(held_out) == 4 and not held_out & numbers(chosen.train, "asks_for", "touches")
    assert chosen.new_combinations and not {*chosen.new_combinations} & {*chosen.train}
    assert not held_out & numbers(chosen.new_combinations, "asks_for") and {*chosen.new_values} <= {*chosen.train}
    assert chosen != split(record, seed + 100)
