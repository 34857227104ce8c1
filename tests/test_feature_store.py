import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from random_models import save_random
from support import numbers, run

from waa_rl.policy.fast.feature_store import FeatureStore
from waa_rl.policy.fast.vision import Vision

TEACH = "mode=sft", "sft.grounding=1", "sft.batch_size=4", "trainer.steps=1", "trainer.eval_episodes=0"
TEACH += "grounding.episodes=2", "grounding.turns=1", "grounding.questions=2", "grounding.eval_episodes=0"


def features(number):
    return torch.full((2, 10, 25), number, dtype=torch.bfloat16)  # 1,000 bytes


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_a_later_run_reads_the_features_of_the_same_tower_and_pictures_only(tmp_path, monkeypatch):
    computed, compute = [], Vision._compute
    monkeypatch.setattr(Vision, "_compute", lambda self, batch: computed.extend(batch) or compute(self, batch))
    monkeypatch.setenv("WAA_RL_CACHE", str(tmp_path / "cache"))
    model = save_random("qwen3_vl", tmp_path / "model")

    def passes(name, *settings):
        computed.clear()
        run(tmp_path / name, *TEACH, *model, *settings)
        return len(computed)

    assert (passes("off", "sft.feature_disk_mb=0"), (tmp_path / "cache").exists()) == (2, False)
    assert (passes("first"), passes("second")) == (2, 0)
    assert numbers(tmp_path / "first") == numbers(tmp_path / "second")
    assert numbers(tmp_path / "first")[0] == pytest.approx(numbers(tmp_path / "off")[0])
    changes = "policy.max_pixels=9216", "+policy.image_processor.do_normalize=false", "hardware.dtype=bfloat16"
    for number, change in enumerate((*changes, "sft.full=true")):
        assert passes(f"changed-{number}", change) == 2, change
    save_random("qwen3_vl", tmp_path / "model", seed=1)
    assert passes("other weights under the same name") == 2


def test_the_files_used_longest_ago_go_and_the_limit_holds(tmp_path):
    store = FeatureStore(tmp_path, 30_000, "maker")
    for number in range(60):
        for path in tmp_path.iterdir():  # the file system's clock is too coarse
            os.utime(path, (0, path.stat().st_mtime - 1))
        store.put(number, {"features": features(number)})
        assert torch.equal(store.get(0)["features"], features(0)) and size_of(tmp_path) <= 30_000
    assert store.get(1) is None and torch.equal(store.get(40)["features"], features(40))
    store.put("too large", {"features": torch.zeros(10_000)})
    assert store.get("too large") is None and store.get(59) is not None


@pytest.mark.parametrize("keep", [0, 20, -1])
def test_a_cut_file_is_computed_again(tmp_path, keep):
    store = FeatureStore(tmp_path, 30_000, "maker")
    store.put("key", {"features": features(1)})
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:keep])
    assert store.get("key") is None
    store.put("key", {"features": features(1)})
    assert torch.equal(store.get("key")["features"], features(1))


def test_runs_that_share_the_folder_read_whole_files_of_their_own(tmp_path):
    def work(maker):
        store, hits = FeatureStore(tmp_path, 20_000, str(maker % 2)), 0
        for number in list(range(12)) * 10:
            store.put(number, {"features": features(number + 100 * (maker % 2))})
            if (found := store.get(number)) is not None:
                assert torch.equal(found["features"], features(number + 100 * (maker % 2)))
                hits += 1
        return hits

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(4)))
    assert size_of(tmp_path) < 25_000 and not list(tmp_path.glob("*.partial"))


def test_a_folder_that_cannot_be_written_costs_one_warning(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("waa_rl.policy.fast.feature_store.log.warning", lambda *parts: warnings.append(parts))
    (tmp_path / "file").touch()
    store = FeatureStore(tmp_path / "file/features", 30_000, "maker")
    for number in range(3):
        store.put(number, {"features": features(number)})
    assert store.get(0) is None and len(warnings) == 1
