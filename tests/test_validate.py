"""Each phase of `mode=validate` passes when it should, and really fails when it should."""

import pytest
from fake_vm import QUICK, FakeVm
from random_models import save_random
from support import lines, read, run

from waa_rl.backends.standalone import Trainer
from waa_rl.errors import UserError


class Frozen(Trainer):
    def loss(self, batch):
        return batch.logprobs * 0


class Drifting(Trainer):
    """Its weights go on changing after a checkpoint."""

    def save(self, folder):
        super().save(folder)
        if self.policy.version == 2:
            next(iter(self.policy.trainable().values())).data.add_(1)


def phases(folder):
    return [phase["passed"] for phase in read(folder / "validate.json")["phases"]]


def test_it_passes_on_the_embedded_desktop_with_no_vm(tmp_path, capsys):
    run(tmp_path, "mode=validate")
    assert phases(tmp_path) == [True] * 5
    estimate, expected = capsys.readouterr().out.splitlines()[-2:]
    assert "Estimate for the configured run" in estimate
    found = read(tmp_path / "validate.json")["yield"]
    assert (found["episodes"], found["sample"]["groups"]) == (280 * 8 * 8, 8) and found["sample"]["varied"] > 0
    assert f"17920 training episodes, in 2240 groups of 8. Rewards varied in {found['sample']['varied']} of" in expected
    assert "can detect a gain in success of about 0.07" in expected


def test_the_yield_of_a_hopeless_night_says_so_and_its_hours_bound_its_episodes(tmp_path, capsys):
    run(
        tmp_path,
        "mode=validate",
        "validate.phase=4",
        "env.max_steps=1",
        "env.task_ids=[confirm]",
        "trainer.max_hours=1e-3",
    )
    found = read(tmp_path / "validate.json")["yield"]
    assert found["sample"]["varied"] == 0 and found["groups"] == int(3.6 / found["sample"]["seconds"])
    assert "RL alone may learn nothing" in capsys.readouterr().out.splitlines()[-1]


def test_the_episodes_of_its_updates_are_short(tmp_path):
    run(tmp_path, "mode=validate", "validate.max_steps=1", "validate.groups=0")
    assert [row["train/turns"] for row in lines(tmp_path / "validate/metrics.jsonl")] == [8] * 3


def test_it_passes_over_http_and_its_estimate_follows_the_run(tmp_path):
    with FakeVm() as vm:
        run(tmp_path / "whole", "mode=validate", *QUICK, vm.override)
        run(tmp_path / "long", "mode=validate", *QUICK, vm.override, "validate.phase=2", "trainer.steps=32000")
    assert (phases(tmp_path / "whole"), phases(tmp_path / "long")) == ([True] * 5, [True] * 2)
    hours = [read(tmp_path / name / "validate.json")["estimated_hours"] for name in ("whole", "long")]
    assert 0 < 10 * hours[0] < hours[1]
    assert (tmp_path / "long/first_screen_0.png").is_file() and not (tmp_path / "long/validate").exists()


@pytest.mark.parametrize(
    ("server", "route", "reply", "phase", "words"),
    [
        ("scorer", "/probe", None, 1, "NAT"),
        ("guest", "/screenshot", (200, b"x" * 200), 1, "not a whole PNG"),
        ("scorer", "/evaluate", (500, {"error": "no such getter"}), 2, "no such getter.*audit"),
        ("scorer", "/evaluate", (200, {"score": 1}), 2, "though nothing was done"),
        ("guest", "/execute_windows", (500, {"message": "no pyautogui"}), 2, "no pyautogui"),
    ],
)
def test_a_broken_vm_fails_its_phase(tmp_path, server, route, reply, phase, words):
    with FakeVm() as vm, pytest.raises(UserError, match=rf"(?s)Phase {phase}.*FAILED after.*{words}"):
        getattr(vm, server)[route] = reply
        run(tmp_path, "mode=validate", *QUICK, vm.override, "env.task_ids=[press-1]")
    assert phases(tmp_path) == [True] * (phase - 1) + [False]


def test_a_model_that_writes_no_action_fails_inference(tmp_path):
    with pytest.raises(UserError, match=r"(?s)Phase 3.*policy\.dialect"):
        run(tmp_path / "run", "mode=validate", *save_random("qwen3_vl", tmp_path / "model"))


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("policy.blank_screen=true", "Phase 3.*screenshot does not affect"),
        ("backend.trainer_cls=test_validate.Frozen", "Phase 4.*did not move"),
        ("backend.trainer_cls=test_validate.Drifting", "Phase 5.*did not bring its weights back"),
    ],
)
def test_a_broken_trainer_fails_its_phase(tmp_path, setting, words):
    with pytest.raises(UserError, match=words):
        run(tmp_path, "mode=validate", setting)
