"""Checkpoints, run folders and study folders of the released version open whole."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from contestants import LINE

from rmworld_gym import WorldModelAgent
from rmworld_gym.cli import main
from rmworld_gym.experiments import Contestant, Study, compare, load_study
from rmworld_gym.experiments.studies import fingerprint

RELEASED = Path(__file__).parent / "data" / "effdc75"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
STUDY = load_study(RELEASED / "study.toml")


@pytest.fixture
def study(tmp_path):
    return Path(shutil.copytree(RELEASED / "study", tmp_path / "study"))


@pytest.fixture
def run(tmp_path):
    return Path(shutil.copytree(RELEASED / "run", tmp_path / "run"))


def upgrade_libraries(monkeypatch):
    installed = fingerprint.version
    monkeypatch.setattr(fingerprint, "version", lambda name: installed(name).partition("+")[0] + ".1")


def keeps_every_row(folder):
    before, after = (pd.read_csv(each / "results.csv") for each in (RELEASED / "study", folder))
    return len(before.merge(after)) == len(before) > 40 and set(after["version"]) == {"0.1.0"}


@pytest.mark.parametrize("kind", EXPECTED)
def test_a_checkpoint_of_each_kind_of_model_predicts_as_it_did_and_goes_on(kind):
    was = EXPECTED[kind]
    agent = WorldModelAgent.load(
        RELEASED / kind, gym.make(was["env"], **was["arguments"]), alpha=was["alpha"]
    )
    assert [agent.num_timesteps, agent.num_labels, agent.query_cost] == was["counts"]
    action, (memory,) = agent.predict(np.array(was["obs"]))
    outcome = agent.model.step(memory.state[None], np.float32([was["action"]]))[0]
    np.testing.assert_allclose(outcome, was["outcome"], rtol=1e-3, atol=1e-3)
    if kind != "low-rank":  # its random plans are seeded by an observation that is now in float64
        np.testing.assert_allclose(action, was["action"], atol=0.05)
    assert agent.learn(20).num_timesteps == was["counts"][0] + 20


def test_a_run_folder_replays_and_resumes_with_its_own_settings(run, capsys):
    was = json.loads((run / "result.json").read_text())
    main(["evaluate", str(run)])
    printed = capsys.readouterr().out
    assert float(printed.split()[1]) == pytest.approx(was["mean_return"], rel=0.1)  # margins differ
    assert "in training" not in printed  # it did not record terminations
    main(["diagnose", str(run), "--episodes", "1"])
    main(["train", "--resume", "--out", str(run), "--steps", "160"])
    assert "80 from 160 steps" in capsys.readouterr().out
    assert pd.read_csv(run / "episodes.csv")["step"].tolist() == [40, 80, 120, 160]
    stored = json.loads((run / "settings.json").read_text())
    assert stored["versions"]["rmworld_gym"] == "0.1.0" and stored["resumed"][0]["step"] == 120


def test_resuming_with_fewer_steps_than_were_taken_leaves_the_record_true(run):
    main(["train", "--resume", "--out", str(run), "--steps", "50"])
    assert json.loads((run / "settings.json").read_text())["settings"]["steps"] == 120


def test_a_baseline_that_began_without_zoos_entry_resumes_without_it(tmp_path, capsys):
    untuned = "--env InvertedPendulum-v5 --agent ppo --agent-args zoo=default n_steps=64 --episodes 1"
    main(["train", *untuned.split(), "--steps", "64", "--out", str(tmp_path)])
    stored = json.loads((tmp_path / "settings.json").read_text())
    del stored["settings"]["agent_args"]["zoo"]  # as in format 1
    (tmp_path / "settings.json").write_text(json.dumps(stored))
    capsys.readouterr()
    main(["train", "--resume", "--steps", "128", "--out", str(tmp_path)])
    assert "RL Zoo's defaults" in capsys.readouterr().out


@pytest.mark.parametrize("new_libraries", [False, True])
def test_a_study_folder_reports_its_own_results_marked_with_their_version(study, monkeypatch, new_libraries):
    if new_libraries:
        upgrade_libraries(monkeypatch)
    for _ in range(2):  # the first report replaces the one that the folder came with
        results = compare(STUDY, study, run_missing=False)
        assert results.failures.empty and keeps_every_row(study)
        assert results.sweeps["chosen"].tolist() == [True, False] and len(results.curves) == 12
    assert WorldModelAgent.load(results.policy_paths("world-model", 1)[0]).num_timesteps == 40
    assert "0.1.0" in (study / "report.html").read_text()


def test_a_study_that_was_stopped_before_its_report_opens_too(study):
    for name in ("results.csv", "report.html"):
        (study / name).unlink()
    assert len(compare(STUDY, study, run_missing=False).runs) == 4


def test_runs_of_an_unreleased_commit_are_found_by_their_report_but_not_for_other_settings(study):
    for number, path in enumerate(sorted(study.glob("runs/*.json"))):
        path.rename(path.with_stem(f"{number:024x}"))
    assert len(compare(STUDY, study, run_missing=False).runs) == 4 and keeps_every_row(study)
    changed = [replace(STUDY.contestants[0], settings={"width": 9}), STUDY.contestants[1]]
    assert set(
        compare(replace(STUDY, contestants=changed), study, run_missing=False).measures["contestant"]
    ) == {"PPO"}


def test_reporting_on_a_study_that_the_folder_lacks_changes_nothing(study):
    with pytest.raises(SystemExit, match="no finished run"):
        main(
            [
                "compare",
                "--study",
                str(RELEASED / "study.toml"),
                "--episodes",
                "3",
                "--report-only",
                "--out",
                str(study),
            ]
        )
    for name in ("results.csv", "report.html"):
        assert (study / name).read_bytes() == (RELEASED / "study" / name).read_bytes()


def test_new_runs_are_not_mixed_with_old_ones_and_both_can_be_reported(study):
    new = compare(replace(STUDY, seeds=1), study, workers=0).versions
    assert new["present"].all() and new["left out"].tolist() == ["0.1.0"] * 2
    (kept,) = study.glob("earlier/*/results.csv")
    assert kept.read_bytes() == (RELEASED / "study/results.csv").read_bytes()
    compare(STUDY, study, run_missing=False)  # the old version has both seeds
    assert keeps_every_row(study)
    assert list(compare(STUDY, study, run_missing=False, made_by=new["version"][0]).runs) == [
        ("world-model", 0)
    ]


def test_old_runs_claim_nothing_about_limits_that_they_were_not_judged_on(study):
    results = compare(replace(STUDY, limits=(-1, 1)), study, run_missing=False)
    assert len(results.runs) == 4 and not len(results.measures.filter(like="violation").columns)


def test_todays_study_still_reports_after_an_upgrade(tmp_path, monkeypatch):
    study = Study(LINE, [Contestant("contestants:Climber")], steps=8, seeds=2, episodes=1)
    before = compare(study, tmp_path, workers=0)
    upgrade_libraries(monkeypatch)
    after = compare(study, tmp_path, run_missing=False)
    pd.testing.assert_frame_equal(after.measures, before.measures)
    assert set(pd.read_csv(tmp_path / "results.csv")["version"]) == set(before.versions["version"])
