"""One training run, from its settings to its folder, and its replay."""

import json
import os
import sys
import zipfile
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from rmworld_gym.agents.baselines import BASELINES, fitted_to_budget, make_baseline
from rmworld_gym.agents.world_model import WorldModelAgent
from rmworld_gym.experiments import pictures
from rmworld_gym.experiments.admission_log import plot_admission_table
from rmworld_gym.experiments.environments import make_env
from rmworld_gym.experiments.episodes import episode_seed, normalizer_of
from rmworld_gym.experiments.map_pictures import plot_maps
from rmworld_gym.experiments.saved_policy import load_policy
from rmworld_gym.experiments.studies import format_1
from rmworld_gym.experiments.studies.study import WORLD_MODEL
from rmworld_gym.experiments.training import run_folder
from rmworld_gym.experiments.training.recorder import Recorder
from rmworld_gym.experiments.training.run_folder import RunSettings
from rmworld_gym.experiments.training.saved_replay import load_replay
from rmworld_gym.experiments.training.summary import Summary, summarise
from rmworld_gym.wrappers.refereed import Refereed


def train(
    settings: RunSettings,
    folder: Path,
    tensorboard: bool = False,
    resume: bool = False,
    save_every: float = 30.0,
) -> Summary:
    """Train, save, evaluate and draw. Nothing is written until the env and the agent have been built.

    With `resume`, a run that `folder` holds goes on from its checkpoint, to `settings.steps` in all.
    """
    run_folder.require_free(folder, resume)
    if tensorboard and find_spec("tensorboard") is None:
        raise ImportError('--tensorboard needs an extra: pip install "rmworld_gym[tensorboard]"')
    settings = _with_zoo_entry(settings, began=(folder / run_folder.CHECKPOINT).exists())
    agent = _build(settings)
    with run_folder.claimed(folder, resume):
        if (folder / run_folder.CHECKPOINT).exists():
            agent = _restored(agent, settings, folder)
            # Steps that were taken cannot be untaken. SB3's on-policy agents pass their budget.
            taken = min(agent.num_timesteps, run_folder.read_settings(folder).steps)
            settings = replace(settings, steps=max(settings.steps, taken))
            print(f"Resuming at step {agent.num_timesteps:,} of {settings.steps:,}")
        run_folder.write_settings(folder, settings, agent.num_timesteps)
        (folder / run_folder.RESULT).unlink(missing_ok=True)
        recorder = Recorder(agent, folder, save_every)
        boards = [TensorBoardOutputFormat(str(folder))] if tensorboard else []
        agent.set_logger(Logger(str(folder), [recorder, *boards]))
        with closing(agent.get_env()), closing(agent.logger):
            try:
                if (left := settings.steps - agent.num_timesteps) > 0:
                    agent.learn(left, callback=recorder, progress_bar=True, reset_num_timesteps=False)
            finally:  # costly samples survive Ctrl-C and a failing env
                recorder.save()
        policy = _load(settings, folder)
        summary = summarise(policy, settings, agent.num_timesteps, folder)
        run_folder.write_text(folder / run_folder.RESULT, json.dumps(summary.plain(), indent=1))
        _draw(policy, settings, recorder, folder)
    return summary


def _draw(policy: Any, settings: RunSettings, recorder: Recorder, folder: Path) -> None:
    pictures.plot_learning(recorder.episodes, settings.env, folder / run_folder.CURVE)
    if len(admitted := recorder.admitted):
        plot_admission_table(admitted, folder / run_folder.ADMISSION)
    if settings.agent == WORLD_MODEL:
        with closing(make_env(settings.env, settings.env_args)) as env:
            pictures.plot_plan(policy.policy, env, folder / run_folder.PLAN, episode_seed(settings.seed, 0))
            if policy.radio_map:
                plot_maps(policy.radio_map, env.get_wrapper_attr("world").gains, folder / run_folder.MAPS)
    try:
        _animate(policy, settings, folder / run_folder.ANIMATION)
    except Exception as error:  # an env's renderer fails in its own ways, and the run is whole without it
        print(
            f"No animation, since the env could not render: {' '.join(str(error).split())}", file=sys.stderr
        )


