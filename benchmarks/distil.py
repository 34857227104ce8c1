"""Collect, teach and evaluate, with the expert as teacher and with a trained model behind policy=endpoint."""

import argparse
from pathlib import Path

from common import finished, serving_model

_MEASURE = "trainer.eval_every=0", "trainer.eval_episodes=300"
_TEACHER = "mode=sft", "sft.full=true", "trainer.steps=600", "trainer.lr=1e-3", "trainer.save_every=600"
_STUDENT = "mode=sft", "sft.epochs=3", "trainer.lr=5e-3", "trainer.eval_episodes=0"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("outputs/distil"))
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    folder, collect = arguments.folder.resolve(), ("mode=collect", f"collect.episodes={arguments.episodes}")

    print(f"The student, untaught: {finished(folder / 'untaught', 'mode=eval', *_MEASURE)['eval_after']:.2f}")
    print(f"The trained teacher: {finished(folder / 'teacher', *_TEACHER, *_MEASURE)['eval_after']:.2f}")
    collected = {"expert": finished(folder / "expert", *collect, "policy=expert")}
    finished(folder / "teacher", "mode=export")
    with serving_model(folder / "teacher/model") as where:
        collected["endpoint"] = finished(folder / "endpoint", *collect, "policy=endpoint", *where)

    print("| Teacher | Successes collected | The student, by seed |\n|---|---|---|")
    for teacher, summary in collected.items():
        scores = []
        for seed in arguments.seeds:
            student = folder / f"{teacher}-{seed}"
            finished(student, *_STUDENT, f"sft.data={folder / teacher}", f"seed={seed}")
            played = finished(student.with_suffix(".eval"), "mode=eval", f"policy.lora_checkpoint={student}", *_MEASURE)
            scores.append(f"{played['eval_after']:.2f}")
        print(f"| {teacher} | {summary['successes']} of {summary['episodes']} | {', '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
