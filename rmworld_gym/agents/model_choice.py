"""From the agent's `model` argument to a model."""

from typing import Any, NamedTuple

import gymnasium as gym

from rmworld_gym.adapters.declared import declared_scenario
from rmworld_gym.adapters.spaces import Actions, observation_size, precision
from rmworld_gym.agents.settings import AgentSettings
from rmworld_gym.envs.radio.scenario import Scenario
from rmworld_gym.models.gru import GruModel
from rmworld_gym.models.mlp import MlpModel
from rmworld_gym.models.protocol import WorldModel
from rmworld_gym.models.radio import RadioModel
from rmworld_gym.threads import one_thread


class Choice(NamedTuple):
    model: Any
    """A `WorldModel` or a `LinkModel`."""
    scenario: Scenario | None
    """The radio scenario, if the env declares one."""
    exploration: float
    radio_map: RadioModel | None = None
    """The model again, if it is the radio model."""


@one_thread()
def choose_model(env: gym.Env, model: str | WorldModel, settings: AgentSettings, seed: int) -> Choice:
    by_structure = model in ("auto", "radio")
    scenario = declared_scenario(env, whole=by_structure)
    if scenario and by_structure:
        # It knows how the env moves, so it has no use for curious or dithered actions.
        return Choice(radio := RadioModel(scenario), scenario, exploration=0.0, radio_map=radio)
    if model == "radio":
        raise ValueError("model 'radio' needs an env with a radio scenario, such as rmworld/MultiUAV-v0")
    space, bounds = env.observation_space, Actions(env.action_space).bounds
    size = observation_size(space)
    if isinstance(model, str):
        model = (GruModel if model == "gru" else MlpModel)(size, bounds, settings, seed, precision(space))
    if not isinstance(model, WorldModel):
        raise ValueError(f"model must be a name or a WorldModel; got a {type(model).__name__}")
    return Choice(model, scenario, settings.exploration)
