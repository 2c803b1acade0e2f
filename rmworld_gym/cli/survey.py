"""The `rmworld survey` command."""

from dataclasses import dataclass
from pathlib import Path

import tyro

from rmworld_gym.files import atomic_path


@dataclass(frozen=True)
class Survey:
    """Fit a radio map to a measured log, and rank where to measure next for a flight path."""

    log: tyro.conf.Positional[Path]
    """A CSV of positions and signal levels."""
    signal: str
    """The column of the level, in dB or dBm."""
    xy: tuple[str, str] | None = None
    """The columns of the position, in metres east and north."""
    lat_lon: tuple[str, str] | None = None
    """Or those of the latitude and the longitude, in degrees."""
    where: tuple[str, str] | None = None
    """A column and a value, to keep only those rows; as for one cell."""
    path: Path | None = None
    """A CSV of the flight path's waypoints, with the same columns of position."""
    count: int = 10
    """Places to rank."""
    out: Path | None = None
    """A new CSV for the ranking; without --path, for the whole map."""
    figure: Path | None = None
    """A new picture of the map."""

    def run(self) -> None:
        if (self.xy is None) == (self.lat_lon is None):
            raise ValueError("name the columns of position with one of --xy and --lat-lon")
        for target in filter(None, (self.out, self.figure)):
            if target.exists():
                raise FileExistsError(f"{target} exists; choose another name")
        from rmworld_gym.experiments.survey import SurveyedLog

        east, north = self.xy or reversed(self.lat_lon or ())
        where = dict([self.where]) if self.where else None
        survey = SurveyedLog(self.log, east, north, self.signal, self.xy is None, self.path, where)
        points = survey.next_points(self.count) if self.path else survey.map.field.grid.nodes
        table = survey.table(points)
        print(survey)
        if self.path:
            print("measure next, best first:", table.to_string(index=False), sep="\n")
        if self.out:
            with atomic_path(self.out) as scratch:
                table.to_csv(scratch, index=False)
        if self.figure:
            from rmworld_gym.experiments.map_pictures import plot_survey

            plot_survey(survey.map, survey.route, points, self.figure)
