"""From the agent's `model` argument to a model."""

import gymnasium as gym

from rmworld_gym.agents.settings import AgentSettings
from rmworld_gym.envs.radio.scenario import Scenario
from rmworld_gym.models.gru import GruModel
from rmworld_gym.models.mlp import MlpModel
from rmworld_gym.models.protocol import LinkModel, WorldModel
from rmworld_gym.models.radio import RadioModel
from rmworld_gym.threads import one_thread
from rmworld_gym.wrappers.declared import declared_scenario
from rmworld_gym.wrappers.spaces import Actions, observation_size, precision


@one_thread()
def choose_model(
    env: gym.Env, model: str | WorldModel, settings: AgentSettings, seed: int
) -> tuple[WorldModel | LinkModel, Scenario | None]:
    """The model, and the radio scenario if the env declares one."""
    by_structure = model in ("auto", "radio")
    scenario = declared_scenario(env, whole=by_structure)
    if scenario and by_structure:
        return RadioModel(scenario), scenario
    if model == "radio":
        raise ValueError("model 'radio' needs an env with a radio scenario, such as rmworld/MultiUAV-v0")
    size, bounds = observation_size(env.observation_space), Actions(env.action_space).bounds
    if isinstance(model, str):
        return (GruModel if model == "gru" else MlpModel)(
            size, bounds, settings, seed, precision(env.observation_space)
        ), scenario
    if not isinstance(model, WorldModel):
        raise ValueError(f"model must be a name or a WorldModel; got a {type(model).__name__}")
    return model, scenario
