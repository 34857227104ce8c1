"""The tiny model and its processor, untrained."""

from typing import Any

import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from waa_rl.envs.sim import layout

_END = "<|im_end|>"
_CONTROL = ("<|im_start|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>")
_TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}<|vision_start|><|image_pad|><|vision_end|>{% endif %}"
    "{% endfor %}{% endif %}{% endfor %}{% if add_generation_prompt %}<|im_start|>{% endif %}"
)
_REPLY = {"start_anchor": "<|im_start|>", "fields": {"content": {"close": "<|im_end|>"}}}
_GRID = 8  # patches along a side of the embedded desktop


def _pieces() -> list[str]:
    """Whole tokens for the embedded desktop's words and actions. Any other text falls back to bytes."""
    names: tuple[str, ...] = layout.APPS + layout.TOOLS + layout.PLAIN_BUTTONS + layout.ASKING_BUTTONS + layout.ANSWERS
    names += layout.MENU_ITEMS + layout.FILES + layout.OPTIONS + layout.SONGS
    verbs = ("press", "answer", "choose", "tick", "write", "play")
    return [
        *("Task: ", "Open", "View the file", "Delete the file", "Move the file"),
        *(f", {verb}" for verb in verbs),
        *(f" {name}" for name in names),
        *(word for word in layout.WORDS if word.isascii()),
        *("CLICK(", "DOUBLE_CLICK(", "RIGHT_CLICK(", "DRAG(", "SCROLL(", 'TYPE(text="', 'KEY(key="'),
        *("WAIT()", "DONE()", "FAIL()", ', direction="down"', ', direction="up"', "ctrl+"),
        # One token a point. With two, the model learns to guess y from the column that x chose, and stays there.
        *(f"x=0.{x}, y=0.{y}" for x in range(10) for y in range(10)),
        *(f", end_{axis}=0.{tenth}" for axis in "xy" for tenth in range(10)),
    ]


def new_processor() -> Any:
    vocabulary = {symbol: number for number, symbol in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[], eos_token=_END)
    tokenizer.add_special_tokens({"extra_special_tokens": list(_CONTROL)})
    tokenizer.add_tokens(_pieces())
    patches: dict[str, Any] = {
        "patch_size": 16,
        "merge_size": 2,
        "temporal_patch_size": 1,
        "size": {"shortest_edge": 32 * 32, "longest_edge": layout.SIDE**2},
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    images = transformers.Qwen2VLImageProcessor(**patches)
    videos = transformers.Qwen3VLVideoProcessor(**patches)
    return transformers.Qwen3VLProcessor(images, tokenizer, videos, chat_template=_TEMPLATE)


def reply_template(processor: Any) -> dict[str, Any] | None:
    """Where a reply begins, if the processor is ours. `transformers serve` would look for Qwen's own mark."""
    return _REPLY if processor.chat_template == _TEMPLATE else None


def token_settings(processor: Any) -> dict[str, int]:
    names = ("image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id")
    return {name: getattr(processor, name) for name in names}


def new_model(processor: Any) -> Any:
    tokenizer = processor.tokenizer
    rope = {"rope_type": "default", "rope_theta": 10_000.0, "mrope_section": [4, 4, 4], "mrope_interleaved": True}
    text = {
        "vocab_size": len(tokenizer),
        "hidden_size": 96,
        "intermediate_size": 192,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "head_dim": 24,
        "initializer_range": 0.08,
        "rope_parameters": rope,
        "eos_token_id": tokenizer.eos_token_id,
    }
    vision = {
        "depth": 1,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_heads": 2,
        "patch_size": 16,
        "temporal_patch_size": 1,
        "out_hidden_size": 96,
        "num_position_embeddings": _GRID**2,
        "deepstack_visual_indexes": [],
    }
    config = transformers.Qwen3VLConfig(text_config=text, vision_config=vision, **token_settings(processor))
    model = transformers.Qwen3VLForConditionalGeneration(config)
    with torch.no_grad():  # a row vector plus a column vector, loud enough to be read from the first step
        table = torch.randn(_GRID, 1, 64) + torch.randn(1, _GRID, 64)
        model.model.visual.pos_embed.weight.copy_(table.flatten(0, 1))
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.generation_config.pad_token_id = tokenizer.pad_token_id
    return model
