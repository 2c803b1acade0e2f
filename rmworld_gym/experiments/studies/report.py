"""Write results.csv and the self-contained report.html."""

import base64
import hashlib
from pathlib import Path

import jinja2

from rmworld_gym.experiments.studies import fingerprint
from rmworld_gym.experiments.studies.curves import curves_png
from rmworld_gym.experiments.studies.format_1 import is_format_1
from rmworld_gym.experiments.studies.results import Results
from rmworld_gym.experiments.studies.tables import text_tables
from rmworld_gym.files import write_bytes

TABLE, PAGE = "results.csv", "report.html"


def write_report(results: Results) -> None:
    tidy, versions = results.tidy, results.versions.set_index("contestant")
    if not versions["present"].all():
        tidy = tidy.assign(version=tidy["contestant"].map(versions["version"]))
    # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    formula = r"^(?=\s*[=+\-@])"
    safe = tidy.replace(dict.fromkeys(["contestant", "measure", "version"], formula), "'", regex=True)
    table = safe.to_csv(index=False).encode()
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template(PAGE).render(
        study=results.study,
        tables=text_tables(results),
        curves=base64.b64encode(curves_png(results)).decode() if results.runs else "",
        trained={name for (name, _), run in results.runs.items() if run.curve[-1].steps},
        libraries=versions["libraries"].to_dict(),
        version=fingerprint.of_library("rmworld_gym").version,
    )
    _keep_earlier(results.folder, table)
    write_bytes(results.folder / TABLE, table)
    write_bytes(results.folder / PAGE, page.encode())


def _keep_earlier(folder: Path, table: bytes) -> None:
    """Copy the last report into `earlier/`, if the new `table` lacks any of its rows."""
    if not (folder / TABLE).is_file():
        return
    last = (folder / TABLE).read_bytes()
    if set(last.splitlines()[1:]) - set(table.splitlines()) or is_format_1(folder / PAGE):
        for path in filter(Path.is_file, (folder / TABLE, folder / PAGE)):
            write_bytes(
                folder / "earlier" / hashlib.sha256(last).hexdigest()[:8] / path.name, path.read_bytes()
            )
