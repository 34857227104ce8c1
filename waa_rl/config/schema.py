"""Every setting and its default, but for `env` and `algo`, whose dataclasses live with their code."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le, Lt, MinLen

from waa_rl.algo import Algorithm
from waa_rl.envs import Env
from waa_rl.errors import UserError
from waa_rl.files import read_text
from waa_rl.limits import MAX_SETTING_TEXT, MAX_YAML_BYTES
from waa_rl.settings import (
    Auto,
    Count,
    MayBeAuto,
    NonNegative,
    Operational,
    Positive,
    PositiveInt,
    Settings,
    Share,
    Sources,
)
from waa_rl.yaml_files import Rules, YamlNode, read_documents

EXPERT = "expert"
"""In place of a folder of demonstrations: the env's scripted expert."""
VENDORS = {"claude": "anthropic", "openai": "openai"}
"""The kinds of agent that use a vendor's API, each with its SDK. The extra has the kind's name."""
PROMPT_KEYS = (
    *("dialect", "max_pixels", "pixel_multiple", "history", "describe_actions", "blank_screen"),
    *("prompt", "screenshots", "min_screenshots", "system_prompt", "wording", "image_processor", "image_pooling"),
)


def listed(sources: Sources | None) -> list[str]:
    """The files and folders among them."""
    return [source for source in ([sources] if isinstance(sources, str) else sources or ()) if source != EXPERT]


@dataclass(frozen=True, kw_only=True)
class BackendConfig(Settings):
    name: Literal["standalone", "verl"] = "standalone"
    trainer_cls: str | None = None
    daemon_cls: str | None = None
    # The rest belong to backend=verl.
    vagen_root: Operational[str | None] = None
    python: Operational[str | None] = None
    overrides: Operational[list[str]] = field(default_factory=list)
    ray_address: Operational[str | None] = None
    nodes: Operational[PositiveInt] = 1
    ranks: Operational[PositiveInt | None] = None
    sharing: Operational[Literal["auto", "sleep", "resident", "offload"]] = "auto"
    flash_attention: Operational[bool] = True
    max_prompt_tokens: Operational[PositiveInt | None] = None


@dataclass(frozen=True, kw_only=True)
class HardwareConfig(Settings):
    name: str = "cpu"
    gpus: Count = 0
    dtype: MayBeAuto[Literal["float32", "bfloat16"]] = "float32"
    gradient_checkpointing: bool = False
    micro_batch_tokens: PositiveInt = 2048
    sample_batch_tokens: PositiveInt = 4096
    feature_cache_mb: Count = 256
    prefix_cache_mb: Auto[Count] = 256
    cuda_graphs: bool = False
    threads: PositiveInt | None = None
    cpus: PositiveInt = 2
    instances: list[str] = field(default_factory=lambda: ["aws/m6i.xlarge"])
    gpu_gib: Positive | None = None
    host_gib: Positive | None = None
    check_memory: bool = True


@dataclass(frozen=True, kw_only=True)
class Dimensions(Settings):
    """Of the model, so that memory can be estimated without a download. The defaults are the tiny model's."""

    parameters: Auto[Positive] = 4e5
    layers: Auto[PositiveInt] = 2
    hidden: Auto[PositiveInt] = 96
    intermediate: Auto[PositiveInt] = 192
    kv_width: Auto[PositiveInt] = 96
    """Key-value heads times their size."""
    vocabulary: Auto[PositiveInt] = 512


