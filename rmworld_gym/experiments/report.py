"""Write results.csv and the self-contained report.html."""

import base64

import jinja2

from rmworld_gym.experiments import fingerprint
from rmworld_gym.experiments.curves import curves_png
from rmworld_gym.experiments.results import Results
from rmworld_gym.experiments.tables import text_tables
from rmworld_gym.files import atomic_path


def write_report(results: Results) -> None:
    # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    formula = r"^(?=\s*[=+\-@])"
    safe = results.tidy.replace({"contestant": formula, "measure": formula}, "'", regex=True)
    with atomic_path(results.folder / "results.csv") as scratch:
        safe.to_csv(scratch, index=False)

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rmworld_gym", "experiments"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("report.html").render(
        study=results.study,
        tables=text_tables(results),
        curves=base64.b64encode(curves_png(results)).decode() if results.runs else "",
        trained={name for (name, _), run in results.runs.items() if run.curve[-1].steps},
        libraries=fingerprint.of_libraries(),
    )
    with atomic_path(results.folder / "report.html") as scratch:
        scratch.write_text(page, encoding="utf-8")
