import json
import subprocess
import sys
from dataclasses import fields
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from test_docs import OWN_ENV

from rmworld_gym.agents.settings import AgentSettings
from rmworld_gym.cli import main
from rmworld_gym.cli.arguments import parse_assignments


def test_a_run_folder_is_whole_and_evaluate_replays_it(tmp_path, capsys):
    out = tmp_path / "run"
    env = ["--env", "rmworld/NoisyPendulum-v0", "--env-args", "noise=gust", "max_episode_steps=40"]
    main(
        [
            "train",
            *env,
            "--steps",
            "160",
            "--episodes",
            "2",
            "--risk",
            "0.1",
            "--admit-fraction",
            "0.5",
            "--tensorboard",
            "--out",
            str(out),
        ]
    )
    printed = capsys.readouterr().out
    assert "labels      80 from 160 steps" in printed and "risk asked  10.00%" in printed
    stored = json.loads((out / "settings.json").read_text())
    assert stored["settings"]["env_args"]["noise"] == "gust" and "torch" in stored["versions"]
    assert pd.read_csv(out / "progress.csv")["time/total_timesteps"].tolist() == [40, 80, 120, 160]
    assert Image.open(out / "result.gif").n_frames > 20
    assert all(Image.open(out / name).width > 500 for name in ("learning_curve.png", "plan.png"))
    assert list(out.glob("events.out.tfevents*"))
    main(["evaluate", str(out)])
    assert capsys.readouterr().out in printed
    assert len(pd.read_csv(out / "admission.csv")) == 80
    main(["diagnose", str(out), "--episodes", "1"])
    assert "coverage" in capsys.readouterr().out and Image.open(out / "diagnosis.png").width > 500


@pytest.mark.parametrize(("agent", "env"), [("sac", "Pendulum-v1"), ("ppo", "CartPole-v1")])
def test_sb3_agents_train_and_replay_through_the_same_command(tmp_path, capsys, agent, env):
    main(
        ["train", "--agent", agent, "--env", env, "--steps", "110", "--episodes", "1", "--out", str(tmp_path)]
    )
    printed = capsys.readouterr().out
    main(["evaluate", str(tmp_path)])
    assert capsys.readouterr().out in printed and (tmp_path / "result.gif").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--env", "Pendulm-v1"], "cannot make env 'Pendulm-v1'"),
        (["--env-args", "nois=gust"], "nois"),
        (["--agent", "sax"], "unknown agent 'sax'"),
        (["--agent", "sac", "--horizon", "5"], "--horizon is a setting of the world model"),
        (["--steps", "0"], "steps must be"),
        (["--env", "Pendulum-v1", "--query-budget", "5"], "no simulator"),
        (["--risk", "2"], "risk must be"),
    ],
)
def test_a_wrong_argument_gets_one_line_and_writes_nothing(tmp_path, arguments, cause):
    with pytest.raises(SystemExit) as stopped:
        main(["train", *arguments, "--out", str(tmp_path / "run")])
    assert cause in stopped.value.code and "\n" not in stopped.value.code
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("option", ["--controller pid", "--horizon many", "--rsik 0.1"])
def test_an_option_that_cannot_be_parsed_is_named_and_writes_nothing(tmp_path, capsys, option):
    with pytest.raises(SystemExit, match="2"):
        main(["train", *option.split(), "--out", str(tmp_path / "run")])
    assert option.split()[0] in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_words_are_read_inside_lists_and_other_text_stays_text():
    found = parse_assignments(("limits=[-inf,-6],[Inf,6]", "a=TRUE", "b=gust", "c=maps/inf.npz", "d=inf-1"))
    inf = float("inf")
    assert found == {
        "limits": ([-inf, -6], [inf, 6]),
        "a": True,
        "b": "gust",
        "c": "maps/inf.npz",
        "d": "inf-1",
    }


def test_an_occupied_folder_is_left_as_it_was(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SystemExit, match="already in use"):
        main(["train", "--out", str(tmp_path)])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_help_lists_every_agent_setting_without_importing_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "train.py", "--help"], capture_output=True, text=True, check=True
    )
    assert all(f"--{spec.name.replace('_', '-')}" in done.stdout for spec in fields(AgentSettings))
    assert " torch\n" not in done.stderr


def test_an_env_from_the_users_folder_with_no_time_limit_trains_and_competes_in_workers(tmp_path):
    (tmp_path / "their_module.py").write_text(OWN_ENV)
    command, env = Path(sys.executable).with_name("rmworld"), ["--env", "their_module:MyEnv-v0"]
    run = partial(subprocess.run, cwd=tmp_path, capture_output=True, text=True, check=True)
    short = ["--steps", "20", "--episodes", "1"]
    assert "cut at 1,000 steps" in run([command, "train", *env, *short]).stdout
    run(
        [
            command,
            "compare",
            *env,
            *short,
            "--agents",
            "world-model",
            "--seeds",
            "1",
            "--eval-every",
            "20",
            "--workers",
            "1",
            "--out",
            "out",
        ]
    )
    assert pd.read_csv(tmp_path / "out/results.csv").set_index("measure").loc["steps", "value"] == 20
