"""The reader's family: SmolVLM writes the text that it aims at, and OCR finds that text on a screen of any size."""

from dataclasses import replace

from waa_rl.actions.dialects.spaces import Fractions
from waa_rl.models.families import smolvlm
from waa_rl.models.families.pointer import Names


class Words(Names):
    aimed = Names.aimed | {"triple-click": "triple_click"}


DIALECT = Words(Fractions())

FAMILY = replace(
    smolvlm.FAMILY,
    name="words",
    tuned_from="smolvlm",
    dialect=DIALECT,
    settings={**smolvlm.FAMILY.settings, "dialect": "words"},
    models={},
    policy_class="waa_rl.policy.reader.policy.ReadingPolicy",
    programs={"tesseract": "tesseract-ocr"},
)
