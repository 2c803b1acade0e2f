"""What a comparison runs: its env, seeds and contestants."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rmworld_gym.settings import MAX_EPISODES, check_settings, checked_count, checked_number, within

WORLD_MODEL = "world-model"
FIRST_SWEEP_SEED = 1_000_000
"""Sweeps count their seeds from here, above all seeds of the comparison itself."""
MAX_STEPS = 10**9
MAX_SEEDS = 1000
MAX_EVALUATIONS = 10_000


@dataclass(frozen=True)
class Contestant:
    name: str
    """Its label in the results."""
    agent: Any = None
    """world-model, a baseline, an SB3 .zip, module:function or an object with predict. Default: the name."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments for the agent."""
    steps: int | None = within(None, 0, MAX_STEPS)
    """Its step budget, if not the study's. With 0 it is evaluated once, untrained."""
    eval_every: int | None = within(None, 1, MAX_STEPS)
    """Steps between its evaluations, if not the study's."""
    learning_rates: Sequence[float] = ()
    """Rates to sweep on separate seeds; the best one is compared."""
    violation_penalty: float = within(0.0, 0, math.inf)
    """This times the cost of each violation is taken off its reward, in training only."""
    save_policy: bool = False
    """Keep the trained policy of every seed."""
    query_costs: Sequence[float] = ()
    """Rising totals that it spends by `query`, before any step; it is evaluated at each."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip() and min(self.name) >= " "):
            raise ValueError(f"a contestant's name must be one line of text, not {self.name!r}")
        if self.agent is None:
            object.__setattr__(self, "agent", self.name)
        if isinstance(self.agent, str) and not {":", "."} & set(self.agent):  # a built-in name, in any case
            object.__setattr__(self, "agent", self.agent.strip().lower())
        where = f"contestant {self.name!r}:"
        if not isinstance(self.agent, str) and not hasattr(self.agent, "predict"):
            raise ValueError(f"{where} agent must be text or an object with predict, not {self.agent!r}")
        try:
            self._check()
        except ValueError as error:
            raise ValueError(f"{where} {error}") from error

    def _check(self) -> None:
        check_settings(self)
        _check_kind("settings", self.settings, Mapping, "a table")
        for name in ("learning_rates", "query_costs"):
            _check_kind(name, getattr(self, name), list | tuple, "a list")
            for value in getattr(self, name):
                checked_number(f"each of the positive {name}", value, 0, open_low=True)
        if sorted(set(self.query_costs)) != list(self.query_costs):
            raise ValueError(f"query_costs must be rising, not {self.query_costs}")
        if reserved := {"seed", "env"} & set(self.settings):
            raise ValueError(f"{min(reserved)} is set by the study, not in settings")


@dataclass(frozen=True)
class Study:
    env: str
    """A Gymnasium id, or module:id for one that a module of yours registers."""
    contestants: Sequence[Contestant]
    """Who competes."""
    env_args: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments for the env."""
    steps: int = within(5000, 0, MAX_STEPS)
    """Step budget of contestants that name none."""
    eval_every: int | None = within(None, 1, MAX_STEPS)
    """Steps between evaluations. Default: a tenth of each contestant's budget."""
    episodes: int = within(10, 1, MAX_EPISODES)
    """Episodes in each evaluation."""
    seeds: int = within(8, 1, MAX_SEEDS)
    """Number of training seeds, shared by all contestants."""
    first_seed: int = 0
    """The seeds count up from this one."""
    sweep_seeds: int = within(3, 1, MAX_SEEDS)
    """Number of separate seeds for each swept learning rate."""
    threshold: float | None = within(None, -math.inf, math.inf)
    """Mean return that counts as solving the task."""
    stop_at_threshold: bool = False
    """End a run at the first evaluation that reaches the threshold."""
    reference: str | None = None
    """The contestant tested against each of the others. Default: the first."""
    tests: Sequence[str] = ()
    """Measures to test. Default: steps and CPU to the threshold, and return; without one, return and auc."""
    evaluation_seed: int | None = within(None, 0, 2**31)
    """Gives every training seed the same evaluation starts and noise. Default: each seed has its own."""
    seed_arg: str | None = None
    """An argument of the env, such as map_seed, that is set to each run's seed."""
    limits: Any = None
    """What all are judged on, beside the env's cost and limits: (low, high), or module:function for a
    g(obs, action). Default: the tightest that any contestant is given."""

    def __post_init__(self) -> None:
        _check_kind("env", self.env, str, "an env id")
        _check_kind("env_args", self.env_args, Mapping, "a table")
        _check_kind("tests", self.tests, list | tuple, "a list of measures")
        check_settings(self)
        checked_count("first_seed", self.first_seed, 0, FIRST_SWEEP_SEED - self.seeds)
        if self.seed_arg is not None:
            _check_kind("seed_arg", self.seed_arg, str, "the name of an argument of the env")
            if self.seed_arg in self.env_args:
                raise ValueError(f"{self.seed_arg} is both the seed_arg and one of the env_args")
        if self.stop_at_threshold and self.threshold is None:
            raise ValueError("stop_at_threshold needs a threshold")
        if not self.contestants or not all(isinstance(each, Contestant) for each in self.contestants):
            raise ValueError("a study needs at least one contestant, each a Contestant")
        for contestant in self.contestants:
            if self.names.count(contestant.name) > 1:
                raise ValueError(f"two contestants are named {contestant.name!r}")
            if self.budget(contestant) > MAX_EVALUATIONS * self.interval(contestant):
                raise ValueError(
                    f"{contestant.name!r} would be evaluated over {MAX_EVALUATIONS:,} times; raise eval_every"
                )
        if self.reference is not None and self.reference not in self.names:
            raise ValueError(f"reference {self.reference!r} is not one of {', '.join(self.names)}")

    @property
    def names(self) -> list[str]:
        return [contestant.name for contestant in self.contestants]

    @property
    def reference_name(self) -> str:
        return self.reference or self.names[0]

    @property
    def training_seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)

    @property
    def tested_measures(self) -> tuple[str, ...]:
        if self.tests:
            return tuple(dict.fromkeys(self.tests))
        if self.threshold is None:
            return ("return", "auc")
        speed = ("steps_to_threshold", "cpu_to_threshold")
        return speed if self.stop_at_threshold else (*speed, "return")

    def env_args_of(self, seed: int) -> dict[str, Any]:
        return dict(self.env_args) | ({self.seed_arg: seed} if self.seed_arg else {})

    def budget(self, contestant: Contestant) -> int:
        return int(self.steps if contestant.steps is None else contestant.steps)

    def interval(self, contestant: Contestant) -> int:
        return int(contestant.eval_every or self.eval_every or max(1, self.budget(contestant) // 10))


def _check_kind(name: str, value: object, kind: Any, description: str) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"{name} must be {description}, not {value!r}")
