"""The world-model agent: decision-weighted admission and disturbance-feedback MPC around one model."""

import os
import secrets
import warnings
from dataclasses import asdict, fields
from numbers import Real
from typing import Any, Self, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.vec_env import VecEnv

from rmworld_gym.acquisition.admission import Admission
from rmworld_gym.acquisition.settings import AdmissionSettings
from rmworld_gym.agents import saving
from rmworld_gym.agents.env_watch import EnvWatch
from rmworld_gym.agents.episode import Episode
from rmworld_gym.agents.exploration import Explorer
from rmworld_gym.agents.handover import Handover
from rmworld_gym.agents.lanes import Step, as_locals, as_vec_env, lanes_of
from rmworld_gym.agents.model_choice import choose_model
from rmworld_gym.agents.progress import Sb3Model
from rmworld_gym.agents.queries import Queries
from rmworld_gym.agents.settings import AgentSettings
from rmworld_gym.models.buffer import Transition
from rmworld_gym.models.protocol import WorldModel
from rmworld_gym.models.torch_model import TorchFunction
from rmworld_gym.planning.following import Memory
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.threads import one_thread
from rmworld_gym.wrappers import DecisionWeightedAdmission, DisturbanceFeedbackPolicy, Pool, Simulator
from rmworld_gym.wrappers.declared import declared_limits
from rmworld_gym.wrappers.feedback_policy import COUNTED
from rmworld_gym.wrappers.limit_function import LimitsLike
from rmworld_gym.wrappers.referee import Referee