@dataclass(frozen=True, kw_only=True)
class PolicyConfig(Settings):
    agent: Literal["auto", "endpoint", "expert", "claude", "openai", "person"] = "auto"
    model: str = "tiny"
    family: Operational[str | None] = None
    lora_checkpoint: str | None = None
    allow_other_base: Operational[bool] = False
    lora_rank: PositiveInt = 16
    lora_alpha: PositiveInt = 32
    load_in_4bit: bool = False
    dialect: Auto[str] = "calls"
    max_pixels: Auto[PositiveInt] = 1_003_520
    pixel_multiple: Auto[PositiveInt] = 1
    prompt: Auto[Literal["plain", "native"]] = "plain"
    screenshots: Auto[PositiveInt] = 1
    min_screenshots: Auto[PositiveInt | None] = 2
    history: Auto[Count | None] = None
    system_prompt: Auto[str | None] = None
    system_prompt_file: str | None = None
    wording: Auto[dict[str, str] | None] = None
    wording_file: str | None = None
    describe_actions: Auto[bool] = True
    blank_screen: Auto[bool] = False
    max_new_tokens: Auto[PositiveInt] = 128
    temperature: Positive = 1.0
    image_processor: Auto[dict[str, Any]] = field(default_factory=dict)
    image_pooling: Auto[Literal[1, 2, 4]] = 1
    dimensions: Operational[Dimensions] = field(default_factory=Dimensions)
    port: Operational[Annotated[int, Ge(0), Le(65535)]] = 0
    # The rest belong to a served model, or to a vendor's.
    url: str | None = None
    served_version: str | None = None
    extra_body: dict[str, Any] = field(default_factory=dict)
    api_key_env: Operational[str] = "WAA_RL_API_KEY"
    max_requests: Operational[PositiveInt] = 16
    request_timeout: Operational[Positive] = 120.0
    retries: Operational[Count] = 4
    retry_seconds: Operational[Positive] = 1.0
    give_up_seconds: Operational[NonNegative] = 120.0
    token_budget: Operational[PositiveInt | None] = None

    @property
    def kind(self) -> str:
        """Who acts."""
        return self.agent if self.agent != "auto" else "endpoint" if self.url else "local"

    @property
    def may_be_swapped(self) -> bool:
        """The settings do not tell which weights answer, as a server can give any to the same name."""
        return self.kind == "endpoint" and self.served_version is None

    @property
    def local(self) -> bool:
        """The weights are loaded by the run itself."""
        return self.kind == "local"

    @property
    def remote(self) -> bool:
        """A server answers, and counts tokens."""
        return self.kind in ("endpoint", *VENDORS)

    def __post_init__(self) -> None:
        """The file's text takes its place, so that a stored run, an adapter and a remote job need no file."""
        if self.system_prompt_file is not None:
            object.__setattr__(self, "system_prompt", _system_prompt_in(self.system_prompt_file))
            object.__setattr__(self, "system_prompt_file", None)
        if self.wording_file is not None:
            object.__setattr__(self, "wording", _wording_in(self.wording_file))
            object.__setattr__(self, "wording_file", None)

    def prompt_settings(self) -> dict[str, Any]:
        """The settings that a trained model must be given again, to be shown what it was trained on."""
        return {name: getattr(self, name) for name in PROMPT_KEYS}


def _system_prompt_in(file: str) -> str:
    try:
        if text := read_text(Path(file).expanduser(), MAX_YAML_BYTES).strip():
            if len(text) > MAX_SETTING_TEXT:
                raise UserError(f"It has over {MAX_SETTING_TEXT:,} characters.")
            return text
    except UserError as error:
        raise UserError(f"policy.system_prompt_file={file}: {error} Name a text file, or leave it out.") from error
    raise UserError(f"policy.system_prompt_file={file} is empty. For no such text, set policy.describe_actions=false.")


def _wording_in(file: str) -> dict[str, str]:
    path = Path(file).expanduser()
    try:
        documents = read_documents(read_text(path, MAX_YAML_BYTES), path, Rules(), YamlNode)
        if len(documents) != 1 or not isinstance(documents[0].value, tuple):
            raise UserError("It must map each phrase's name to its text (docs/reference/prompts.md).")
        wording = {name.written: text.written for name, text in documents[0].value}
        if sum(map(len, wording.values())) > MAX_SETTING_TEXT:
            raise UserError(f"It has over {MAX_SETTING_TEXT:,} characters. Shorten it.")
    except UserError as error:
        raise UserError(f"policy.wording_file={file}: {error}") from error
    return wording


