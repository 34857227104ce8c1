from waa_rl.envs.sim.env import Screen
from waa_rl.envs.sim.families import problem


def expert_steps(task, size=(128, 128)):
    """The screens and actions of the embedded desktop's expert, with no event loop."""
    screen, steps = Screen(problem(task.id.partition("-")[0], task.seed), size), []
    for action in screen.expert():
        steps.append((screen.observe(), action))
        screen.apply(action)
    return steps
