"""The world-model agent: decision-weighted admission and disturbance-feedback MPC around one model."""

import os
import secrets
from dataclasses import asdict
from functools import cached_property
from typing import Any, Self, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv

from rmworld_gym.adapters.declared import declared_limits, time_limit
from rmworld_gym.adapters.limit_function import LimitsLike
from rmworld_gym.adapters.referee import Referee
from rmworld_gym.adapters.sub_envs import RawStep, sub_envs_of
from rmworld_gym.agents import saving
from rmworld_gym.agents.collector import Collector, Episode, Step
from rmworld_gym.agents.exploration import Explorer
from rmworld_gym.agents.model_choice import choose_model
from rmworld_gym.agents.queries import Queries
from rmworld_gym.agents.sb3_model import Sb3Model
from rmworld_gym.agents.search import Search
from rmworld_gym.agents.settings import AgentSettings
from rmworld_gym.agents.value_learner import ValueLearner
from rmworld_gym.interrupts import uninterrupted
from rmworld_gym.models.protocol import WorldModel
from rmworld_gym.models.torch_model import TorchFunction
from rmworld_gym.planning.controller import COUNTED
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.planning.state import ControllerState
from rmworld_gym.settings import checked_count, checked_number
from rmworld_gym.threads import one_thread
from rmworld_gym.wrappers import DecisionWeightedAdmission, DisturbanceFeedbackPolicy, Pool, Simulator
from rmworld_gym.wrappers.admission import Intake, make_intake

SPARED = 0.8  # share of the model's training that is saved while the policy acts alone
SAME_ACTION = 0.005  # share of its range within which an action taken is the one advised


