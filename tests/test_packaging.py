import os
import shutil
import subprocess
import sys
import textwrap

import pytest
from support import ROOT, read


@pytest.mark.long
def test_the_wheel_trains_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT]  # by way of an sdist
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel]
    subprocess.run(install, check=True, capture_output=True)
    (site / "waa_rl/_data/experiments/smoke.yaml").rename(site / "waa_rl/_data/experiments/only_in_the_wheel.yaml")

    command = [site / "bin" / "waa-rl", "experiments=only_in_the_wheel"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    (run,) = (tmp_path / "outputs").iterdir()
    assert read(run / "summary.json")["steps"] == 3
    assert "Held-out success" in done.stdout and str(run) in done.stdout.splitlines()[-1]
    assert (site / "waa_rl/envs/waa/scorer.py").is_file() and (run / "report.html").is_file()
    assert len(list((site / "waa_rl/envs/miniwob").glob("*.js"))) == 3
    assert all((site / "waa_rl/envs/linux" / name).is_file() for name in ("inside/etc/passwd", "inside/launch.sh"))
    assert len(list((site / "waa_rl/envs/linux/templates").iterdir())) >= 30
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "capture_output": True, "text": True}
    subprocess.run([command[0], "mode=export", f"hydra.run.dir={run}"], check=True, **options)
    shutil.copy(next((run / "episodes/screens").iterdir()), tmp_path / "screenshot.png")
    example = textwrap.dedent((run / "model/README.md").read_text().partition("## Use")[2].partition("\n`")[0])
    script = example.replace("PATH OF THIS FOLDER", str(run / "model")) + "print(waa_rl.__file__, step.text)"
    used = subprocess.run([sys.executable, "-c", script], **options)
    assert f"{site}/waa_rl/__init__.py " in used.stdout and used.stdout.strip().endswith(")"), used.stderr
    remote = [command[0], "launch=sky", "dry_run=true", "hydra.run.dir=sky"]
    subprocess.run(remote, check=True, **options)
    assert all(
        (tmp_path / "sky/launch/bundle/code/waa_rl" / name).is_file() for name in ("launch/job.sh", "_data/Makefile")
    )
