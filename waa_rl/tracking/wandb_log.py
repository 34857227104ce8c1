"""Metrics to wandb. It never asks for a login, and no failure of it stops a run: metrics.jsonl is the record."""

import logging
import netrc
import os
import secrets
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from waa_rl.config.parse import as_values
from waa_rl.config.schema import Config
from waa_rl.files import write_atomic
from waa_rl.tracking.run_directory import Metrics

log = logging.getLogger(__name__)

_START_SECONDS = 20


def _logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    server = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai"))
    try:
        hosts = netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False
    return server.netloc in hosts or server.hostname in hosts


def choose_mode(setting: str) -> str:
    mode = (os.environ.get("WANDB_MODE") or setting) if setting == "auto" else setting
    if mode in ("auto", "online") and _logged_in():
        return "online"
    if mode == "online":
        log.warning("wandb is not logged in, so it logs offline. Run `wandb login`, and `wandb sync` afterwards.")
    return "disabled" if mode == "disabled" else "offline"


class WandbLog:
    def __init__(self, config: Config, folder: Path) -> None:
        self._run: Any = None
        mode = choose_mode(config.wandb.mode)
        for attempt in {"online": ("online", "offline"), "offline": ("offline",), "disabled": ()}[mode]:
            try:
                self._run = _start(config, folder, attempt)
                break
            except Exception as error:
                log.warning("wandb could not start %s (%s). Training goes on.", attempt, error)
        if self._run is not None and not self._run.offline:
            log.info("wandb: %s", self._run.url)

    def __enter__(self) -> Self:
        return self

    def log(self, row: Metrics) -> None:
        # `step` is a metric and not wandb's own counter, which would drop the steps that a resume repeats.
        self._try("log", {key: value for key, value in row.items() if value is not None})

    def __exit__(self, kind: object, *_: object) -> None:
        self._try("finish", 0 if kind is None else 1)

    def _try(self, method: str, argument: object) -> None:
        try:
            if self._run is not None:
                getattr(self._run, method)(argument)
        except Exception as error:
            log.warning("wandb failed (%s) and is now off. metrics.jsonl has every row.", error)
            self._run = None


def _start(config: Config, folder: Path, mode: str) -> Any:
    quiet: dict[str, Any] = {}
    if mode == "offline":  # offline means no connection at all, and wandb's monitors and crash reports make some
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        quiet = {"x_disable_stats": True, "x_disable_meta": True, "x_disable_machine_info": True}
    import wandb

    id_file = folder / "wandb_id"
    if not id_file.exists():
        write_atomic(id_file, secrets.token_hex(6))
    values = as_values(config)
    for holder in (values["env"], *values["env"].get("vms", [])):  # shell commands may hold credentials
        holder.update({key: "(set)" for key, value in holder.items() if key.endswith("_command") and value})
    run = wandb.init(
        project=config.wandb.project,
        entity=config.wandb.entity,
        name=config.wandb.name or folder.name,
        id=id_file.read_text(),
        resume="allow" if mode == "online" else None,
        dir=folder,
        config=values,
        allow_val_change=True,
        settings=wandb.Settings(mode=mode, silent=True, console="off", init_timeout=_START_SECONDS, **quiet),
    )
    run.define_metric("*", step_metric="step")
    return run
