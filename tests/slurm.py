"""A real one-node Slurm, in a network namespace that has only loopback."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from support import wait_for
from verl_support import loopback_only


@contextmanager
def slurm(folder):
    """Yields the words that run a command on the cluster."""
    folder.mkdir()
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    node = socket.gethostname().partition(".")[0]
    settings = f"""
        ClusterName=test SlurmctldHost={node}(127.0.0.1) SlurmUser=root AuthInfo=socket={folder}/munge
        StateSaveLocation={folder}/state SlurmdSpoolDir={folder}/spool MailProg=/bin/true
        SlurmctldPidFile={folder}/ctld.pid SlurmdPidFile={folder}/d.pid
        SlurmctldLogFile={folder}/ctld.log SlurmdLogFile={folder}/d.log
        ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU SlurmdParameters=config_overrides
    """.split()
    settings += [f"NodeName={node} NodeAddr=127.0.0.1 CPUs=4", f"PartitionName=all Nodes={node} Default=YES"]
    settings[3] += ",cred_expire=10"  # a requeued job waits this long
    (folder / "slurm.conf").write_text("\n".join(settings) + "\n")
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("pid", "log", "seed")]
    munged = ["munged", "--foreground", "--force", f"--key-file={folder}/key", f"--socket={folder}/munge", *files]
    with ExitStack() as stack:
        inside = [*stack.enter_context(loopback_only()), "env", f"SLURM_CONF={folder}/slurm.conf"]
        # glibc resolves no IPv4 address, as Slurm asks it to, on a host that has only 127.0.0.1.
        subprocess.run([*inside, "ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
        for daemon in (munged, ["slurmctld", "-D"], ["slurmd", "-D"]):
            process = stack.enter_context(subprocess.Popen([*inside, *daemon], stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
            wait_for((folder / "munge").exists, seconds=30)
        stack.callback(subprocess.run, [*inside, "scancel", "--full", "--signal=KILL", "--user=root"])
        wait_for(
            lambda: b"idle\n" in subprocess.run([*inside, "sinfo", "-ho%T"], capture_output=True).stdout, seconds=90
        )
        yield inside
