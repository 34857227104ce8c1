"""From a group of episodes to an advantage for each turn. Pure NumPy."""

from waa_rl.algo.advantages import GRPO, Algorithm, GiGPO, Rows

__all__ = ["GRPO", "Algorithm", "GiGPO", "Rows"]
