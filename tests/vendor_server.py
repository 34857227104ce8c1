"""Stand-ins for the two vendors' APIs. The SDKs' own types check every request and every reply."""

import json
from collections.abc import Iterator
from itertools import count

from anthropic import types as anthropic
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from chat_server import QUICKLY, ChatServer
from openai.types.responses import Response
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter

_NUMBERS = count()
_COMPUTER_CALL = TypeAdapter(anthropic.ComputerToolUseBlock)


def _whole(value):
    """Pydantic checks an `Iterable` only as it is read, and drops the keys that a type does not have."""
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in value.items()}
    return list(map(_whole, value)) if isinstance(value, list | Iterator) else value


class Vendor(ChatServer):
    """`script` takes how many replies the conversation holds, and the request. It gives the next reply."""

    def __init__(self, script):
        super().__init__(self._answer)
        self.script, self.problems = script, []
        self.settings = "mode=collect", f"policy={self.name}", f"policy.url={self.url}", *QUICKLY

    def _answer(self, body):
        try:
            assert _whole(self.request_type.validate_python(body)) == body
            replies = self.replies_in(body)
        except Exception as error:
            self.problems.append(str(error)[:3000])
            return 400, {"error": {"message": "The stand-in refuses this request."}}
        return self.script(replies, body)

    def __exit__(self, *details):
        super().__exit__(*details)
        assert not self.problems, self.problems[0]


class Anthropic(Vendor):
    name, route, variable = "claude", "/v1/messages", "ANTHROPIC_API_KEY"
    request_type = TypeAdapter(MessageCreateParamsNonStreaming)
    CLICK, LOOK = {"name": "left_click", "coordinate": [5, 6]}, {"name": "screenshot"}

    @staticmethod
    def click(x, y):
        return {"name": "left_click", "coordinate": [x, y]}

    def replies_in(self, body):
        messages = body["messages"]
        for reply, answer in zip(messages[1::2], messages[2::2], strict=True):
            asked = [(b["id"], b.get("toolset_name")) for b in reply["content"] if b["type"] == "tool_use"]
            results = [block for block in answer["content"] if block["type"] == "tool_result"]
            assert asked == [(block["tool_use_id"], block.get("toolset_name")) for block in results]
            assert reply["content"][0]["signature"] == "signed" and '"image"' in json.dumps(answer)
        return len(messages) // 2

    @staticmethod
    def reply(*actions, finish=None, text="I act.", stop=None):
        content = [{"type": "thinking", "thinking": "I think.", "signature": "signed"}, {"type": "text", "text": text}]
        for action in actions:
            arguments = {key: value for key, value in action.items() if key != "name"}
            block = {"type": "tool_use", "id": f"toolu_{next(_NUMBERS)}", "name": action["name"], "input": arguments}
            _COMPUTER_CALL.validate_python(block := block | {"toolset_name": "computer", "caller": {"type": "direct"}})
            content.append(block)
        if finish:
            content.append({"type": "tool_use", "id": f"toolu_{next(_NUMBERS)}", "name": "finish", "input": finish})
        usage = {"input_tokens": 30, "cache_read_input_tokens": 50, "cache_creation_input_tokens": 10}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude", "content": content}
        message |= {"stop_reason": stop or ("tool_use" if content[2:] else "end_turn")}
        anthropic.Message.model_validate(message := message | {"usage": usage | {"output_tokens": 10}})
        return 200, message

    @classmethod
    def refusal(cls):
        return cls.reply(cls.CLICK, stop="refusal")

    @classmethod
    def cut_off(cls):
        return cls.reply(cls.CLICK, stop="max_tokens")


class OpenAI(Vendor):
    name, route, variable = "openai", "/v1/responses", "OPENAI_API_KEY"
    request_type = TypeAdapter(ResponseCreateParamsNonStreaming)
    CLICK, LOOK = {"type": "click", "button": "left", "x": 5, "y": 6}, {"type": "screenshot"}

    @classmethod
    def click(cls, x, y):
        return cls.CLICK | {"x": x, "y": y}

    def replies_in(self, body):
        def ids(kind):
            return [item["call_id"] for item in body["input"] if item.get("type") == kind]

        assert ids("computer_call") == ids("computer_call_output") and "acknowledged" not in json.dumps(body)
        assert ids("function_call") == ids("function_call_output") and body["store"] is False
        return sum(item.get("encrypted_content") == "sealed" for item in body["input"])

    @staticmethod
    def reply(*actions, finish=None, text="I act.", checks=(), part=None, **fields):
        number, done = next(_NUMBERS), {"status": "completed"}
        summary, part = [{"type": "summary_text", "text": "I think."}], part or {"type": "output_text", "text": text}
        part = part | ({"annotations": []} if "text" in part else {})
        output = [
            {"type": "reasoning", "id": f"rs_{number}", "summary": summary, "encrypted_content": "sealed"},
            {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part], **done},
        ]
        if actions:
            call = {"id": f"cu_{number}", "call_id": f"call_{number}", "pending_safety_checks": list(checks)}
            output.append({"type": "computer_call", "actions": list(actions), **call, **done})
        if finish:
            call = {"call_id": f"end_{number}", "name": "finish", "arguments": json.dumps(finish)}
            output.append({"type": "function_call", **call})
        usage = {"input_tokens": 90, "output_tokens": 10, "total_tokens": 100}
        usage |= {"input_tokens_details": {"cached_tokens": 50, "cache_write_tokens": 10}}
        usage |= {"output_tokens_details": {"reasoning_tokens": 4}}
        response = {"id": "resp_1", "object": "response", "created_at": 1.0, "model": "gpt", "output": output}
        response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "usage": usage, **done, **fields}
        Response.model_validate(response)
        return 200, response

    @classmethod
    def refusal(cls):
        return cls.reply(part={"type": "refusal", "refusal": "I cannot help with that."})

    @classmethod
    def cut_off(cls):
        return cls.reply(cls.CLICK, status="incomplete", incomplete_details={"reason": "max_output_tokens"})