REFRESH_EVERY = 16  # calibration steps between two estimates of the residuals' law
SAME_ACTION = 0.005  # share of its range within which an action taken is the one advised
UNCONSTRAINED = (
    'the env reports info["cost"] but declares no limits, so the agent does not heed it; pass limits='
)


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
        if unknown := sorted(set(settings) - {spec.name for spec in fields(AgentSettings)}):
            raise ValueError(
                f"unknown setting {unknown[0]!r}; the settings are {', '.join(asdict(AgentSettings()))}"
            )
        if isinstance(seed, gym.Env | VecEnv | str) and str(env).endswith("Policy"):
            raise ValueError("the env comes first, with no name of a policy: WorldModelAgent(env)")
        seed = secrets.randbits(31) if seed is None else seed
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise ValueError(f"seed must be a whole number, 0 or more; got {seed!r}")
        super().__init__(verbose, tensorboard_log, stats_window_size)
        self._lanes = lanes_of(env)
        self.n_envs, self._watch = self._lanes.count, EnvWatch(self._lanes.env)
        env = self._lanes.single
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
        self._referee, self._told_of_cost = Referee(env, self.policy.limits), False
        self._advised: tuple[Any, ...] = ()  # by the last call of `predict`
        self.explorer = Explorer(self.policy, self.model, self.settings.exploration, self.seed)
        self.handover = Handover(self.policy, self.admission.buffer, self.settings.actor, self.seed)
        if isinstance(self.admission.core, Admission):
            self.admission.core.lanes = self._lanes.count
            self.admission.core.use_reward(self.policy.task.reward)
        self._episodes: dict[int, Episode] = {}
        self._observed: Episode | None = None  # the one that `observe` is being told of
        self._current: Episode  # the one whose step is being admitted

    @property
    def steps_seen(self) -> int:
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
        new_episode: bool | None = None,
        *,
        log_interval: int | None = 1,
        tb_log_name: str = "WorldModel",
        reset_num_timesteps: bool | None = None,
    ) -> Self:
        """Take `total_timesteps` more steps in the env. A second call goes on from what the first learned.

        Each call resets the env, since it may have been used in between, as for an evaluation. If it has
        not, `new_episode=False` goes on in mid-episode, and so does `reset_num_timesteps=False`. With
        `reset_num_timesteps=True`, `num_timesteps` counts from 0 again. The logger gets a row every
        `log_interval` episodes. Any `query_budget` for a simulator or a pool is spent first.
        """
        if not (isinstance(total_timesteps, Real) and 0 <= total_timesteps < np.inf):
            raise ValueError(f"total_timesteps must be a finite number, 0 or more; got {total_timesteps!r}")
        if self.queries.due:
            self.query(self.queries.due)
        if total_timesteps:
            self.explorer.require_way_to_learn()
        new_episode = reset_num_timesteps is not False if new_episode is None else new_episode
        if new_episode or self._observed:
            self._restart()
        listener = self._start_training(
            int(total_timesteps), callback, progress_bar, log_interval, tb_log_name, reset_num_timesteps
        )
        if listener.callbacks or not new_episode:
            self._watch.on()
        try:
            going_on = True
            while going_on and self.num_timesteps < self._total_timesteps:
                listener.on_rollout_start()
                if self._watch.calls:
                    self._restart()
                actions = self._explore()
                steps = list(self._lanes.step(actions))
                self._watch.calls = 0
                for step in steps:
                    # Admission scores the transition, has it calibrate the policy if its turn has come, and
                    # fits the model to what it admits.
                    self._take(self._episodes[step.lane], step, actions[step.lane], own=True)
                for row, step in enumerate(steps):
                    if step.terminated or step.truncated:
                        info = self._end_episode(self._episodes.pop(step.lane), step.terminated, step.info)
                        steps[row] = step._replace(info=info)
                if listener.callbacks:
                    listener.update_locals(as_locals(self._lanes, steps))
                going_on = listener.on_step()
                listener.on_rollout_end()
        except BaseException:
            self._restart()
            raise
        finally:
            if new_episode:  # otherwise the next call may well go on too, and must know if it can
                if self._watch.calls:
                    self._restart()
                self._watch.off()
            listener.on_training_end()
        return self

    def query(self, budget: float) -> Self:
        """Spend `budget` on labels from the source, or else from the env's simulator. It takes no steps."""
        self._restart()
        self.queries.spend(budget)
        with one_thread():
            self.explorer.look_ahead(self.admission)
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
        value = None if deterministic else self.explorer.lure
        actions, state = self.policy.predict(observation, state, episode_start, value=value)
        if not deterministic:
            state = tuple(self.explorer.dithered(memory, self.steps_seen) for memory in state)
            explored = self.policy.actions.in_space(np.array([memory.action for memory in state]))
            actions = explored.reshape(actions.shape)
        self._advised = state
        return actions, state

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
        flat = self.admission.flat(obs, f"the observation at step {self.num_timesteps + 1}")
        if self._observed is None or not np.array_equal(flat, self._observed.obs):
            self._observed = Episode(flat)
        episode = self._observed
        taken = self.policy.actions.flat(action, f"the action at step {self.num_timesteps + 1}")
        with one_thread():
            (advice,) = self._advice([episode])
        episode.memory, allowed = (
            advice._replace(action=taken),
            SAME_ACTION * np.ptp(self.policy.actions.bounds, axis=0),
        )
        own = any(
            np.array_equal(memory.state[: len(flat)], flat)
            and (np.abs(memory.action - taken) <= allowed).all()
            for memory in (advice, *self._advised)
        )
        self._take(episode, Step(0, next_obs, reward, terminated, truncated, info or {}), action, own)
        if terminated or truncated:
            self._observed = Episode(flat[:0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, model, buffer and calibration to a zip, atomically."""
        saving.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], env: Any = None, **changes: Any) -> Self:
        """Read a checkpoint. Without `env` the agent can predict and observe, but not `learn`.

        `changes` replace saved settings, and give back any functions or model of your own.
        """
        return saving.load(cls, path, env, changes)

    def diagnostics(self) -> dict[str, float]:
        """The counts of plans, the inflation, the cost of probes, and whether the actor has taken over."""
        counts = {name: float(self.policy.counts[name]) for name in COUNTED}
        return counts | {
            "alpha": self.policy.alpha,
            "query_cost": self.query_cost,
            "actor": float(bool(self.policy.task.actor)),
        }

    def get_env(self) -> VecEnv:
        return as_vec_env(self._lanes)

    def _restart(self) -> None:
        self._episodes, self._observed = {}, None
        self._lanes.forget()

    def _explore(self) -> list[Any]:
        """Each lane's next action, after starting the episodes that are due."""
        lanes, actions = range(self._lanes.count), self.policy.actions
        if waiting := [lane for lane in lanes if lane not in self._episodes]:
            name = f"the observation of the reset after step {self.num_timesteps}"
            for lane, obs in self._lanes.start(waiting, self._reset_seed()).items():
                self._episodes[lane] = Episode(self.admission.flat(obs, name))
        chosen = {}
        with one_thread():
            for (lane, episode), memory in zip(
                self._episodes.items(), self._advice(list(self._episodes.values()))
            ):
                episode.memory = self.explorer.dithered(memory, self.steps_seen, lane)
                chosen[lane] = actions.in_space(episode.memory.action)
        return [chosen.get(lane) for lane in lanes]

    def _advice(self, episodes: list[Episode]) -> list[Memory]:
        """Plan, and show admission where the plans lead."""
        if not episodes:
            return []
        self.explorer.look_ahead(self.admission)
        self.handover.practise(self.steps_seen)
        obs, bonus = np.array([episode.obs for episode in episodes]), self.explorer.bonus(self.steps_seen)
        memories = self.policy.act(obs, [episode.memory for episode in episodes], bonus, self.explorer.lure)
        for episode, memory in zip(episodes, memories if self.model.fits else ()):
            self.admission.core.note_plan(self.policy.task, memory.course.path)
            episode.promised = self.settings.horizon if memory.course.feasible else episode.promised
        return memories

    def _take(self, episode: Episode, step: Step, action: Any, own: bool) -> None:
        """Learn from a step. If it broke a limit that a plan had promised to keep, the inflation rises.

        A step whose action was not the agent's `own` teaches the model, and says nothing of the plans.
        """
        assert episode.memory is not None
        self._current = episode
        transition = self.admission.check(
            episode.obs, action, step.reward, step.next_obs, step.terminated, step.lane
        )
        if not own:
            episode.promised = episode.audited = 0
        elif not self.explorer.lure:
            self.handover.audit(episode, self.steps_seen)
        self.admission.offer(transition, step.truncated, step.info)
        violated = self._referee.judge(transition.obs, transition.action, transition.next_obs, step.info)
        if episode.promised > 0:
            self.policy.calibration.adapt(violated)
        if "cost" in step.info and not self.policy.limit_count and not self._told_of_cost:
            self._told_of_cost = True
            warnings.warn(UNCONSTRAINED, stacklevel=3)
        episode.obs = transition.next_obs
        episode.promised -= 1
        episode.length += 1
        episode.reward += np.asarray(step.reward).item()
        episode.violations += violated

    def _calibrate(self, transition: Transition) -> None:
        if not self.model.fits:
            return
        policy, episode = self.policy, self._current
        residual = policy.perceive(transition.next_obs[None], [episode.memory])[1][0, : policy.disturbed]
        last_step, previous = episode.calibrated
        episode.calibrated = transition.step, policy.residuals.count
        policy.residuals.add(residual, transition.step == last_step + 1, previous)
        if policy.residuals.count % REFRESH_EVERY == 0:
            policy.refresh()
            # Limits that an earlier, poorer model broke say less and less about this one.
            policy.calibration.boost *= 1 - REFRESH_EVERY / policy.residuals.count

    def _reset_seed(self) -> int:
        """The agent's seed at first; then one tied to the step, so that a loaded agent sees new starts."""
        later = np.random.SeedSequence([self.seed, self.steps_seen, 1]).generate_state(1)[0]
        return int(later >> 1) if self.steps_seen else self.seed
