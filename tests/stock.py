"""Policies on small random models, what they are shown, and the stock forward pass that they must equal."""

import torch
from random_models import save_random
from sim_expert import expert_steps
from support import config_of

from waa_rl.actions import Wait
from waa_rl.envs.sim.env import sim_task
from waa_rl.episode import Query
from waa_rl.models.prompt_builder import Step
from waa_rl.policy.load import load_policy


def policy_of(family, folder, *overrides):
    policy = load_policy(config_of(*save_random(family, folder / "model"), *overrides), folder)
    with torch.no_grad():
        for weight in policy.trainable().values():  # a new adapter is a no-op, which would hide its mistakes
            weight.normal_(std=0.05)
    return policy


def queries_for(policy):
    """Prompts of different lengths, screens of different shapes, and one repeat."""
    queries = []
    for number, (width, height) in enumerate([(128, 128), (400, 128), (128, 300)]):
        task = sim_task("confirm", number)
        screen = expert_steps(task, (width, height))[0][0]
        queries.append(
            Query(policy.builder.build(task.instruction, [Step(Wait(), screen.size)] * number, screen.size), screen)
        )
    return [*queries, queries[0]]


def stock_logprobs(model, policy, query, reply, temperature):
    """One unpadded row through the model's own processor and forward pass."""
    images = [[picture.image() for picture in query.pictures]]
    inputs = dict(policy.processor(text=[policy.runner.text(query.prompt)], images=images, return_tensors="pt"))
    ids = torch.tensor([reply])
    for name, tail in (("input_ids", ids), ("attention_mask", ids * 0 + 1), ("mm_token_type_ids", ids * 0)):
        if name in inputs:
            inputs[name] = torch.cat([inputs[name], tail], dim=1)
    inputs = {name: value.to(policy.base.device) for name, value in inputs.items()}
    logits = model(**inputs).logits[0, -len(reply) - 1 : -1] / temperature
    return logits.masked_fill(policy._banned, -torch.inf).log_softmax(-1)[range(len(reply)), reply].cpu()


def assert_sampled_as_stock(policy, queries, replies, atol=2e-4):
    for query, reply in zip(queries, replies, strict=True):
        with torch.no_grad():
            wanted = stock_logprobs(policy.model, policy, query, reply.token_ids, 1.0)
        torch.testing.assert_close(torch.tensor(reply.logprobs), wanted, atol=atol, rtol=0)
