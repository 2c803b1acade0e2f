"""The `rmworld` command."""

import io
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import replace
from typing import Any

import tyro

from rmworld_gym.cli.compare import Compare
from rmworld_gym.cli.diagnose import Diagnose
from rmworld_gym.cli.evaluate import Evaluate
from rmworld_gym.cli.survey import Survey
from rmworld_gym.cli.train import Train


def _parse(arguments: Sequence[str]) -> Train | Evaluate | Diagnose | Compare | Survey:
    """Parse with tyro, and cut the panel that it draws for a mistake down to the line that names it."""
    commands: dict[str, Any] = {
        "train": Train,
        "evaluate": Evaluate,
        "diagnose": Diagnose,
        "compare": Compare,
        "survey": Survey,
    }
    try:
        with redirect_stderr(io.StringIO()) as panel:
            return tyro.extras.subcommand_cli_from_dict(commands, prog="rmworld", args=arguments)
    except SystemExit as stop:
        if not stop.code:
            raise
        text = re.sub(r"\x1b\[[\d;]*m|Error parsing __\S+", "", panel.getvalue())
        cause = text.partition("\n")[2].partition("──")[0].replace("│", " ")
        raise ValueError(f"{cause.strip().rstrip('.')}; see --help") from None


def _show_warning(message: object, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = tuple(sys.argv[1:] if arguments is None else arguments)
    try:
        command = _parse(arguments)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            warnings.filterwarnings("ignore", "rich is experimental")  # from SB3's progress bar
            (replace(command, typed=arguments) if isinstance(command, Train) else command).run()
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
