"""Every code block of the manual runs. Long trainings are cut short, and nothing else is changed."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rmworld_gym.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SHORTER = {
    "train": "--steps 30 --episodes 1",
    "evaluate": "--episodes 1",
    "diagnose": "--episodes 1",
    "compare": "--steps 20 --eval-every 20 --seeds 1 --sweep-seeds 1 --episodes 1 --workers 0",
}
ELSEWHERE = ("make ", "pip ")  # .ci/run and .ci/install do these
OWN_ENV = """
import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

class Mine(PendulumEnv):
    pass

gym.register("MyEnv-v0", Mine)
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def with_blocks(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.stem
    )


@with_blocks("python")
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code in blocks(page, "python"):
        code = code.replace("steps=1000", "steps=40").replace(
            "steps=5000", "steps=40, seeds=2, episodes=1, eval_every=40"
        )
        exec(code, {"__name__": "__main__"})


@with_blocks("bash")
def test_the_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_module.py").write_text(OWN_ENV)
    for study in blocks(page, "toml"):
        Path("study.toml").write_text(re.sub(r"(steps|eval_every) = \d+", r"\1 = 20", study))
    places = 45 + 0.002 * np.random.default_rng(0).random((80, 2))
    log = pd.DataFrame(places, columns=["Latitude", "Longitude"])
    log[:5].to_csv("waypoints.csv")
    log.assign(**{"RSRP (dBm)": -80 + 5 * np.sin(3000 * places[:, 0]), "Cell": 110}).to_csv("flight.csv")
    for line in "".join(blocks(page, "bash")).replace("\\\n", "").splitlines():
        if not line.startswith(ELSEWHERE):
            program, command, *rest = shlex.split(
                line.replace("python train.py", "rmworld train"), comments=True
            )
            assert program == "rmworld"
            main([command, *rest, *SHORTER.get(command, "").split()])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_block_escapes_the_tests_and_local_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    assert set(re.findall(r"```(\w*)\n", text)[::2]) <= {"python", "bash", "toml"}
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", text):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
