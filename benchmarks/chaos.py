"""Trains over HTTP against `mode=serve` while it breaks, then checks every reward by replaying its episode.

python benchmarks/chaos.py --steps 60
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from waa_rl.actions.types import from_record
from waa_rl.envs.sim.env import Screen
from waa_rl.envs.sim.families import problem
from waa_rl.tracking.episodes import read_records

MAIN = [sys.executable, str(Path(__file__).resolve().parents[1] / "main.py")]
VMS = 12


def true_reward(record: dict[str, Any]) -> float:
    """The recorded actions, replayed with no server in between."""
    family, layout = record["task"]["id"].split("-")
    screen = Screen(problem(family, int(layout)), (128, 128))
    actions = [from_record(turn["action"]) for turn in record["turns"] if turn["action"]]
    final = actions.pop() if record["ending"] in ("done", "fail") else None
    for action in actions:
        screen.apply(action)
    return screen.problem.score(screen.world, final)


def _vms(addresses: list[dict[str, str]]) -> str:
    entries = ('{{server_url:"{server_url}",evaluate_url:"{evaluate_url}"}}'.format(**vm) for vm in addresses)
    return f"env.vms=[{','.join(entries)}]"


def chaos_run(folder: Path, steps: int) -> dict[str, Any]:
    served, trained = folder / "serve", folder / "run"
    free = _vms([dict.fromkeys(("server_url", "evaluate_url"), "http://localhost:0")] * VMS)
    serve = ["mode=serve", "serve.chaos=0.2", "serve.outage_seconds=0.7", free, f"hydra.run.dir={served}"]
    with subprocess.Popen([*MAIN, *serve], stdout=subprocess.DEVNULL) as server:
        try:
            while not (served / "serve.json").exists() and server.poll() is None:
                time.sleep(0.1)
            vms = _vms(json.loads((served / "serve.json").read_text())["vms"])
            limits = ["env.request_timeout=0.5", "env.scorer_timeout=0.5", "env.probe_seconds=0.1"]
            # The embedded desktop cannot leak, and without controls every set-up is an episode's.
            sizes = [f"trainer.steps={steps}", "trainer.tasks_per_step=8", "env.leak_check_every=0"]
            train = ["experiments=rehearse_waa", vms, *limits, *sizes, "hardware.threads=1", "wandb.mode=disabled"]
            subprocess.run([*MAIN, *train, f"hydra.run.dir={trained}"], check=True, stdout=subprocess.DEVNULL)
        finally:
            server.terminate()
    events = [json.loads(line) for line in (served / "serve.jsonl").read_text().splitlines()]
    summary = json.loads((trained / "summary.json").read_text())
    episodes = [record for record in read_records(trained / "episodes") if record.get("replayed") is False]
    return {
        "episodes_begun": sum(event["event"] == "setup" for event in events),
        "mishaps": Counter(event["mishap"] for event in events if event["event"] == "chaos"),
        "faults": summary["faults"],
        "episodes_wanted": steps * 64,
        "episodes_trained": summary["episodes"],
        "rewards_checked": len(episodes),
        "false_rewards": sum(record["reward"] != true_reward(record) for record in episodes),
        "eval_before": summary["eval_before"],
        "eval_after": summary["eval_after"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(chaos_run(Path(scratch), parser.parse_args().steps), indent=2))
