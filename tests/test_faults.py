"""Training is killed, interrupted and starved of disk, and checkpoints are damaged."""

import json
import signal
import subprocess
import sys
import time
import zipfile

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from filelock import FileLock
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import SAC

from rmworld_gym import WorldModelAgent
from rmworld_gym.agents import checkpoint
from rmworld_gym.agents.baselines import make_baseline
from rmworld_gym.cli import main
from rmworld_gym.experiments.training.saved_replay import load_replay, save_replay
from rmworld_gym.models import mlp

PENDULUM = "rmworld/NoisyPendulum-v0"
SHORT = ["--env", PENDULUM, "--env-args", "max_episode_steps=20", "--episodes", "1"]
GOOD = "tests/data/format-1.zip"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def start(out, *arguments):
    command = [sys.executable, "train.py", *SHORT, "--out", str(out), "--resume", *arguments]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)


def saved_steps(out):
    return (
        WorldModelAgent.load(out / "checkpoint.zip").num_timesteps if (out / "checkpoint.zip").exists() else 0
    )


@posix
def test_a_run_that_is_killed_while_saving_goes_on_to_its_end(tmp_path):
    steps = 0
    for _ in range(2):
        with start(tmp_path, "--steps", "160", "--admit-fraction", "0.5", "--save-every", "0") as process:
            wait_for(process, lambda: saved_steps(tmp_path) > steps + 25)  # noqa: B023
            wait_for(process, lambda: list(tmp_path.glob(".checkpoint.*")))
            process.kill()
        steps = saved_steps(tmp_path)
        assert 25 < steps < 160
    main(["train", "--out", str(tmp_path), "--resume"])
    assert json.loads((tmp_path / "result.json").read_text())["steps"] == saved_steps(tmp_path) == 160
    ends = pd.read_csv(tmp_path / "episodes.csv")["step"]
    assert ends[0] == 20 and (ends.diff()[1:] >= 20).all() and ends.iloc[-1] > 140
    assert pd.read_csv(tmp_path / "admission.csv")["step"].is_monotonic_increasing
    assert {path.name for path in tmp_path.glob(".*")} <= {".lock"}


@posix
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_request_to_stop_waits_for_the_fit_and_then_saves(tmp_path, monkeypatch, request, capsys, stop):
    before = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # a background job starts by ignoring it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    descend, calls = mlp.descend, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 2:
            signal.raise_signal(stop)
        descend(*arguments)

    monkeypatch.setattr(mlp, "descend", interrupted)
    with pytest.raises(SystemExit, match="130"):
        main(["train", *SHORT, "--out", str(tmp_path)])
    saved = WorldModelAgent.load(tmp_path / "checkpoint.zip")
    whole = WorldModelAgent(gym.make(PENDULUM, max_episode_steps=20)).learn(saved.num_timesteps)
    assert saved.model.fits == 2 and f"--resume --out {tmp_path}" in capsys.readouterr().err
    np.testing.assert_equal(saved.model.state_dict(), whole.model.state_dict())


