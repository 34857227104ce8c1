"""A prompt as a model's chat template writes it."""

from typing import Any

from waa_rl.actions.prompt import Prompt


class ChatTemplate:
    def __init__(self, processor: Any) -> None:
        self._processor = processor
        added = processor.tokenizer.added_tokens_decoder.values()
        self._control_tokens = [token.content for token in added if token.special]
        self._options = {"enable_thinking": False} if "enable_thinking" in str(processor.chat_template) else {}

    def text(self, prompt: Prompt) -> str:
        """With thinking mode off."""
        messages = prompt.messages(self._control_tokens)
        write = self._processor.apply_chat_template
        return str(write(messages, tokenize=False, add_generation_prompt=True, **self._options))
