"""`launch=ssh`: the job on a machine of the user's."""

from pathlib import Path

from waa_rl.config.schema import Config
from waa_rl.launch.bundle import Bundle, job_arguments
from waa_rl.launch.host import SCRIPTS, Host, Status
from waa_rl.tracking.checkpoint_files import checkpoints, step_of
from waa_rl.tracking.console import say

RECENT_BYTES = 2000
"""Of the log, shown on attaching."""


class OverSsh:
    def __init__(self, config: Config, run: Path, name: str) -> None:
        self.config, self.run, self.name = config, run, name
        self.host = self._host()

    def _host(self) -> Host:
        launch = self.config.launch
        return Host(launch.host or "", launch.ssh_options, f"{launch.dir}/{self.name}")

    def describe(self, bundle: Bundle) -> str:
        gpus, python, _ = job_arguments(self.config)
        return (
            f"On {self.host.target}, in {self.host.folder}, {SCRIPTS}/job.sh checks for {gpus} GPU(s), installs "
            f"requirements.txt unless {python} or an earlier job has it, and runs the job detached."
        )

    def status(self) -> Status | None:
        """None if there is no machine."""
        return self.host.status()

    def start(self, bundle: Bundle, before: Status | None) -> None:
        say(f"Copying the job to {self.host.target}:{self.host.folder}")
        self.host.send(bundle.folder / "code", "code", exactly=True)
        self.host.send(bundle.folder, ".")
        for place, source in bundle.inputs.items():
            self.host.send(source, place, exactly=True)
        if before and (saved := checkpoints(self.run)) and step_of(saved[-1]) > before.step:
            self.host.send(self.run, "run")  # it has come further here
        self.host.start(["bash", f"{SCRIPTS}/job.sh", *job_arguments(self.config)], bundle.variables)

    def release(self) -> None:
        """The results are on this machine."""
