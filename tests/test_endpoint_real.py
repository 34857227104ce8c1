"""A real server, `transformers serve`, must give the replies that the same model gives here."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from support import config_of, run, wait_for

from waa_rl.errors import UserError
from waa_rl.tracking.episodes import read_records


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The server takes no image settings from a request, so it gets the preset's in a copy of the model's files."""
    policy, folder = config_of("policy=smolvlm").policy, tmp_path_factory.mktemp("served") / "SmolVLM-256M-Instruct"
    folder.mkdir()
    for path in Path(snapshot_download(policy.model, allow_patterns=["*.json", "*.txt", "*.safetensors"])).iterdir():
        if path.name == "preprocessor_config.json":
            (folder / path.name).write_text(json.dumps(json.loads(path.read_text()) | policy.image_processor))
        else:
            (folder / path.name).symlink_to(path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --device cpu --dtype float32 --max-model-len 1500"
    words = [Path(sys.executable).with_name("transformers"), "serve", folder, *options.split()]
    with subprocess.Popen(words, env=os.environ | {"HF_HUB_OFFLINE": "1"}, start_new_session=True) as server:
        try:
            wait_for(lambda: server.poll() is not None or listening(port))
            assert server.poll() is None
            yield "mode=eval", "policy=endpoint", f"policy.url=http://127.0.0.1:{port}/v1", f"policy.model={folder}"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # the model runs in a child


def test_greedy_replies_equal_the_local_models(tmp_path, served):
    common = "trainer.eval_episodes=1", "env.max_steps=2", "policy.max_new_tokens=8", "policy.describe_actions=false"
    common += "policy.prompt=native", "policy.screenshots=2"
    run(tmp_path / "served", *served, *common)
    run(tmp_path / "local", "mode=eval", "policy=smolvlm", *common)
    theirs, ours = (
        [(t["screen"], t["text"], t["action"]) for r in read_records(tmp_path / name / "episodes") for t in r["turns"]]
        for name in ("served", "local")
    )
    assert theirs == ours and len(ours) == 2 and len({text for _, text, _ in ours}) > 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["policy.model=another"], "policy.model=another is not served"),
        (["policy.prompt=native", "policy.screenshots=30", "env.max_steps=30"], "too long.*at most 1500"),
    ],
)
def test_its_refusals_are_understood(tmp_path, served, settings, words):
    with pytest.raises(UserError, match=words):
        run(tmp_path, *served, *settings)
