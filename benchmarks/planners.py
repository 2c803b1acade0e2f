"""Time and return of three planners on the same learned models of Pendulum-v1, and of PETS with its own.

    pip install pytorch-mppi==0.9.1     # and mbrl, as `benchmarks/pets.py` says
    python -m benchmarks.planners

The peers call our compiled model, which is their fastest way. MPPI also runs its weights in torch, as its
users would, without the identities. It has the best of eight settings on another seed and other starts.
"""

from functools import partial
from itertools import product

import gymnasium as gym
import pandas as pd
import torch
from pytorch_mppi import MPPI
from torch.nn.functional import linear, silu

from benchmarks.pets import Pets
from rmworld_gym import WorldModelAgent
from rmworld_gym.experiments.evaluation import evaluate
from rmworld_gym.threads import one_thread

ENV, STEPS, SEEDS, EPISODES = "Pendulum-v1", 600, 4, 6


def outcomes(model, states, actions):
    return torch.from_numpy(model.step(states.contiguous().numpy(), actions.contiguous().numpy()))


def in_torch(model):
    norm, _, first, (second,) = model._backbone
    (centre, gain), w1, w2, w3 = map(torch.from_numpy, (norm, first, second, model._readout))
    (w1, b1), (w2, b2), (w3, b3) = ((w[:, :-1].contiguous(), w[:, -1].contiguous()) for w in (w1, w2, w3))
    low, high = torch.from_numpy(model._bounds)

    def step(states, actions):
        inputs = (torch.cat([states, actions], 1) - centre) * gain
        found = linear(torch.cat([silu(linear(silu(linear(inputs, w1, b1)), w2, b2)), inputs], 1), w3, b3)
        found[:, :3] += states
        return found[:, :4].clamp(low, high)

    return step


class Mppi:
    def __init__(self, step, variance, temperature, horizon):
        def dynamics(states, actions):
            self.last = step(states, actions)
            return self.last[:, :3]

        self.planner = MPPI(
            dynamics,
            lambda states, actions: -self.last[:, 3],
            3,
            torch.tensor([[variance]]),
            num_samples=100,
            horizon=horizon,
            lambda_=temperature,
            u_min=torch.tensor([-2.0]),
            u_max=torch.tensor([2.0]),
        )

    def predict(self, obs, state=None, episode_start=None, deterministic=True):
        if state is None:
            self.planner.reset()
        return self.planner.command(torch.from_numpy(obs)).clamp(-2, 2).numpy(), True


class PetsPlanner(Pets):
    """PETS's search, with particles that carry the residuals which the agent has measured."""

    def __init__(self, agent):
        super().__init__(gym.make(ENV), 0)
        noise = agent.policy.noise.distribution
        self.model_env, self.ours = self, agent.model
        self.root = torch.tensor(noise.root.T, dtype=torch.float32)

    def evaluate_action_sequences(self, plans, obs, particles):
        plans = plans.repeat_interleave(particles, dim=0)
        states, total = torch.from_numpy(obs).expand(len(plans), -1), 0
        for actions in plans.unbind(1):
            found = outcomes(self.ours, states, actions)
            states, total = (
                found[:, :3] + torch.randn(len(plans), len(self.root)) @ self.root,
                total + found[:, 3],
            )
        return total.view(-1, particles).mean(dim=1)


def score(policy, starts):
    found = evaluate(policy, lambda: gym.make(ENV), EPISODES, starts)
    return {"return": found.mean_return, "ms": 1000 * found.action_seconds.mean()}


def main():
    tuning = partial(outcomes, WorldModelAgent(ENV, 100).learn(STEPS).model)
    tried = {
        each: score(Mppi(tuning, *each), 100)["return"] for each in product((2.0, 10.0), (0.1, 1.0), (15, 25))
    }
    best, rows = max(tried, key=tried.get), []
    print(f"MPPI: variance, temperature and horizon {best}")
    for seed in range(SEEDS):
        torch.manual_seed(seed)
        agent = WorldModelAgent(ENV, seed).learn(STEPS)
        planners = {
            "ours": agent,
            "pytorch-mppi": Mppi(partial(outcomes, agent.model), *best),
            "pytorch-mppi, in torch": Mppi(in_torch(agent.model), *best),
            "PETS's planner": PetsPlanner(agent),
        }
        if seed == 0:
            planners["PETS, with its ensemble"] = Pets(gym.make(ENV), seed).learn(STEPS)
        rows += [{"planner": name, "seed": seed} | score(each, 0) for name, each in planners.items()]
    frame = pd.DataFrame(rows)
    frame.to_csv("benchmarks/results/planners.csv", index=False, float_format="%.5g")
    print(frame.groupby("planner", sort=False)[["return", "ms"]].mean().round(2))


if __name__ == "__main__":
    with one_thread():
        main()
