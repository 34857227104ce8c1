"""Run the stock WAA client confined to loopback, with its sleeps cut short. Start it in the client folder.

scorer_launcher.py GUEST SCORER_FILE [OPTION...]   runs the scorer
scorer_launcher.py GUEST                           runs plain `DesktopEnv`, one JSON line per call
"""

import json
import runpy
import sys
import tempfile
import time
import types
from pathlib import Path
from urllib.parse import quote, urlsplit

import requests


def confine(guest):
    def refuse_outside(event, args):
        if event == "socket.getaddrinfo":
            host = args[0]
        elif event == "socket.connect" and isinstance(args[1], tuple):
            host = args[1][0]
        else:
            return
        if not str(host).startswith("127."):
            raise OSError(f"tests may not contact {host}")

    def send(adapter, request, **options):
        if urlsplit(request.url).hostname != guest:
            request.url = f"http://{guest}:5000/outside?url={quote(request.url, safe='')}"
        return real_send(adapter, request, **options)

    sys.addaudithook(refuse_outside)
    real_send, real_sleep = requests.adapters.HTTPAdapter.send, time.sleep
    requests.adapters.HTTPAdapter.send = send

    def sleep(seconds):
        print(f"sleep {seconds}", file=sys.stderr, flush=True)
        real_sleep(seconds / 1000)

    time.sleep = sleep
    sys.modules["easyocr"] = types.ModuleType("easyocr")  # Needs torch; no stock task uses its metric.


def run_stock(guest):
    replies, sys.stdout = sys.stdout, sys.stderr
    sys.path.insert(0, str(Path.cwd()))
    from desktop_env.envs import desktop_env as stock

    stock.VMController = lambda **_: types.SimpleNamespace(get_status=dict)
    env = stock.DesktopEnv(emulator_ip=guest)
    env._get_obs = lambda: None
    for line in sys.stdin:
        task, action = json.loads(line)
        with tempfile.TemporaryDirectory() as env.cache_dir_base:
            try:
                env.reset({**task, "config": []})
                if action:
                    env.step(action)
                result = float(env.evaluate())
            except Exception as error:
                result = type(error).__name__
        print(json.dumps(result), file=replies, flush=True)


if __name__ == "__main__":
    guest = sys.argv[1]
    assert guest.startswith("127."), guest
    confine(guest)
    if len(sys.argv) == 2:
        run_stock(guest)
    else:
        sys.argv = [*sys.argv[2:], "--guest", guest]
        runpy.run_path(sys.argv[0], run_name="__main__")
