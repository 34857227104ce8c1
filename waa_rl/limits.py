"""The limits on what is read, all well above real use. docs/reference/limits.md lists them.

The code that runs on its own in WAA's container keeps its own: `envs/waa/scorer.py` and `envs/state/`.
"""

MB = 2**20

# Any file
MAX_TEXT_BYTES = 256 * MB
MAX_IMAGE_PIXELS = 50_000_000
MAX_NESTING = 50

# Demonstrations, experiments and other YAML, with its aliases written out
MAX_YAML_BYTES = 1 * MB
MAX_YAML_VALUES = 100_000

# WAA's task files
MAX_TASK_BYTES = 4 * MB
MAX_TASKS = 100_000
MAX_TASK_INSTRUCTION = 20_000

# Recordings
MAX_LINE_BYTES = 64 * MB

# Templates
MAX_TEMPLATES = 5000
MAX_TEMPLATE_BYTES = 250_000
MAX_VALUES = 20_000
MAX_DEPTH = 20
MAX_TEMPLATE_TEXT = 1_000_000
MAX_VARIANT_TEXT = 4_000_000
MAX_VARIANT_BYTES = 200 * MB
MAX_PARAMS = 200
MAX_STEPS = 50
MAX_INSTRUCTION = 1000
MAX_SET_UP_BYTES = 1_000_000

# Actions
MAX_NOTCHES = 100
MAX_TEXT = 4000
MAX_CHORD = 128
MAX_WAIT = 60  # seconds, in one turn
MAX_SEQUENCE = 256

# Servers' replies
MAX_JSON_REPLY = 4 * MB
MAX_SCREENSHOT_BYTES = 64 * MB
MAX_CHAT_REPLY = 64 * MB

# Settings
MAX_SETTING_TEXT = 100_000
MAX_SETTING = {
    "trainer.steps": 1_000_000,
    "trainer.tasks_per_step": 4096,
    "trainer.eval_episodes": 100_000,
    "trainer.epochs": 1000,
    "algo.group_size": 4096,
    "env.layouts": 100_000,
    "env.max_steps": 10_000,
    "env.desktops": 1024,
    "env.browsers": 1024,
    "policy.lora_rank": 4096,
    "policy.max_new_tokens": 1_000_000,
    "policy.max_pixels": 100_000_000,
    "sft.batch_size": 100_000,
    "sft.episodes": 1_000_000,
    "grounding.episodes": 1_000_000,
    "grounding.eval_episodes": 100_000,
    "hardware.gpus": 1024,
    "hardware.threads": 4096,
}
"""Those that something is made for in advance. Other numbers cost nothing until a run reaches them."""
MAX_VERL_GROUPS = 1_000_000
