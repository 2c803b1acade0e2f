import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
from contestants import LINE
from distributed import LocalCluster

from rmworld_gym.experiments import Contestant, Study, compare


def line(**settings):
    contestant = Contestant("climber", "contestants:Climber", settings)
    return Study(LINE, [contestant], {"noise": 1.0}, steps=8, eval_every=4, episodes=2, seeds=3)


def wait_for(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_dying_worker_costs_one_run_and_the_others_equal_a_serial_study(tmp_path):
    results = compare(line(die=1), tmp_path / "two", workers=2)
    assert results.failures["seed"].tolist() == [1]
    assert "died" in results.failures["error"][0]
    serial = compare(line(), tmp_path / "serial", workers=0).episodes
    assert results.episodes.equals(serial[serial["seed"] != 1].reset_index(drop=True))


def test_a_killed_command_leaves_no_worker_and_resumes(tmp_path):
    log, gate = tmp_path / "log", tmp_path / "gate"
    study = line(log=str(log), gate=str(gate))
    script = f"from rmworld_gym.experiments import *; compare({study!r}, {str(tmp_path)!r}, workers=1)"
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parent) as command:
        try:
            wait_for(lambda: log.exists() and log.read_text().count("\n") == 2)
        finally:
            command.kill()
    wait_for(lambda: has_ended(int(log.read_text().split()[1])))
    gate.touch()
    assert len(compare(study, tmp_path, workers=0).runs) == 3
    assert log.read_text().split()[::2] == ["0", "1", "1", "2"]


def test_a_dask_cluster_gives_the_same_results_though_a_worker_is_killed(tmp_path):
    log, gate = tmp_path / "log", tmp_path / "gate"
    study = line(log=str(log), gate=str(gate))
    settings = {"learning_starts": 2, "batch_size": 4, "policy_kwargs": {"net_arch": [4]}}
    sac = Contestant("sac", settings=settings, save_policy=True)
    study = replace(study, contestants=[*study.contestants, sac], seeds=2)

    def kill_the_worker_at_the_gate():
        try:
            wait_for(lambda: log.exists() and "1" in log.read_text().split()[::2])
            os.kill(int(dict(map(str.split, log.read_text().splitlines()))["1"]), signal.SIGKILL)
        finally:
            gate.touch()

    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        ThreadPoolExecutor() as threads,
    ):
        killer = threads.submit(kill_the_worker_at_the_gate)
        remote = compare(study, tmp_path / "dask", scheduler=cluster.scheduler_address)
        killer.result()
    assert remote.failures["error"].tolist() == []
    assert remote.policy_paths("sac", 1)[0].exists()
    assert remote.episodes.equals(compare(study, tmp_path / "local", workers=0).episodes)
