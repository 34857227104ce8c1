"""Checks of the grounding settings. None loads a model or contacts a machine."""

from waa_rl.config.schema import EXPERT, Config
from waa_rl.data.grounding.screens import stored_folder
from waa_rl.errors import UserError


def check_grounding(config: Config) -> None:
    """Other modes ignore `sft.grounding`, as they do `sft.data`, so that one experiment can teach and then train."""
    sft, grounding = config.sft, config.grounding
    if grounding.evaluate:
        if config.mode != "eval":
            raise UserError("grounding.evaluate=true applies to mode=eval only. mode=sft measures with sft.grounding.")
        if not grounding.eval_episodes:
            raise UserError("grounding.eval_episodes=0 leaves grounding.evaluate nothing to do. Set it to 1 or more.")
        if config.policy.kind == EXPERT:
            raise UserError("policy=expert follows a task's script and reads no question. Choose a model.")
        if config.policy.kind == "person":
            raise UserError("grounding.evaluate=true measures a model, and not policy=person. Choose one.")
    if not config.uses_grounding:
        if config.mode in ("sft", "eval") and grounding.screens:
            key = "sft.grounding=1" if config.mode == "sft" else "grounding.evaluate=true"
            raise UserError(f"grounding.screens={grounding.screens} would not be used. Add {key}, or leave it out.")
        return
    if config.mode == "sft" and 0 < sft.grounding < 1 and sft.batch_size < 2:
        raise UserError(f"sft.grounding={sft.grounding} needs room for both kinds. Set sft.batch_size to 2 or more.")
    if config.mode == "sft" and not sft.turns and (sft.data != EXPERT or sft.episodes):
        unused = f"sft.episodes={sft.episodes}" if sft.episodes else f"sft.data={sft.data}"
        raise UserError(f"sft.grounding=1 leaves no room for {unused}. To mix them, set a share such as 0.5.")
    if grounding.screens:
        stored_folder(grounding.screens)
    elif not config.env.has_labels:
        taught = f"sft.grounding={sft.grounding:g}" if sft.grounding else "policy.dialect=names"
        key = taught if config.mode == "sft" else "grounding.evaluate=true"
        raise UserError(
            f"{key}: this env cannot name its widgets. Use env=linux or env=sim, or the screens of such a run "
            "with grounding.screens=RUN_DIRECTORY."
        )
