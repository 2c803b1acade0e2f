import subprocess
import sys

import pandas as pd
import pytest
import tyro
from contestants import LINE
from hypothesis import given, settings
from hypothesis import strategies as st

from rmworld_gym.cli.arguments import parse_assignments
from rmworld_gym.cli.compare import Compare
from rmworld_gym.experiments import Contestant, load_study

HEAD = f'env = "{LINE}"\n'
CLIMBER = '[[contestants]]\nname = "fast"\nagent = "contestants:Climber"\nsettings.learning_rate = 0.125\n'


def test_options_override_the_study_file(tmp_path, capsys):
    (tmp_path / "study.toml").write_text(HEAD + "steps = 16\nseeds = 9\n" + CLIMBER, encoding="utf-8-sig")
    options = ["--steps", "4", "--seeds", "2", "--threshold", "0", "--workers", "0"]
    tyro.cli(Compare, args=["--study", str(tmp_path / "study.toml"), "--out", str(tmp_path), *options]).run()
    values = pd.read_csv(tmp_path / "results.csv").groupby("measure")["value"].apply(list)
    assert values["return"] == [2.5, 2.5]
    assert values["steps_to_threshold"] == [0, 0]
    assert "2/2 reached" in capsys.readouterr().out


def test_a_study_where_every_run_fails_says_why_and_exits_with_an_error(tmp_path):
    with pytest.raises(SystemExit, match="2 of the runs"):
        Compare(tmp_path, env="CartPole-v1", agents=("sac", "td3"), seeds=1, workers=0).run()
    assert "sac cannot be built here" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLIMBER, "needs the key 'env'"),
        (HEAD, "at least one contestant"),
        (HEAD + "seed = 3\n" + CLIMBER, "no key 'seed'"),
        (HEAD + "seeds = 1000000000\n" + CLIMBER, "seeds must be"),
        (HEAD + 'steps = "many"\n' + CLIMBER, "steps must be"),
        (HEAD + "threshold = nan\n" + CLIMBER, "threshold must be"),
        (HEAD + "stop_at_threshold = true\n" + CLIMBER, "needs a threshold"),
        (HEAD + CLIMBER + CLIMBER, "two contestants"),
        (HEAD + CLIMBER + "learning_rates = [-1]", "positive"),
        (HEAD + 'contestants = ["sac"]', "table"),
    ],
)
def test_a_wrong_study_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_study(tmp_path / "study.toml")


@settings(derandomize=True, deadline=None)
@given(st.one_of(st.integers(), st.floats(allow_nan=False), st.text(), st.lists(st.booleans())))
def test_an_assignment_gives_back_the_value_written(value):
    assert parse_assignments((f"key={value!r}",)) == {"key": value}


def test_bare_words_are_text_and_a_missing_equals_sign_is_refused():
    assert parse_assignments(("noise=gusts", "walls=false")) == {"noise": "gusts", "walls": False}
    with pytest.raises(ValueError, match="key=value"):
        parse_assignments(("gusts",))


def test_the_command_can_show_its_help_without_torch():
    script = "import sys, rmworld_gym.cli.compare; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_built_in_agent_may_be_named_in_capitals():
    assert [Contestant(name).agent for name in ("SAC", "World-Model", "My:Agent")] == [
        "sac",
        "world-model",
        "My:Agent",
    ]
