from waa_rl.envs.sim import SimEnv
class WaaEnv(SimEnv): pass
