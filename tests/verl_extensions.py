"""A user's subclasses, as `backend.trainer_cls` and `backend.daemon_cls` name them."""

from dataclasses import replace

from waa_rl.backends.verl.engine.agent_loop import AgentLoop
from waa_rl.backends.verl.engine.trainer import Trainer
from waa_rl.episode import Fault


class CountingTrainer(Trainer):
    def metrics(self, groups):
        return super().metrics(groups) | {"mine/groups": len(groups)}


class UnluckyLoop(AgentLoop):
    """Loses every episode of the second step, and all but one of the first group."""

    async def run_episode(self, env, index, seed):
        episode = await super().run_episode(env, index, seed)
        if index // 4 == 1 or (index == 0 and seed[3] > 0):
            raise Fault("mine", "bad luck")
        return replace(episode, desktop="mine")
