"""What every dialect offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from waa_rl.actions.dialects.spaces import Frame, Space
from waa_rl.actions.types import Action, InvalidAction

__all__ = ["Dialect", "Frame"]


@dataclass(frozen=True)
class Dialect(ABC):
    space: Space

    def parse(self, reply: str, frame: Frame) -> Action:
        """The one action in a model's reply. Raises InvalidAction, and nothing else, for any other text."""
        # A chat template may have written the opening tag itself, so a closing one that starts a line counts too.
        if reply.lstrip().startswith("<think>") or "\n</think>" in reply:
            _, closed, reply = reply.partition("</think>")
            if not closed:
                raise InvalidAction("the reply ends inside its reasoning")
        actions = set(self._find(reply, frame))
        if not actions:
            raise InvalidAction("the reply holds no action")
        if len(actions) > 1:
            raise InvalidAction("the reply holds several actions")
        return actions.pop()

    @abstractmethod
    def _find(self, reply: str, frame: Frame) -> list[Action]: ...

    @abstractmethod
    def render(self, action: Action, frame: Frame) -> str:
        """The reply that parses to `action`, as nearly as the coordinate space allows."""

    @abstractmethod
    def describe(self, frame: Frame) -> str:
        """The system text that tells a model how to write an action."""
