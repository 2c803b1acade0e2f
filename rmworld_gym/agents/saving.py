"""What of the world-model agent goes into a checkpoint, and how it comes back."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, TypeVar

import gymnasium as gym
import torch

from rmworld_gym.acquisition.admission import Admission
from rmworld_gym.agents import stored_spaces
from rmworld_gym.agents.checkpoint import Groups, read_checkpoint, write_checkpoint
from rmworld_gym.agents.lanes import lanes_of
from rmworld_gym.envs.limits import Limits
from rmworld_gym.envs.radio.scenario import Scenario
from rmworld_gym.threads import one_thread
from rmworld_gym.wrappers.declared import usable_limits
from rmworld_gym.wrappers.spaces import Spaces

if TYPE_CHECKING:
    from rmworld_gym.agents.world_model import WorldModelAgent

Agent = TypeVar("Agent", bound="WorldModelAgent")
SPACES = ("observation_space", "action_space")
UNFIT = "is damaged, or does not fit the settings given"


class _NoEnv(Spaces):
    """Stands in for the env of an agent that was loaded without one."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space, scenario: Any):
        super().__init__(observation_space, action_space)
        self.scenario, self.probe = scenario and Scenario(**scenario), None

    def reset(self, **_: Any) -> Any:
        raise ValueError(
            "this agent was loaded without an env; to learn, use WorldModelAgent.load(path, env)"
        )


def _parts(agent: "WorldModelAgent") -> dict[str, Any]:
    admission = agent.admission
    return {
        "model": agent.model,
        "buffer": admission.buffer,
        "admission": admission.core,
        "policy": agent.policy,
        "queries": agent.queries,
        "explorer": agent.explorer,
        "handover": agent.handover,
    }


def save(agent: "WorldModelAgent", path: str | os.PathLike[str]) -> None:
    groups = {name: part.state_dict() for name, part in _parts(agent).items()}
    layouts = {
        name: stored_spaces.describe(getattr(agent, name), groups.setdefault(name, {})) for name in SPACES
    }
    if isinstance(agent.policy.limits, Limits):
        groups["limits"] = agent.policy.limits._asdict()
    description = layouts | {
        "seed": agent.seed,
        "settings": asdict(agent.settings),
        "own_parts": agent.own_parts,
        "uncounted_steps": agent.uncounted_steps,
        "clock": agent.admission.clocks[0],
        "scenario": agent.scenario and agent.scenario.plain(),
    }
    write_checkpoint(path, description, groups)


@one_thread()
def load(kind: type[Agent], path: str | os.PathLike[str], env: Any, changes: dict[str, Any]) -> Agent:
    description, groups = read_checkpoint(path)
    try:
        if missing := [name for name in description["own_parts"] if name not in changes]:
            raise ValueError(
                f"{path} was saved with your own {' and '.join(missing)}, and a checkpoint holds no code; "
                f"pass {', '.join(name + '=...' for name in missing)} to load"
            )
        spaces = [
            stored_spaces.rebuild(description.get(name, stored_spaces.BOX), groups.get(name, {}))
            for name in SPACES
        ]
        given = gym.make(env) if isinstance(env, str) else env
        given = _NoEnv(spaces[0], spaces[1], description.get("scenario")) if given is None else given
        env = lanes_of(given).single
        layouts = [stored_spaces.describe(space, {}) for space in (env.observation_space, spaces[0])]
        if layouts[0] != layouts[1] or env.action_space != spaces[1]:
            raise ValueError(
                f"{path} is for observations {spaces[0]} and actions {spaces[1]}, but the env has "
                f"{env.observation_space} and {env.action_space}"
            )
        saved = description["settings"] | {"seed": description["seed"]}
        if not torch.cuda.is_available():
            saved.pop("device", None)
        if "limits" in groups and "limits" not in changes:
            saved["limits"] = Limits.tightest([Limits(**groups["limits"]), usable_limits(env)])
        agent = kind(given, **saved | changes)
        if description.get("scenario") and not (
            agent.scenario and agent.scenario.shares_map(description["scenario"])
        ):
            raise ValueError(f"{path} was learned for other users, or another area, height or channel")
        _fill(agent, groups, path)
        agent.admission.clocks[0] = description["clock"]
        agent.uncounted_steps = description.get("uncounted_steps", 0)
        core = agent.admission.core
        if isinstance(core, Admission) and core.use_reward(agent.policy.task.reward):
            agent.handover.dismiss()
            agent.explorer.look_ahead(agent.admission)
    except (KeyError, RuntimeError, TypeError) as error:
        raise ValueError(f"{path} {UNFIT}: {error}") from error
    return agent


def _fill(agent: "WorldModelAgent", groups: Groups, path: str | os.PathLike[str]) -> None:
    for name, part in _parts(agent).items():
        try:
            part.load_state_dict(groups.get(name, {}))
        except (ValueError, IndexError) as error:
            raise ValueError(f"{path} {UNFIT}: in its {name}, {error}") from error
