"""cua-lite's trajectories: a chat in one Parquet row, with points on a grid of 1000."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from waa_rl.actions import gestures
from waa_rl.actions import types as a
from waa_rl.actions.dialects import Frame, values
from waa_rl.actions.dialects.spaces import Thousandths
from waa_rl.data.formats.base import (
    FAILED,
    NO_SCREEN,
    LeftOut,
    Read,
    Recording,
    Steps,
    extra,
    named_in,
    tolerating_damage,
)
from waa_rl.data.stored_screens import StoredScreen
from waa_rl.limits import MAX_NOTCHES

NAME = "trajectory.parquet"
_OF_KEYS: dict[str, type[a.Key | a.KeyDown | a.KeyUp]] = {"key": a.Key, "key_down": a.KeyDown, "key_up": a.KeyUp}


def recording(path: Path) -> Recording:
    return Recording("cua-lite", _read, path)


def _parsed(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


def _read(path: Path) -> Read:
    parquet = extra("pyarrow.parquet", path)
    with tolerating_damage():
        with path.open("rb") as file:
            (row,) = parquet.ParquetFile(file).read().to_pylist()
        messages, about = _parsed(row["messages"]), _parsed(row["metadata"])["others"]
        count = sum(message["role"] == "assistant" for message in messages)
        if about.get("episode_return") is None:
            raise LeftOut("it has no score", count)
        if not about["episode_return"] >= 1:
            raise LeftOut(FAILED, count)
        steps, instruction, screen = Steps(), "", None
        for message in messages:
            content = message.get("content") or []
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            if message["role"] == "assistant":
                said = [part["text"] for part in parts if part["type"] in ("inline_reasoning", "action_description")]
                reasoning = " ".join(filter(None, [message.get("reasoning_content"), *said]))
                if screen:
                    steps.add(screen, partial(_turn, message.get("tool_calls") or [], _text(parts)), reasoning)
                else:
                    steps.dropped.append(NO_SCREEN)
                screen = None
            elif message["role"] == "user":
                instruction = instruction or _text(parts)
            for part in parts:
                if part["type"] == "image":  # its path is relative to cua-lite's checkout, wherever that was
                    screen = StoredScreen(path.parent / "images" / named_in(path, row["images"][part["index"]]).name)
        return steps.read(about.get("task_id", path.parent.name), instruction)


def _text(parts: list[dict[str, Any]]) -> str:
    return "\n".join(part["text"] for part in parts if part["type"] == "text")


def _turn(calls: list[dict[str, Any]], text: str, frame: Frame) -> a.Action:
    """A reply with no call ends the episode, and is its answer."""
    actions: list[a.Action] = []
    for call in calls:
        function = call.get("function", call)
        arguments = _parsed(function.get("arguments")) or {}
        for item in arguments["actions"] if function["name"] == "computer" else [{"action": function["name"]}]:
            for action in _actions(item if function["name"] == "computer" else arguments | item, frame):
                actions.append(action)
                frame = frame.after(action)
    return gestures.combined(actions) if calls else a.Done("" if text.strip() == "Done." else text.strip())


def _actions(item: dict[str, Any], frame: Frame) -> list[a.Action]:
    def point(key: str = "coordinate") -> a.Point:
        return Thousandths().read(*values.pair(item[key]), frame) if item.get(key) else frame.at_pointer()

    name, button = item["action"], item.get("button") or "left"
    match name:
        case "click":
            return [gestures.click(point(), button, item.get("clicks") or 1)]
        case "mouse_move":
            return [a.Move(*point())]
        case "drag":
            gestures.left_only(button)
            return [a.Drag(*point("start_coordinate"), *point())]
        case "mouse_down" | "mouse_up":
            gestures.left_only(button)
            return [(a.MouseDown if name == "mouse_down" else a.MouseUp)(*point())]
        case "scroll":
            notches = min(round(values.number(item["amount"])), MAX_NOTCHES)
            return [a.Scroll(*(point() if item.get("coordinate") else frame.under_wheel()), item["direction"], notches)]
        case "type":
            return [a.Type(values.text(item["text"]))]
        case _ if name in _OF_KEYS:
            return [_OF_KEYS[name](values.keys(item["keys"]))]
        case "hold_key":
            return gestures.holding(values.keys(item["keys"]), [a.Wait(item["duration"])])
        case "wait":
            return [a.Wait(item.get("duration", 1))]
        case "screenshot" | "cursor_position":
            return []
        case "terminate":
            return [a.Done() if item.get("status", "success") == "success" else a.Fail()]
        case "response":
            return [a.Done(values.text(item["text"]))]
    raise a.InvalidAction("it calls a tool other than the desktop's")
