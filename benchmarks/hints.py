"""Hints against demonstrations, on tasks that the tiny policy does not solve by itself.

With `knowledge`, it can make every click and follow a plan, but a task's name does not say what to do.
With `skill`, the tasks need actions that it has never made.
"""

import argparse
from pathlib import Path
from statistics import fmean

from common import finished, lines

_CHORES = "env._target_=chores.Chores"
_PRACTICE = "+env.practice=true", "mode=sft", "sft.full=true", "trainer.steps=500", "trainer.lr=1e-3"
_RL = "trainer.tasks_per_step=4", "algo.group_size=4", "trainer.stop_after_flat=0", "env.max_steps=4"
_ALL = "trainer.eval_every=0", "trainer.eval_episodes=200", "trainer.save_every=1000"
_ARMS = {"neither": (), "demonstrations": ("curriculum.demonstrations=expert",), "hints": ("curriculum.hints=expert",)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lacking", choices=["knowledge", "skill"])
    parser.add_argument("--folder", type=Path, default=Path("outputs/hints"))
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    folder, tasks = arguments.folder.resolve() / arguments.lacking, ["env.task_ids=[view_file,bin_file]"]
    if arguments.lacking == "knowledge":
        practised = finished(folder / "practice", _CHORES, *_ALL, *_PRACTICE)
        print(f"Success with a plan, after practice: {practised['eval_after']:.2f}")
        tasks = [_CHORES, f"policy.model={folder / 'practice'}"]
    print("| Added | Held-out before | After, by seed | Mean | Hinted episodes | Joined a group |\n" + "|---" * 6 + "|")
    for arm, settings in _ARMS.items():
        runs = {folder / f"{arm}-{seed}": f"seed={seed}" for seed in arguments.seeds}
        shared = *tasks, *_ALL, *_RL, *settings, f"trainer.steps={arguments.steps}"
        found = [finished(run, *shared, seed) for run, seed in runs.items()]
        rows = [row for run in runs for row in lines(run / "metrics.jsonl")]
        hinted, joined = (
            sum(row.get(key, 0) for row in rows) / len(runs) for key in ("train/hinted", "train/replayed")
        )
        after = [summary["eval_after"] for summary in found]
        each = ", ".join(f"{success:.2f}" for success in after)
        print(f"| {arm} | {found[0]['eval_before']:.2f} | {each} | {fmean(after):.2f} | {hinted:.0f} | {joined:.0f} |")


if __name__ == "__main__":
    main()
