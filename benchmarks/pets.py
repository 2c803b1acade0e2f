"""PETS (Chua et al., 2018) from `mbrl` 0.2.0, as a contestant on Pendulum-v1.

`mbrl` pins an old Gymnasium but runs on the current one, so install it without its requirements:

    pip install hydra-core termcolor && pip install --no-deps mbrl==0.2.0

From the repository root, name it as the agent `benchmarks.pets:Pets`. It is given the true reward.
"""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from mbrl import models, planning
from mbrl.env.termination_fns import no_termination
from mbrl.util import ReplayBuffer
from mbrl.util.common import get_basic_buffer_iterators


@dataclass(frozen=True)
class PetsSettings:
    learning_rate: float = 1e-3
    """Adam's step size for the ensemble."""
    networks: int = 5
    """Members of the ensemble."""
    layers: int = 3
    """Hidden layers of each member."""
    width: int = 64
    """Units in each hidden layer."""
    plans: int = 100
    """Plans in each iteration of the cross-entropy method."""
    iterations: int = 4
    """Iterations of the cross-entropy method."""
    particles: int = 5
    """Rollouts of each plan."""
    horizon: int = 15
    """Steps in a plan."""
    random_steps: int = 100
    """Random actions before the first fit."""
    fit_every: int = 50
    """Steps between fits."""
    epochs: int = 50
    """Passes over the data in each fit."""
    batch_size: int = 32
    """Transitions in each gradient step."""


def pendulum_reward(action: torch.Tensor, obs: torch.Tensor) -> torch.Tensor:
    angle = torch.atan2(obs[:, 1:2], obs[:, 0:1])
    return -(angle**2 + 0.1 * obs[:, 2:3] ** 2 + 0.001 * action**2)


class Pets:
    """The loop of `mbrl.algorithms.pets`, behind `learn` and `predict`."""

    def __init__(self, env: gym.Env, seed: int, **settings: Any) -> None:
        if env.unwrapped.spec is None or env.unwrapped.spec.id != "Pendulum-v1":
            raise ValueError("this PETS knows only the reward of Pendulum-v1")
        self.env, self.seed = env, seed
        self.settings = chosen = PetsSettings(**settings)
        ensemble = models.GaussianMLP(
            4,
            3,
            "cpu",
            num_layers=chosen.layers,
            ensemble_size=chosen.networks,
            hid_size=chosen.width,
            propagation_method="fixed_model",
            activation_fn_cfg={"_target_": "torch.nn.SiLU"},
        )
        self.model = models.OneDTransitionRewardModel(ensemble, normalize=True, learned_rewards=False)
        # Torch's global generator is seeded for each run, and restored after each evaluation.
        self.model_env = models.ModelEnv(
            env, self.model, no_termination, pendulum_reward, generator=torch.default_generator
        )
        self.trainer = models.ModelTrainer(self.model, optim_lr=chosen.learning_rate, weight_decay=5e-5)
        bound = [[2.0]] * chosen.horizon
        self.optimizer = planning.CEMOptimizer(
            num_iterations=chosen.iterations,
            elite_ratio=0.1,
            population_size=chosen.plans,
            lower_bound=(-np.array(bound)).tolist(),
            upper_bound=bound,
            alpha=0.1,
            device="cpu",
            return_mean_elites=True,
            # Truncated samples seldom reach full torque, and miss swing-ups even with the true model.
            clipped_normal=True,
        )

    def predict(
        self, obs: np.ndarray, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, torch.Tensor]:
        """`state` is the rest of the last plan, which starts the next search."""
        start = torch.zeros(self.settings.horizon, 1) if state is None else state
        plan = self.optimizer.optimize(
            lambda plans: self.model_env.evaluate_action_sequences(plans, obs, self.settings.particles), start
        )
        return plan[0].numpy(), torch.cat([plan[1:], torch.zeros(1, 1)])

    def learn(self, steps: int) -> "Pets":
        chosen = self.settings
        buffer = ReplayBuffer(steps, (3,), (1,), rng=np.random.default_rng(self.seed))
        self.env.action_space.seed(self.seed)
        (obs, _), state = self.env.reset(seed=self.seed), None
        for step in range(1, steps + 1):
            if step <= chosen.random_steps:
                action = self.env.action_space.sample()
            else:
                action, state = self.predict(obs, state)
            next_obs, reward, terminated, truncated, _ = self.env.step(action)
            buffer.add(obs, action, next_obs, float(reward), terminated, truncated)
            obs = next_obs
            if terminated or truncated:
                (obs, _), state = self.env.reset(), None
            if step >= chosen.random_steps and (step - chosen.random_steps) % chosen.fit_every == 0:
                self._fit(buffer)
        return self

    def _fit(self, buffer: ReplayBuffer) -> None:
        self.model.update_normalizer(buffer.get_all())
        batches, _ = get_basic_buffer_iterators(buffer, self.settings.batch_size, 0.0, self.settings.networks)
        self.trainer.train(batches, num_epochs=self.settings.epochs, silent=True)
