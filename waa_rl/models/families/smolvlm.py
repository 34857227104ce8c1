"""SmolVLM and SmolVLM2, which are small enough to train on a CPU. They know no action format of their own."""

from waa_rl.actions.dialects.calls import Calls
from waa_rl.actions.dialects.spaces import Fractions
from waa_rl.config.schema import Dimensions
from waa_rl.models.families.base import Family

FAMILY = Family(
    name="smolvlm",
    dialect=Calls(Fractions()),
    settings={
        "dialect": "calls",
        "prompt": "native",
        "max_pixels": 262144,
        "max_new_tokens": 32,
        # It sees one tile of 512 pixels. Splitting would make 17 of them.
        "image_processor": {"do_image_splitting": False, "size": {"longest_edge": 512}},
    },
    models={
        "HuggingFaceTB/SmolVLM-256M-Instruct": Dimensions(
            parameters=2.565e8, layers=30, hidden=576, intermediate=1536, kv_width=192, vocabulary=49280
        )
    },
    model_types=("idefics3", "smolvlm"),
    tower="smol",
    fast_types=("idefics3", "smolvlm"),
    student={
        "dialect": "names",
        "describe_actions": False,
        "wording": {"request": "{task}\n{steps}", "step": "{number}. {summary}", "no_steps": ""},
        "image_pooling": 2,
        "max_pixels": 307200,
        "max_new_tokens": 20,
        "temperature": 0.8,
    },
    student_of_dialogs="words",
)