def replay(settings: RunSettings, folder: Path, gif: Path | None = None) -> Summary:
    """Evaluate the checkpoint of a run."""
    policy = _load(settings, folder)
    if gif is not None:
        _animate(policy, settings, gif)
    steps = getattr(policy, "num_timesteps", None)
    if steps is None:  # SB3's on-policy agents finish their last rollout, and so pass the budget
        with zipfile.ZipFile(folder / run_folder.CHECKPOINT) as archive:
            steps = json.loads(archive.read("data"))["num_timesteps"]
    return summarise(policy, settings, steps, folder)


def _with_zoo_entry(settings: RunSettings, began: bool) -> RunSettings:
    """A baseline's settings name its entry in RL Zoo, so that it resumes with the same."""
    name, given = settings.agent, settings.agent_args
    if name not in BASELINES:
        return settings
    with closing(make_env(settings.env, settings.env_args)) as env:
        env_id = env.unwrapped.spec.id if env.unwrapped.spec else ""
    if began:
        return replace(settings, agent_args={"zoo": format_1.zoo_entry(name, env_id)} | given)
    return replace(settings, agent_args=fitted_to_budget(name, env_id or None, settings.steps, given))


def _build(settings: RunSettings) -> Any:
    def env() -> Refereed:
        limits = settings.agent_args.get("limits") if settings.agent == WORLD_MODEL else None
        return Refereed(make_env(settings.env, settings.env_args), limits)

    if settings.agent == WORLD_MODEL:
        agent = WorldModelAgent(Monitor(env()), settings.seed, **settings.agent_args)
        if agent.queries.due:
            agent.queries.source()  # refuses an env that has no simulator
        else:
            agent.explorer.require_way_to_learn()
        return agent
    if settings.agent not in BASELINES:
        raise ValueError(
            f"unknown agent {settings.agent!r}; choose from {', '.join([WORLD_MODEL, *BASELINES])}"
        )
    return make_baseline(settings.agent, env, settings.seed, **settings.agent_args)


def _restored(fresh: Any, settings: RunSettings, folder: Path) -> Any:
    """The agent of the folder's checkpoint, on the env of the `fresh` one."""
    checkpoint = folder / run_folder.CHECKPOINT
    if settings.agent == WORLD_MODEL:
        return WorldModelAgent.load(checkpoint, fresh.collector.envs.env, **settings.agent_args)
    env = fresh.get_env()
    if normalizer_of(fresh) is not None:
        env = VecNormalize.load(str(folder / run_folder.STATISTICS), env.venv)
    agent = type(fresh).load(checkpoint, env, fresh.device)
    agent.set_random_seed((settings.seed + agent.num_timesteps) % 2**31)  # new starts
    if (folder / run_folder.REPLAY).exists():
        load_replay(agent.replay_buffer, folder / run_folder.REPLAY)
    elif (folder / run_folder.PICKLED_REPLAY).exists():
        agent.load_replay_buffer(folder / run_folder.PICKLED_REPLAY)
    return agent


def _load(settings: RunSettings, folder: Path) -> Any:
    checkpoint, statistics = folder / run_folder.CHECKPOINT, folder / run_folder.STATISTICS
    if settings.agent != WORLD_MODEL:
        return load_policy(checkpoint, statistics if statistics.exists() else None)
    with closing(make_env(settings.env, settings.env_args)) as env:
        agent = WorldModelAgent.load(checkpoint, env)
    agent.policy.counts.clear()
    return agent


def _animate(policy: Any, settings: RunSettings, path: Path) -> None:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame looks for a display, and prints an error
    with closing(make_env(settings.env, settings.env_args | {"render_mode": "rgb_array"})) as env:
        screens = {"DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"} & set(os.environ)
        if hasattr(env.unwrapped, "mujoco_renderer") and sys.platform == "linux" and not screens:
            # MuJoCo's first try would fail, and its second would abort the process.
            raise ValueError("MuJoCo draws with OpenGL; without a display, set MUJOCO_GL=egl or osmesa")
        if model := getattr(policy, "radio_map", None):  # show where training probed
            env.get_wrapper_attr("probed").extend(model.labels.points[model.labels.probed])
        pictures.record_gif(policy, env, path, episode_seed(settings.seed, 0))
