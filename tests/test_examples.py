import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "examples"
PROMISES = {
    "own_env": lambda names: names["mean_return"] > -0.2 * 40,  # pumping at random is off by about 0.45
    "own_limits": lambda names: names["violation_rate"] <= 0.01 and names["found"].mean_return > -400,
    "own_model": lambda names: names["mean_return"] > -400,  # random torque gives -1,200
    "filter_sb3": lambda names: names["filtered"] <= 10 < names["free"],
    "compare_with_sb3": lambda names: len(names["results"].measures) == 4,
}


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.py")))
def test_the_example_does_what_it_says(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert PROMISES[name](runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__"))
