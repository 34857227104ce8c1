"""Reinforcement learning for vision-language desktop agents. docs/extending.md lists the public names."""

__version__ = "0.1.0"
