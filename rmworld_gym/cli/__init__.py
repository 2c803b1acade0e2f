"""The `rmworld` command."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import tyro

from rmworld_gym.cli.compare import Compare
from rmworld_gym.cli.diagnose import Diagnose
from rmworld_gym.cli.evaluate import Evaluate
from rmworld_gym.cli.survey import Survey
from rmworld_gym.cli.train import Train

COMMANDS: dict[str, Any] = {
    "train": Train,
    "evaluate": Evaluate,
    "diagnose": Diagnose,
    "compare": Compare,
    "survey": Survey,
}


def _show_warning(message: object, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = tuple(sys.argv[1:] if arguments is None else arguments)
    try:
        command = tyro.extras.subcommand_cli_from_dict(COMMANDS, prog="rmworld", args=arguments)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            warnings.filterwarnings("ignore", "rich is experimental")  # from SB3's progress bar
            (replace(command, typed=arguments) if isinstance(command, Train) else command).run()
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