class WorldModelAgent(Sb3Model):
    """Learns a model of `env` (an id, an env or a vector env) from few steps, and plans with it.

    `limits` is (low, high) on the observation, or g(obs, action) <= 0 in torch; by default the env's own.
    `reward` and `terminated` are learned, unless given as f(obs, action, next_obs) on torch batches.
    `importance(obs, action)` weights the steps of rollouts, for choosing labels. `source` offers labels
    without steps in the env.
    `model` names a built-in model or is your own `WorldModel`. `settings` are those of `AgentSettings`.
    `seed=None`, `verbose`, `tensorboard_log` and `stats_window_size` are as in SB3.
    """

    def __init__(
        self,
        env: str | gym.Env | gym.vector.VectorEnv | VecEnv,
        seed: int | None = 0,
        *,
        model: str | WorldModel = "auto",
        limits: LimitsLike = None,
        reward: TorchFunction | None = None,
        terminated: TorchFunction | None = None,
        importance: TorchFunction | None = None,
        source: Simulator | Pool | None = None,
        verbose: int = 0,
        tensorboard_log: str | None = None,
        stats_window_size: int = 100,
        **settings: Any,
    ):
        self.settings = AgentSettings.of(settings | {"model": model if isinstance(model, str) else "auto"})
        if isinstance(env, str) and env.endswith("Policy"):
            raise ValueError("the env comes first, with no name of a policy: WorldModelAgent(env)")
        self.seed = seed = secrets.randbits(31) if seed is None else checked_count("seed", seed, 0)
        functions = {"reward": reward, "terminated": terminated, "limits": limits, "importance": importance}
        self._own_parts = [name for name, each in functions.items() if callable(each)]
        self._own_parts += [] if isinstance(model, str) else ["model"]
        envs = sub_envs_of(env)
        self.observation_space, self.action_space = envs.single.observation_space, envs.single.action_space

        self.model, self.scenario, exploration, self.radio_map = choose_model(
            envs.single, model, self.settings, seed
        )
        self.policy = policy = DisturbanceFeedbackPolicy(
            self.model,
            self.observation_space,
            self.action_space,
            limits=declared_limits(envs.single) if limits is None else limits,
            reward=reward,
            terminated=terminated,
            keep_out=self.scenario.intrusions if self.scenario else None,
            seed=seed,
            **self.settings.part(PolicySettings)
            | {"episode_steps": self.settings.episode_steps or time_limit(envs.single)},
        )
        intake = make_intake(
            envs.single, self.model, self.settings, seed, importance, calibrates=True, envs=envs.count
        )
        self.selector, self.queries = intake.selector, Queries(source, envs.single, intake, seed)
        self.selector.use_reward(policy.task.reward)
        self.explorer = Explorer(self.model, policy.actions, exploration, seed)
        self.search = Search(policy.task, self.model, self.selector, self.explorer, seed)
        self.value_learner = ValueLearner(policy.task, self.selector, self.search, self.settings.actor, seed)
        collector = Collector(envs, intake.stream, Referee(envs.single, policy.limits), seed)
        super().__init__(collector, verbose, tensorboard_log, stats_window_size)
        self._advised: tuple[ControllerState, ...] = ()  # by the last call of `predict`

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        progress_bar: bool = False,
        new_episode: bool | None = None,
        *,
        log_interval: int | None = 1,
        tb_log_name: str = "WorldModel",
        reset_num_timesteps: bool | None = None,
    ) -> Self:
        """Spend any `query_budget`, then take `total_timesteps` more steps. Nothing learned is forgotten.

        Each call resets the env, unless `new_episode=False` or `reset_num_timesteps=False`. With
        `reset_num_timesteps=True`, `num_timesteps` counts from 0 again. The other arguments are SB3's.
        """
        steps = int(checked_number("total_timesteps", total_timesteps, 0))
        if self.queries.due:
            self.query(self.queries.due)
        if steps:
            self.explorer.require_way_to_learn()
        as_in_sb3 = log_interval, tb_log_name, reset_num_timesteps
        with self._rollouts(steps, callback, progress_bar, new_episode, *as_in_sb3) as turns:
            for _ in turns:
                episodes = self.collector.episodes()
                with one_thread():
                    self._improve()  # on the model as last fitted
                    actions = self._act(episodes)
                for step in self.collector.step(actions):
                    with one_thread(), uninterrupted():
                        self._calibrate(step, own=True)
                        for labels in self.selector.admit(step.transition, step.raw.info):
                            self.model.learn(*labels)
        return self

    def _improve(self) -> None:
        self.policy.follow(guidance := self.value_learner.improve())
        if hasattr(self.model, "effort"):
            needed = self.policy.limit_count or self.policy.task.planned > self.policy.task.obs_size
            self.model.effort = 1 if needed else 1 - SPARED * guidance.reliance

    def _act(self, episodes: dict[int, Episode]) -> dict[int, Any]:
        """Each env's action: the planned one, with the exploration noise that the limits allow."""
        self._plan(list(episodes.values()))
        actions = {}
        for index, episode in episodes.items():
            assert episode.controller_state is not None
            episode.controller_state = self._dithered(episode.controller_state, index)
            actions[index] = self.policy.actions.in_space(episode.controller_state.action)
        return actions

    def _dithered(self, state: ControllerState, env_index: int | None = None) -> ControllerState:
        noise, reliance = self.value_learner.policy_noise, self.policy.task.guidance.reliance
        wanted = self.explorer.dithered(state, noise, reliance, self.selector.seen, env_index)
        if self.model.fits:
            wanted = self.policy.controller.allowed(self.policy.task, state, wanted)
        return state._replace(action=wanted)

    def _plan(self, episodes: list[Episode]) -> None:
        """Move each controller state on by a step, and show the selector where the plans lead."""
        if not episodes:
            return
        task = self.search.exploring(self.policy.task, curious=True)
        obs, lasts = np.array([each.obs for each in episodes]), [each.controller_state for each in episodes]
        for episode, state in zip(episodes, self.policy.controller.step(task, obs, lasts)):
            episode.controller_state = state
            if self.model.fits:
                self.selector.note_plan(self.policy.task, state.course.path)
                if state.course.feasible:
                    episode.track.promised = len(state.course.actions)

    def _calibrate(self, step: Step, own: bool) -> None:
        """Hold the model and the plans against a step, before the model learns from it.

        A step whose action was not the agent's `own` says nothing of the plans.
        """
        episode, state, noise = step.episode, step.episode.controller_state, self.policy.noise
        assert state is not None
        if own:
            self.value_learner.audit(self.policy.task, state, self.policy.controller)
        else:
            episode.track.promised = 0
        if self.selector.holds_out() and self.model.fits:
            residual = self.policy.controller.residual(state, step.transition.next_obs)
            noise.add(residual, noise.place(state.state, state.action), step.transition.step, episode.track)
        noise.adapt(step.violated, episode.track)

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
        episode, taken = self.collector.episode_at(obs), self.collector.stream.flat_action(action)
        with one_thread():
            self._improve()
            self._plan([episode])
        advice = episode.controller_state
        assert advice is not None
        episode.controller_state = advice._replace(action=taken)
        allowed = SAME_ACTION * np.ptp(self.policy.actions.bounds, axis=0)
        own = any(
            np.array_equal(state.state[: len(episode.obs)], episode.obs)
            and (np.abs(state.action - taken) <= allowed).all()
            for state in (advice, *self._advised)
        )
        step = self.collector.observe(
            episode, action, RawStep(0, next_obs, reward, terminated, truncated, info or {})
        )
        with one_thread(), uninterrupted():
            self._calibrate(step, own)
            for labels in self.selector.admit(step.transition, step.raw.info):
                self.model.learn(*labels)

    def query(self, budget: float) -> Self:
        """Spend `budget` on labels from the source, or else from the env's simulator. It takes no steps."""
        self.collector.restart()
        with one_thread():
            try:
                self.queries.spend(budget, self.policy.task, self.policy.settings)
            finally:
                self.policy.noise.refresh()  # the model's scales have changed
            self._improve()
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
        policy = self.policy
        task = policy.task if deterministic else self.search.exploring(policy.task, curious=False)
        actions, state = policy.predict(observation, state, episode_start, task=task)
        if not deterministic:
            state = tuple(map(self._dithered, state))
            actions = policy.actions.in_space(np.array([each.action for each in state])).reshape(
                actions.shape
            )
        self._advised = state
        return actions, state

    @cached_property
    def admission(self) -> DecisionWeightedAdmission:
        """The agent's buffer and label selector, as a wrapper around its env."""
        intake = Intake(self.collector.stream, self.selector)
        return DecisionWeightedAdmission(self.collector.envs.single, self.model, intake=intake)

    @property
    def num_labels(self) -> int:
        """Transitions and readings of links that were kept to fit anything, calibration included."""
        return self.selector.labels

    @property
    def query_cost(self) -> float:
        """The cost of the probes and queries bought so far."""
        return self.selector.query_cost

    def diagnostics(self) -> dict[str, float]:
        """The counts of plans, the inflation, the cost of probes, and how far the policy and value count."""
        counts = {name: float(self.policy.counts[name]) for name in COUNTED}
        guidance = self.policy.task.guidance
        shares = {"actor": guidance.reliance, "value_share": guidance.value_share}
        return counts | {"alpha": self.policy.alpha, "query_cost": self.query_cost} | shares

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, model, buffer and calibration to a zip, atomically."""
        description = {
            "seed": self.seed,
            "settings": asdict(self.settings),
            "time_limit": time_limit(self.collector.envs.single),
            "own_parts": self._own_parts,
            "uncounted_steps": self._uncounted_steps,
            "clock": self.collector.stream.clocks[0],
            "scenario": self.scenario and self.scenario.plain(),
        }
        saving.save(path, self.collector.envs.single, self.policy.limits, description, self._stored_parts())

    @classmethod
    @one_thread()
    def load(cls, path: str | os.PathLike[str], env: Any = None, **changes: Any) -> Self:
        """Read a checkpoint. Without `env` the agent can predict and observe, but not `learn`.

        `changes` replace saved settings, and give back any functions or model of your own.
        """
        saved = saving.Saved(path)
        with saved.named_in_errors():
            arguments = saved.arguments(env, changes)
            agent = cls(arguments.pop("env"), **arguments)
            saved.fill(agent._stored_parts(), agent.scenario)
            stream, agent._uncounted_steps = (
                agent.collector.stream,
                saved.description.get("uncounted_steps", 0),
            )
            stream.count, stream.clocks[0] = agent.selector.seen, saved.description["clock"]
            if agent.selector.use_reward(agent.policy.task.reward):
                agent.model.fit(agent.selector.buffer)
                agent.search.revalue()
                agent.value_learner.forget()
            elif not saved.had_limits(agent.policy.limits):
                agent.value_learner.free_plans()
            if not saved.had_limits(agent.policy.limits):
                agent.policy.noise.refresh()
        agent.policy.follow(agent.value_learner.guidance)
        return agent

    def _stored_parts(self) -> dict[str, saving.Stored]:
        return {
            "model": self.model,
            "buffer": self.selector.buffer,
            "admission": self.selector,
            "noise": self.policy.noise,
            "controller": self.policy.controller,
            "queries": self.queries,
            "search": self.search,
            "value": self.value_learner,
        }
