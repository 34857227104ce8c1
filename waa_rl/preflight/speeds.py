"""How fast the desktops and the model are, as `mode=validate` measured them or else by a stated assumption."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from waa_rl.config.parse import as_values
from waa_rl.config.schema import Config, PolicyConfig
from waa_rl.errors import UserError
from waa_rl.files import cache_folder, read_json, write_json
from waa_rl.preflight import pace

_LOCAL_TURN_SECONDS = 1  # on a desktop that starts in a moment, with its share of the reset and the scoring


@dataclass(frozen=True)
class Cost:
    """What some work takes, or what is left for it."""

    seconds: float = 0.0
    episodes: float = 0
    updates: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.episodes + other.episodes, self.updates + other.updates)

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(max(0.0, self.seconds - other.seconds), max(0, self.episodes - other.episodes))


@dataclass(frozen=True)
class Speeds:
    episode: float
    """The wall seconds that one more episode costs, with all desktops at work."""
    sampling: float
    """The seconds of those for which the model is busy."""
    training: float
    """The seconds in which the model is trained on one turn."""
    turns: float
    """The turns of an episode that is trained on."""
    basis: str
    desktop_turn: float
    """The wall seconds that one more turn costs if no model has to answer."""

    def with_training(self, episodes: float, turns: float, *, side_by_side: bool) -> float:
        """The wall seconds for playing so many episodes and training on so many turns."""
        playing, training = episodes * self.episode, turns * self.training
        return max(playing, episodes * self.sampling + training) if side_by_side else playing + training


def of(config: Config, policy: PolicyConfig) -> Speeds:
    """`policy` is the one that will be trained, which may have another prompt than the config's own."""
    with suppress(UserError, TypeError):  # Nothing is stored, or it is damaged.
        return Speeds(**read_json(_path(config)))
    env, (sampling, training), (device, rate) = (
        config.env,
        pace.turn_seconds(replace(config, policy=policy)),
        pace.card(config),
    )
    each = 0 if env.instant else env.max_steps * (pace.DESKTOP_SECONDS if env.scarce else _LOCAL_TURN_SECONDS)
    basis = f"assumed speeds: {each} s an episode on each desktop, and {device} at {rate:g} TFLOP/s"
    return _from_turns(config, each, sampling, training, f"{basis}. mode=validate measures them")


def plays_while_training(config: Config) -> bool:
    return config.trainer.max_staleness > 0 and not config.env.instant


def rl_step(config: Config, speeds: Speeds) -> Cost:
    episodes = config.trainer.tasks_per_step * config.algo.group_size
    turns = episodes * speeds.turns * config.trainer.epochs
    return Cost(speeds.with_training(episodes, turns, side_by_side=plays_while_training(config)), episodes, 1)


def keep_measured(config: Config, episode: float, sampling: float, training: float) -> None:
    """`episode` is the seconds of a full episode on one desktop. The other two are the model's for one turn."""
    speeds = _from_turns(
        config, episode, sampling, training, f"the speeds that mode=validate measured on {time.strftime('%Y-%m-%d')}"
    )
    with suppress(OSError):  # A plan can do without them.
        _path(config).parent.mkdir(parents=True, exist_ok=True)
        write_json(_path(config), asdict(speeds))


def _from_turns(config: Config, episode: float, sampling: float, training: float, basis: str) -> Speeds:
    """An episode that is played may use all its turns, and one that succeeds is taken to use half."""
    turns = config.env.max_steps
    waiting = episode / len(config.env.desktops())
    return Speeds(max(waiting, turns * sampling), turns * sampling, training, turns / 2, basis, waiting / turns)


def _path(config: Config) -> Path:
    """Times hold for one set of desktops, one model and one device, whatever the tasks."""
    env, policy, hardware = config.env, config.policy, config.hardware
    desktops = as_values(env)["_target_"], [desktop.name for desktop in env.desktops()], env.max_steps
    model = policy.model, policy.max_pixels, policy.screenshots, policy.max_new_tokens, policy.load_in_4bit
    key = hashlib.sha256(json.dumps([desktops, model, hardware.name, hardware.dtype]).encode()).hexdigest()[:24]
    return cache_folder() / "speeds" / f"{key}.json"
