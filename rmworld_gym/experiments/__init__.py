"""Training runs, comparisons, statistics and reports."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rmworld_gym.experiments.studies.study import Contestant, Study
from rmworld_gym.experiments.studies.study_file import load_study

if TYPE_CHECKING:
    from rmworld_gym.experiments.saved_policy import load_policy
    from rmworld_gym.experiments.studies.comparison import compare
    from rmworld_gym.experiments.studies.curves import plot_curves
    from rmworld_gym.experiments.studies.results import Results
    from rmworld_gym.experiments.studies.tables import print_results

__all__ = [
    "Contestant",
    "Results",
    "Study",
    "compare",
    "load_policy",
    "load_study",
    "plot_curves",
    "print_results",
]
_LAZY = {
    "Results": "studies.results",
    "compare": "studies.comparison",
    "load_policy": "saved_policy",
    "plot_curves": "studies.curves",
    "print_results": "studies.tables",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `rmworld --help` does not import torch.
    if name in _LAZY:
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