@dataclass(frozen=True, kw_only=True)
class TrainerConfig(Settings):
    steps: MayBeAuto[Operational[PositiveInt]] = 20
    tasks_per_step: PositiveInt = 1
    lr: Auto[Positive] = 5e-5
    lr_half_life: Positive | None = None
    max_grad_norm: Positive = 1.0
    epochs: PositiveInt = 1
    save_every: Operational[PositiveInt] = 1
    keep_checkpoints: Operational[Annotated[int, Ge(2)]] = 3
    eval_every: Operational[Count] = 0
    eval_episodes: MayBeAuto[Count] = 8
    eval_temperature: NonNegative = 0.0
    eval_order: Literal["spread", "listed"] = "spread"
    eval_repeats: Operational[bool] = False
    select_every: Operational[Count | None] = None
    stop_at_success: Operational[Annotated[float, Gt(0), Le(1)] | None] = None
    max_hours: Operational[Positive | None] = None
    stop_after_flat: Operational[Count] = 20
    max_staleness: Operational[Count] = 0
    only_tasks: Operational[list[str]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class CurriculumConfig(Settings):
    focus: Auto[bool] = False
    revisit: Annotated[float, Gt(0), Le(1)] = 0.03
    retry: Auto[bool] = False
    replay: bool = False
    replay_mb: Operational[Positive] = 2000.0
    demonstrations: Sources | None = None
    hints: Sources | None = None
    hint_tries: PositiveInt = 2
    rehearsal: Sources | None = None
    rehearsal_turns: Count = 8
    rehearsal_advantage: Positive = 1.0

    def __post_init__(self) -> None:
        if self.rehearsal == EXPERT:
            raise UserError("curriculum.rehearsal takes stored episodes. Name a run of mode=collect policy=expert.")


@dataclass(frozen=True, kw_only=True)
class SftConfig(Settings):
    data: Sources = EXPERT
    task_dir: Operational[str | None] = None
    held_out: bool = False
    edited: bool = False
    episodes: PositiveInt | None = None
    epochs: Operational[Positive | None] = None
    validation: Annotated[float, Ge(0), Lt(1)] = 0.05
    validation_turns: Operational[PositiveInt] = 200
    full: bool = False
    batch_size: PositiveInt = 16
    anneal: bool = False
    rephrase: bool = True
    balance: bool = False
    grounding: Share = 0.0
    feature_disk_mb: Operational[Count] = 2000

    @property
    def questions(self) -> int:
        """How many of a step's turns are grounding questions. A mixed step has some of each kind."""
        if self.grounding in (0, 1):
            return int(self.grounding) * self.batch_size
        return min(max(round(self.grounding * self.batch_size), 1), self.batch_size - 1)

    @property
    def turns(self) -> int:
        """How many come from `data`."""
        return self.batch_size - self.questions

    @property
    def files(self) -> list[str]:
        """The files and folders of demonstrations that teaching reads."""
        return listed(self.data) if self.turns else []


@dataclass(frozen=True, kw_only=True)
class CollectConfig(Settings):
    episodes: Auto[PositiveInt] = 100
    tries: PositiveInt = 8
    successes: PositiveInt | None = None
    once: list[str] = field(default_factory=list)
    held_out: bool = False
    labels: bool = False
    max_hours: Positive | None = None


@dataclass(frozen=True, kw_only=True)
class GroundingConfig(Settings):
    episodes: PositiveInt = 100
    eval_episodes: Count = 24
    turns: PositiveInt | None = None
    questions: PositiveInt = 8
    screens: str | None = None
    evaluate: bool = False
    pages: Count = 40
    pointer_steps: PositiveInt = 400


@dataclass(frozen=True, kw_only=True)
class OvernightConfig(Settings):
    hours: MayBeAuto[Operational[Positive | None]] = None
    episodes: Operational[Annotated[int, Ge(8)] | None] = None
    teacher: Operational[str | None] = EXPERT
    teacher_settings: Operational[dict[str, Any]] = field(default_factory=dict)
    no_demonstrations: list[str] = field(default_factory=list)
    student: dict[str, Any] = field(default_factory=dict)
    collect_share: Operational[Annotated[float, Gt(0), Le(1)] | None] = None
    teach_lr: Positive = 1e-4
    teach_lr_half_life: Positive | None = None
    rounds: Operational[Annotated[int, Ge(0), Le(99)]] = 8
    probe_tries: Annotated[int, Ge(2)] = 4
    eval_taught: Auto[Operational[bool]] = False
    second_eval_task_ids: list[str] = field(default_factory=list)
    reuse_start: Operational[bool] = True


@dataclass(frozen=True, kw_only=True)
class RecordConfig(Settings):
    groups_per_step: Count | None = None
    max_mb: Positive = 2000.0
    waa_results: bool = False


@dataclass(frozen=True, kw_only=True)
class ServeConfig(Settings):
    latency: NonNegative | Annotated[list[NonNegative], MinLen(1)] = 0.0
    chaos: Share = 0.0
    outage_seconds: Positive = 3.0


@dataclass(frozen=True, kw_only=True)
class ValidateConfig(Settings):
    phase: Annotated[int, Ge(1), Le(5)] = 5
    max_steps: PositiveInt = 3
    groups: Count = 8
    sample_minutes: Positive = 15.0


@dataclass(frozen=True, kw_only=True)
class TasksConfig(Settings):
    audit: bool = False
    variants: PositiveInt = 2


@dataclass(frozen=True, kw_only=True)
class WandbConfig(Settings):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str = "waa_rl"
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    episodes: Count = 8
    adapter: bool = False
    finish_seconds: Positive = 120.0


@dataclass(frozen=True, kw_only=True)
class LaunchConfig(Settings):
    name: Literal["local", "ssh", "sky"] = "local"
    action: Literal["run", "stop"] = "run"
    host: str | None = None
    dir: str = "waa_rl"
    ssh_options: list[str] = field(default_factory=list)
    python: str = "python3"
    packages: list[str] = field(default_factory=list)
    package_data: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    max_hours: Positive = 12.0
    idle_minutes: PositiveInt = 10
    down: bool = True
    bucket: str | None = None
    disk_gb: PositiveInt = 200


@dataclass(frozen=True, kw_only=True)
class ReportConfig(Settings):
    groups: Count = 40
    max_mb: NonNegative = 15.0


@dataclass(frozen=True, kw_only=True)
class CompareConfig(Settings):
    runs: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ExportConfig(Settings):
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"


@dataclass(frozen=True, kw_only=True)
class ActConfig(Settings):
    instruction: str = ""


@dataclass(frozen=True, kw_only=True)
class CaptureConfig(Settings):
    app: Sources | None = None
    instruction: str = ""
    files: str | None = None
    open: Sources | None = None


@dataclass(frozen=True, kw_only=True)
class DiscoverConfig(Settings):
    apps: Sources | None = None
    minutes: Positive = 30.0
    teacher: Operational[str | None] = None
    teacher_settings: Operational[dict[str, Any]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        given = [self.apps] if isinstance(self.apps, str) else self.apps or []
        return list(dict.fromkeys(name.strip().casefold() for name in given))


@dataclass(frozen=True, kw_only=True)
class VmsConfig(Settings):
    action: Literal["up", "status", "reset", "down"] = "status"
    count: PositiveInt = 1
    storage: str | None = None
    image: str = "windowsarena/winarena:latest"
    ssh: str | None = None
    ssh_options: list[str] = field(default_factory=list)
    engine: Literal["docker", "podman"] = "docker"
    memory_gib: Positive = 8.0
    cores: PositiveInt = 4
    kvm: bool = True
    boot_seconds: Positive = 1800.0


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    mode: str = "train"
    seed: Count = 0
    dry_run: Operational[bool] = False
    env: Env
    algo: Algorithm
    policy: PolicyConfig
    trainer: TrainerConfig
    curriculum: CurriculumConfig
    backend: BackendConfig
    sft: SftConfig
    grounding: GroundingConfig
    overnight: OvernightConfig
    act: Operational[ActConfig]
    collect: Operational[CollectConfig]
    compare: Operational[CompareConfig]
    export: Operational[ExportConfig]
    hardware: Operational[HardwareConfig]
    launch: Operational[LaunchConfig]
    record: Operational[RecordConfig]
    report: Operational[ReportConfig]
    capture: Operational[CaptureConfig]
    discover: Operational[DiscoverConfig]
    serve: Operational[ServeConfig]
    tasks: Operational[TasksConfig]
    validate: Operational[ValidateConfig]
    vms: Operational[VmsConfig]
    wandb: Operational[WandbConfig]

    @property
    def uses_verl(self) -> bool:
        """A backend only makes gradients, so any agent but a local model ignores it."""
        return self.backend.name == "verl" and self.policy.local
