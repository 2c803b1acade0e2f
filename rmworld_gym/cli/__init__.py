"""The `rmworld` command."""

import sys
from collections.abc import Sequence

import tyro

from rmworld_gym.cli.compare import Compare
from rmworld_gym.cli.evaluate import Evaluate
from rmworld_gym.cli.train import Train


def main(arguments: Sequence[str] | None = None) -> None:
    command = tyro.extras.subcommand_cli_from_dict(
        {"train": Train, "evaluate": Evaluate, "compare": Compare}, prog="rmworld", args=arguments
    )
    try:
        command.run()
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
