"""The world-model agent: decision-weighted admission and disturbance-feedback MPC around one model."""

import os
from dataclasses import asdict, fields
from typing import Any, Self, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from rmworld_gym.acquisition.settings import AdmissionSettings
from rmworld_gym.agents import saving
from rmworld_gym.agents.exploration import Explorer
from rmworld_gym.agents.model_choice import choose_model
from rmworld_gym.agents.progress import Progress, as_callback
from rmworld_gym.agents.queries import Queries
from rmworld_gym.agents.settings import AgentSettings
from rmworld_gym.models.buffer import Transition
from rmworld_gym.models.protocol import WorldModel
from rmworld_gym.models.torch_model import TorchFunction
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.threads import one_thread
from rmworld_gym.wrappers import DecisionWeightedAdmission, DisturbanceFeedbackPolicy, Pool, Simulator
from rmworld_gym.wrappers.declared import declared_limits
from rmworld_gym.wrappers.feedback_policy import COUNTED, LimitsLike, Memory

REFRESH_EVERY = 16  # calibration steps between two estimates of the residuals' law


class WorldModelAgent:
    """Learns a model of `env` (an id or an env) from few steps, and plans with it.

    `limits` is (low, high) on the observation, or g(obs, action) <= 0 in torch; by default the env's own.
    `reward` and `terminated` are learned, unless given as f(obs, action, next_obs) on torch batches.
    `importance(obs, action)` weights the steps of rollouts, for choosing labels. `source` offers labels
    without steps in the env.
    `model` names a built-in model or is your own `WorldModel`. `settings` are those of `AgentSettings`.
    """

    def __init__(
        self,
        env: str | gym.Env,
        seed: int = 0,
        *,
        model: str | WorldModel = "auto",
        limits: LimitsLike = None,
        reward: TorchFunction | None = None,
        terminated: TorchFunction | None = None,
        importance: TorchFunction | None = None,
        source: Simulator | Pool | None = None,
        **settings: Any,
    ):
        if unknown := sorted(set(settings) - {spec.name for spec in fields(AgentSettings)}):
            raise ValueError(
                f"unknown setting {unknown[0]!r}; the settings are {', '.join(asdict(AgentSettings()))}"
            )
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise ValueError(f"seed must be a whole number, 0 or more; got {seed!r}")
        env = gym.make(env) if isinstance(env, str) else env
        if not isinstance(env, gym.Env):
            raise ValueError(f"env must be an id or a single gymnasium.Env; got a {type(env).__name__}")
        self.seed, self.observation_space, self.action_space = (
            int(seed),
            env.observation_space,
            env.action_space,
        )
        settings["model"] = model if isinstance(model, str) else "auto"
        self.settings = AgentSettings(**settings)
        given = {
            "reward": reward,
            "terminated": terminated,
            "limits": limits,
            "model": model,
            "importance": importance,
        }
        self.own_parts = [
            name for name, part in given.items() if callable(part) or isinstance(part, WorldModel)
        ]
        self.model, self.scenario = choose_model(env, model, self.settings, self.seed)
        self.policy = DisturbanceFeedbackPolicy(
            self.model,
            env.observation_space,
            env.action_space,
            limits=declared_limits(env) if limits is None else limits,
            reward=reward,
            terminated=terminated,
            keep_out=self.scenario.intrusions if self.scenario else None,
            seed=self.seed,
            **self.settings.part(PolicySettings),
        )
        self.admission = DecisionWeightedAdmission(
            env, self.model, self.seed, self._calibrate, importance, **self.settings.part(AdmissionSettings)
        )
        self.queries = Queries(source, self.settings.query_budget, self.admission, self.policy, self.seed)
        self.logger = Logger(None, [])
        self._progress = Progress()
        self.explorer = Explorer(self.policy, self.model, self.settings.exploration, self.seed)
        self._obs: Any = None
        self._memory: Memory | None = None
        self._calibrated_step = self._promised_until = -1

    @property
    def num_timesteps(self) -> int:
        return self.admission.core.seen

    @property
    def num_labels(self) -> int:
        """Transitions and readings of links that were kept to fit anything, calibration included."""
        return self.admission.core.labels

    @property
    def query_cost(self) -> float:
        """The cost of the probes and queries bought so far."""
        return self.admission.core.query_cost

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        progress_bar: bool = False,
        new_episode: bool = True,
    ) -> Self:
        """Take `total_timesteps` more steps in the env. A second call goes on from what the first learned.

        Each call resets the env, since it may have been used in between, as for an evaluation. If it has
        not, `new_episode=False` goes on in mid-episode. Any `query_budget` for a simulator or a pool is
        spent first.
        """
        if not total_timesteps >= 0:
            raise ValueError(f"total_timesteps must be 0 or more; got {total_timesteps}")
        if self.queries.due:
            self.query(self.queries.due)
        if new_episode:
            self._obs = None
        listener = as_callback(self, callback, progress_bar)
        listener.on_training_start({"total_timesteps": self.num_timesteps + total_timesteps}, {})
        try:
            for _ in range(int(total_timesteps)):
                obs, self._obs = self._obs, None  # if this step fails, the next call starts a new episode
                if obs is None:
                    self.admission.reset(seed=self._reset_seed())
                    obs = self.admission.obs
                    self._memory = None
                    self._progress.start_episode()
                action = self._explore(obs)
                # Admission scores the transition, has it calibrate the policy if its turn has come, and
                # fits the model to what it admits.
                obs, reward, terminated, truncated, info = self.admission.step(action)
                violated = self._adapt(self.admission.obs, info.get("cost", 0) > 0)
                self._obs = None if terminated or truncated else self.admission.obs
                self._progress.step(
                    self, listener, obs, action, reward, violated, terminated or truncated, info
                )
                if not listener.on_step():
                    break
        finally:
            listener.on_training_end()
        return self

    def query(self, budget: float) -> Self:
        """Spend `budget` on labels from the source, or else from the env's simulator. It takes no steps."""
        self._obs = None
        self.queries.spend(budget)
        with one_thread():
            self.explorer.look_ahead(self.admission.buffer, max(self.num_timesteps, self.num_labels))
        return self

    def predict(
        self,
        observation: np.ndarray,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, Any]:
        """Actions for one observation or a batch, and the `state` to pass back at the next step.

        With `deterministic=False` they carry the exploration noise that `learn` would add.
        """
        actions, state = self.policy.predict(observation, state, episode_start)
        if deterministic:
            return actions, state
        state = tuple(
            self.explorer.dithered(memory, self.num_timesteps, salt) for salt, memory in enumerate(state)
        )
        explored = np.array([self.policy.actions.in_space(memory.action) for memory in state])
        return explored.reshape(actions.shape), state

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: SupportsFloat,
        next_obs: Any,
        terminated: bool,
        truncated: bool,
        info: dict[str, Any] | None = None,
    ) -> None:
        """Learn from a step taken in your own loop. The action need not be the one advised.

        The radio model finds the rates of served links in `info`.
        """
        last_step, self._obs = self.admission.clock, None
        transition = self.admission.check(
            self.admission.flat(obs, f"the observation at step {self.num_timesteps + 1}"),
            action,
            reward,
            next_obs,
            terminated,
        )
        with one_thread():
            memory = self._memory if transition.step == last_step + 1 else None
            self._memory = self._advice(transition.obs, memory)._replace(action=transition.action)
        self.admission.offer(transition, truncated, info or {})
        self._adapt(transition.next_obs, reported=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, model, buffer and calibration to a zip, atomically."""
        saving.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], env: str | gym.Env | None = None, **changes: Any) -> Self:
        """Read a checkpoint. Without `env` the agent can predict and observe, but not `learn`.

        `changes` replace saved settings, and give back any functions or model of your own.
        """
        return saving.load(cls, path, env, changes)

    def diagnostics(self) -> dict[str, float]:
        """The inflation, the cost of probes, and how many plans were made, infeasible, and made early."""
        counts = {name: float(self.policy.counts[name]) for name in COUNTED}
        return counts | {"alpha": self.policy.alpha, "query_cost": self.query_cost}

    def set_logger(self, logger: Logger) -> None:
        self.logger = logger

    def get_env(self) -> VecEnv:
        return DummyVecEnv([lambda: self.admission.env])

    def get_vec_normalize_env(self) -> None:
        return None

    def _explore(self, obs: np.ndarray) -> np.ndarray:
        with one_thread():
            self._memory = self.explorer.dithered(self._advice(obs, self._memory), self.num_timesteps)
        return self.policy.actions.in_space(self._memory.action)

    def _advice(self, obs: np.ndarray, last: Memory | None) -> Memory:
        """Plan, and show admission where the plan leads."""
        self.explorer.look_ahead(self.admission.buffer, self.num_timesteps)
        memory = self.policy.act(obs, last, bonus=self.explorer.bonus(self.num_timesteps))
        if self.model.fits:
            self.admission.core.note_plan(self.policy.task, memory.course.path)
            if memory.course.feasible:
                self._promised_until = self.admission.clock + self.settings.horizon
        return memory

    def _calibrate(self, transition: Transition) -> None:
        if not self.model.fits:
            return
        policy = self.policy
        residual = policy.perceive(transition.next_obs, self._memory)[1][: policy.disturbed]
        policy.residuals.add(residual, transition.step == self._calibrated_step + 1)
        self._calibrated_step = transition.step
        if policy.residuals.count % REFRESH_EVERY == 0:
            policy.refresh()
            # Limits that an earlier, poorer model broke say less and less about this one.
            policy.calibration.boost *= 1 - REFRESH_EVERY / policy.residuals.count

    def _adapt(self, next_obs: Any, reported: bool) -> bool:
        """Whether the step broke a limit. If a plan had promised otherwise, the inflation rises."""
        assert self._memory is not None
        violated = bool(reported) or self.policy.violates(self._memory, next_obs)
        if self.admission.clock <= self._promised_until:
            self.policy.calibration.adapt(violated)
        return violated

    def _reset_seed(self) -> int:
        """The agent's seed at first; then one tied to the step, so that a loaded agent sees new starts."""
        later = np.random.SeedSequence([self.seed, self.num_timesteps, 1]).generate_state(1)[0]
        return int(later >> 1) if self.num_timesteps else self.seed
