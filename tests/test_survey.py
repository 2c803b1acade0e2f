import numpy as np
import pandas as pd
import pytest

from rmworld_gym.cli import main
from rmworld_gym.experiments.signal_log import read_log
from rmworld_gym.experiments.survey import Frame
from rmworld_gym.models.signal_map import SignalMap

CLEAN = "x,y,Level (dBm),cell\n1.5,20,-70.25,7\n3,-4.5,-81,8\n"
COLUMNS = ["x", "y", "Level (dBm)"]


def written(tmp_path, text):
    (tmp_path / "log.csv").write_bytes(text.encode())
    return tmp_path / "log.csv"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.upper().replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace("-", "\u2212"),
        "Flight 3, by day\n\n" + CLEAN.replace("\n", "\n\n,,,\n").replace(",", ", "),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, text):
    log = read_log(written(tmp_path, text), COLUMNS)
    assert log.values.tolist() == [[1.5, 20, -70.25], [3, -4.5, -81]] and not log.dropped


def test_dropped_rows_are_counted_by_cause(tmp_path):
    log = read_log(written(tmp_path, CLEAN + "1,1,,7\n2,2,N/A,7\n3,3,lost,7.0\n"), COLUMNS, {"Cell": "7"})
    assert log.values.tolist() == [[1.5, 20, -70.25]]
    assert log.dropped == {
        "no 'Level (dBm)'": 2,
        "'Cell' is not 7": 1,
        "'Level (dBm)' is not a number, as 'lost' on line 6": 1,
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("Level (dBm)", "rsrp"), "no column 'Level .dBm.'; it has 'x', 'y', 'rsrp', 'cell'"),
        (CLEAN.replace("cell", "X"), "more than one column 'x'"),
        (CLEAN.replace("1.5", '"1,500"'), "line 2: '1,500' is ambiguous"),
        (CLEAN.replace("1.5", "1,5"), "Expected 4 fields"),
        (CLEAN.splitlines()[0], "only a header"),
        ("", "no column 'x'"),
    ],
)
def test_a_log_that_cannot_be_trusted_is_refused(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_log(written(tmp_path, text), COLUMNS)


def test_degrees_become_metres_across_the_date_line_too():
    frame, east = Frame(np.array([179.999, 60])), np.array([[-179.999, 60.001]])
    np.testing.assert_allclose(frame.to_metres(east), [[111.195, 111.195]], rtol=1e-4)
    np.testing.assert_allclose(frame.from_metres(frame.to_metres(east)), east)


def hills(points):
    return -80 + 8 * np.sin(points[:, 0] / 60) * np.cos(points[:, 1] / 80)


def test_a_map_predicts_held_out_levels_and_knows_its_error():
    rng = np.random.default_rng(0)
    points, fresh = rng.uniform(0, 400, (2, 150, 2))
    level, deviation = SignalMap(points, hills(points) + rng.normal(size=150), fresh).predict(fresh)
    errors = level - hills(fresh)
    assert errors.std() < 1.2 and np.mean(np.abs(errors) < 2 * deviation) > 0.9


def test_the_command_ranks_the_unmeasured_part_of_the_path_first(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    points = np.random.default_rng(0).uniform(0, 300, (120, 2))
    pd.DataFrame({"e": points[:, 0], "n": points[:, 1], "dbm": hills(points)}).to_csv("log.csv", index=False)
    pd.DataFrame({"e": [0, 700], "n": [100, 100]}).to_csv("path.csv", index=False)
    command = [
        "survey",
        "log.csv",
        "--xy",
        "e",
        "n",
        "--signal",
        "dbm",
        "--path",
        "path.csv",
        "--out",
        "next.csv",
    ]
    main([*command, "--count", "3", "--figure", "map.png"])
    ranked = pd.read_csv("next.csv")
    assert "kept 120 rows" in capsys.readouterr().out and (tmp_path / "map.png").exists()
    assert len(ranked) == 3 and (ranked["x"] > 330).all() and (abs(ranked["y"] - 100) < 20).all()
    assert np.diff(np.sort(ranked["x"])).min() > 40
    with pytest.raises(SystemExit, match="exists"):
        main(command)
