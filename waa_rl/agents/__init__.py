"""Anything that can act on a desktop. Nothing here needs torch."""

from waa_rl.agents.base import Agent, Context, PromptedAgent

__all__ = ["Agent", "Context", "PromptedAgent"]
