"""Calls a template's Python function. Usage: call.py setup|verify FILE FUNCTION"""

import json
import os
import runpy
import sys
from pathlib import Path


def main(purpose: str, file: str, name: str) -> None:
    sys.path[0] = str(Path(file).parent.absolute())
    function = runpy.run_path(file).get(name)
    if not callable(function):
        sys.exit(f"{file} has no function {name}")
    result = function(Path(os.environ["TASK_HOME"]), json.loads(os.environ["TASK_PARAMS"]))
    if purpose == "verify":
        if not isinstance(result, bool):
            sys.exit(f"{name} must return True or False, and returned {result!r}")
        print("\npass" if result else f"\nfail: {name} returned False")


if __name__ == "__main__":
    main(*sys.argv[1:])