@posix
def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path):
    import resource

    main(["train", *SHORT, "--steps", "40", "--out", str(tmp_path)])
    before, limits = (tmp_path / "checkpoint.zip").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(SystemExit, match=r"nothing was changed in .*checkpoint"):
            main(["train", "--out", str(tmp_path), "--resume", "--steps", "80"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "checkpoint.zip").read_bytes() == before and not list(tmp_path.glob(".*.zip"))
    main(["train", "--out", str(tmp_path), "--resume"])
    assert pd.read_csv(tmp_path / "progress.csv")["time/total_timesteps"].tolist() == [20, 40, 60, 80]


@pytest.mark.parametrize("pickled", [False, True])
def test_an_sb3_run_resumes_with_its_replay_buffer_and_statistics(tmp_path, pickled):
    own = ["--agent", "sac", "--agent-args", "normalize=True", "buffer_size=500"]
    main(["train", *SHORT, *own, "--steps", "60", "--out", str(tmp_path)])
    path = tmp_path / "replay_buffer.safetensors"
    first = safetensors.numpy.load(path.read_bytes())["observations"][:60]
    if pickled:
        agent = SAC.load(tmp_path / "checkpoint.zip")
        load_replay(agent.replay_buffer, path)
        agent.save_replay_buffer(tmp_path / "replay_buffer.pkl")
        path.unlink()
    main(["train", "--out", str(tmp_path), "--resume", "--steps", "110"])
    after = safetensors.numpy.load(path.read_bytes())["observations"]
    assert after.any(axis=(1, 2)).sum() == 110 and (after[:60] == first).all() and len(after) < 120
    assert pd.read_pickle(tmp_path / "vecnormalize.pkl").obs_rms.count > 110


@pytest.mark.parametrize("steps", [7, 25])
@pytest.mark.parametrize("kind", ["plain", "dict", "compact"])
def test_a_replay_buffer_comes_back_as_sb3_had_it(tmp_path, kind, steps):
    env = gym.make("Pendulum-v1")
    env = gym.wrappers.TimeAwareObservation(env, flatten=False) if kind == "dict" else env
    compact = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    settings = {"buffer_size": 10} | (compact if kind == "compact" else {})
    filled, fresh = (make_baseline("sac", env, 0, **settings) for _ in range(2))
    save_replay(filled.learn(steps).replay_buffer, tmp_path / "replay")
    load_replay(fresh.replay_buffer, tmp_path / "replay")
    np.testing.assert_equal(vars(fresh.replay_buffer), vars(filled.replay_buffer))
    (tmp_path / "replay").write_bytes(b"other")
    with pytest.raises(ValueError, match="replay is damaged"):
        load_replay(fresh.replay_buffer, tmp_path / "replay")


def test_resuming_refuses_other_settings_a_busy_folder_and_a_foreign_one(tmp_path):
    run = ["train", "--out", str(tmp_path), "--resume"]
    (tmp_path / "notes.txt").touch()
    with pytest.raises(SystemExit, match="already in use"):
        main(run)
    (tmp_path / "notes.txt").unlink()
    main([*run, *SHORT, "--steps", "20", "--risk", "0.1", "--seed", "3", "--no-anticipate"])
    for options, cause in {
        "--risk 0.2": r"risk=0\.1, and cannot resume with 0\.2",
        "--risk 0.01": r"risk=0\.1, and cannot resume with 0\.01",  # the default
        "--agent-args risk=0.01": "risk",
        "--seed=0": "seed=3",
        "--anticipate": "anticipate=False",
    }.items():
        with pytest.raises(SystemExit, match=cause):
            main([*run, *options.split()])
    main([*run, "--risk", "0.1", "--no-anticipate", "--horizon", "20"])
    with FileLock(tmp_path / ".lock"), pytest.raises(SystemExit, match="another run"):
        main(run)


def rewritten(path, description=lambda text: text, arrays=lambda stored: stored):
    with zipfile.ZipFile(GOOD) as good, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("agent.json", description(good.read("agent.json")))
        stored = safetensors.numpy.load(good.read("arrays.safetensors"))
        archive.writestr("arrays.safetensors", safetensors.numpy.save(arrays(stored)))
    return path


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"description": lambda text: text + b" " * 2**24}, "over the limit"),
        ({"description": lambda _: b"[" * 10**6}, "damaged"),
        ({"description": lambda _: b"\xff\xfe\xfd"}, "damaged"),
        ({"description": lambda text: text.replace(b'"horizon": 20', b'"horizon": 2000000')}, "horizon must"),
        ({"arrays": lambda stored: stored | {"model/forms": np.zeros((1, 90, 90), np.float32)}}, "forms is"),
        ({"arrays": lambda stored: stored | {"buffer/obs": stored["buffer/obs"][:5]}}, "differ in length"),
    ],
)
def test_a_checkpoint_that_was_tampered_with_is_refused_with_the_cause(tmp_path, changes, cause):
    with pytest.raises(ValueError, match=cause):
        WorldModelAgent.load(rewritten(tmp_path / "bad.zip", **changes))


def test_an_oversized_checkpoint_is_refused_unread(monkeypatch):
    monkeypatch.setattr(checkpoint, "MAX_BYTES", 1000)
    monkeypatch.delattr(zipfile.ZipFile, "read")
    with pytest.raises(ValueError, match="more than the limit"):
        WorldModelAgent.load(GOOD)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(place=st.integers(-200, 200) | st.integers(0, 40_000), flip=st.integers(1, 255))
def test_one_wrong_byte_is_refused_or_changes_nothing(tmp_path_factory, place, flip):
    path = tmp_path_factory.getbasetemp() / "flipped.zip"
    content = np.fromfile(GOOD, np.uint8)
    content[place] ^= flip
    content.tofile(path)
    try:
        found = checkpoint.read_checkpoint(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        np.testing.assert_equal(found, checkpoint.read_checkpoint(GOOD))


def test_a_pickle_is_refused_without_being_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save(Trap(), tmp_path / "agent.zip")
    with pytest.raises(ValueError, match="not a WorldModelAgent checkpoint"):
        WorldModelAgent.load(tmp_path / "agent.zip")
    assert not (tmp_path / "ran").exists()


def test_sizes_that_are_absurd_together_are_refused_at_construction():
    wide = gym.wrappers.FrameStackObservation(gym.make("Pendulum-v1"), 42)
    with pytest.raises(ValueError, match="shorten the horizon"):
        WorldModelAgent(wide, horizon=200)
    with pytest.raises(ValueError, match="fewer candidates"):
        WorldModelAgent(gym.make("rmworld/MultiUAV-v0", users=70), horizon=200, candidates=4096)


def test_a_checkpoint_from_a_gpu_loads_without_one(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    path = rewritten(
        tmp_path / "gpu.zip", lambda text: text.replace(b'"horizon"', b'"device": "cuda", "horizon"')
    )
    assert WorldModelAgent.load(path, PENDULUM).learn(5).settings.device == "cpu"
    with pytest.raises(ValueError, match="needs a GPU"):
        WorldModelAgent(PENDULUM, device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("model", ["mlp", "gru"])
def test_a_gpu_fits_the_model_that_the_cpu_does(model):
    on_cpu, on_gpu = (
        WorldModelAgent(PENDULUM, model=model, device=name).learn(8) for name in ("cpu", "cuda")
    )
    np.testing.assert_allclose(
        *(agent.model.state_dict()["network.w3"] for agent in (on_cpu, on_gpu)), atol=0.02
    )
