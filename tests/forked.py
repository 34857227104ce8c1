"""Running the command in a process of its own, forked from one that has already imported torch and transformers.

That saves about 8 seconds a run. Forks share a hash seed and their imports, so a test of either needs `subprocess`.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["pytest", "waa_rl.cli", "waa_rl.backends.standalone.launch", "peft", "scipy.stats"])
_SECONDS = 900


def _main(arguments, cwd, environment, outputs):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    sys.argv = arguments

    from waa_rl.cli import main

    main()


def run_forked(command, cwd=None):
    """As `subprocess.run` with its text captured, for a command that begins with the interpreter and main.py."""
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        given = list(map(str, command[1:])), cwd or Path.cwd(), dict(os.environ), (stdout.name, stderr.name)
        process = _context.Process(target=_main, args=given)
        process.start()
        try:
            process.join(_SECONDS)
            assert process.exitcode is not None, "The command did not end"
        finally:
            process.kill()
        return subprocess.CompletedProcess(command, process.exitcode, stdout.read(), stderr.read())
