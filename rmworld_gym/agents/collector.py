"""Steps any env or vector env, and yields whole transitions that know their env, episode and time."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rmworld_gym.adapters.env_watch import EnvWatch
from rmworld_gym.adapters.referee import Referee
from rmworld_gym.adapters.stream import Stream
from rmworld_gym.adapters.sub_envs import RawStep, SubEnvs
from rmworld_gym.models.buffer import Transition
from rmworld_gym.models.noise_model import Track
from rmworld_gym.planning.state import ControllerState

UNCONSTRAINED = (
    'the env reports info["cost"] but declares no limits, so the agent does not heed it; pass limits='
)


@dataclass
class Episode:
    """One running episode, with what each part of the agent remembers of it."""

    obs: np.ndarray
    reward: float = 0.0
    length: int = 0
    violations: int = 0
    controller_state: ControllerState | None = None
    track: Track = field(default_factory=Track)


class Step(NamedTuple):
    transition: Transition
    episode: Episode
    violated: bool
    raw: RawStep
    """As the env gave it."""


class Collector:
    def __init__(self, envs: SubEnvs, stream: Stream, referee: Referee, seed: int):
        self.envs, self.stream, self.watch = envs, stream, EnvWatch(envs.env)
        self._referee, self._seed, self._warned = referee, seed, False
        self._running: dict[int, Episode] = {}
        self.observed: Episode | None = None
        """The episode of the user's own loop."""
        self.last_steps: list[Step] = []

    def restart(self) -> None:
        """Drop the running episodes, since others may have used the env."""
        self._running, self.observed = {}, None
        self.envs.forget()

    def episodes(self) -> dict[int, Episode]:
        """By env, those that await an action, after starting any that are due."""
        if self.watch.calls:
            self.restart()
        if waiting := [index for index in range(self.envs.count) if index not in self._running]:
            for index, obs in self.envs.start(waiting, self._reset_seed()).items():
                self._running[index] = Episode(self.stream.first(obs))
        return self._running

    def step(self, actions: Mapping[int, Any]) -> Iterator[Step]:
        """Take an action in each of the running episodes. A step that is not finite ends it with an error."""
        raws = list(self.envs.step([actions.get(index) for index in range(self.envs.count)]))
        self.watch.calls, self.last_steps = 0, []
        for raw in raws:
            self.last_steps.append(self._record(self._running[raw.env_index], actions[raw.env_index], raw))
            if raw.terminated or raw.truncated:
                del self._running[raw.env_index]
            yield self.last_steps[-1]

    def episode_at(self, obs: Any) -> Episode:
        """That of the user's own loop: the last one if it stands at `obs`, and otherwise a new one."""
        flat = self.stream.flat(obs)
        if self.observed is None or not np.array_equal(flat, self.observed.obs):
            self.observed = Episode(flat)
        return self.observed

    def observe(self, episode: Episode, action: Any, raw: RawStep) -> Step:
        """A step of the user's own loop."""
        step = self._record(episode, action, raw)
        if raw.terminated or raw.truncated:
            self.observed = Episode(np.empty(0))
        return step

    def _record(self, episode: Episode, action: Any, raw: RawStep) -> Step:
        transition = self.stream.transition(
            episode.obs, action, raw.reward, raw.next_obs, raw.terminated, raw.truncated, raw.env_index
        )
        violated = self._referee.judge(transition.obs, transition.action, transition.next_obs, raw.info)
        if "cost" in raw.info and not (self._referee.has_limits or self._warned):
            self._warned = True
            warnings.warn(UNCONSTRAINED, stacklevel=4)
        episode.obs = transition.next_obs
        episode.length += 1
        episode.reward += np.asarray(raw.reward).item()
        episode.violations += violated
        return Step(transition, episode, violated, raw)

    def _reset_seed(self) -> int:
        """The agent's seed at first; then one tied to the step, so that a loaded agent sees new starts."""
        later = np.random.SeedSequence([self._seed, self.stream.count, 1]).generate_state(1)[0]
        return int(later >> 1) if self.stream.count else self._seed
