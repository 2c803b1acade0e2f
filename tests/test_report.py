import csv
import io
from html.parser import HTMLParser

import pytest
from contestants import LINE, Constant
from PIL import Image
from rich.console import Console

from rmworld_gym.experiments import Contestant, Study, compare, plot_curves, print_results

NAMES = ["<script>alert(1)</script>", "=1+1", r"_$\nonsense$ [/bold]", "measure"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    contestants = [Contestant(name, "contestants:Climber") for name in NAMES[:-1]]
    contestants.append(Contestant(NAMES[-1], Constant(0.0)))
    study = Study(LINE, contestants, steps=8, episodes=1, seeds=2, threshold=2)
    return compare(study, tmp_path_factory.mktemp("report"), workers=0)


def test_the_page_is_self_contained_and_shows_names_as_text(results):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((results.folder / "report.html").read_text("utf-8"))
    assert set(NAMES) | {"inconclusive", "never (0/2 reached)"} <= set(texts)
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert [attributes["src"][:15] for _, attributes in tags if "src" in attributes] == ["data:image/png;"]


def test_the_csv_is_tidy_and_holds_no_formula(results):
    rows = list(csv.DictReader(io.StringIO((results.folder / "results.csv").read_text("utf-8"))))
    assert list(rows[0]) == ["contestant", "seed", "measure", "value"]
    assert {row["contestant"] for row in rows} == {"'=1+1", *NAMES} - {"=1+1"}


def test_the_terminal_shows_names_as_text(results):
    console = Console(file=io.StringIO(), width=300)
    print_results(results, console)
    assert all(name in console.file.getvalue() for name in NAMES)


def test_curves_are_written_as_a_png(results, tmp_path):
    plot_curves(results, tmp_path / "curves.png")
    with Image.open(tmp_path / "curves.png") as image:
        assert (31, 119, 180, 255) in {color for _, color in image.getcolors(2**20)}  # The first line's blue.
