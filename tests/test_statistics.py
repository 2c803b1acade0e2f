from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmworld_gym.experiments.studies.statistics import (
    estimate,
    holm,
    paired_p_value,
    relative_saving,
    verdict,
)

quick = settings(derandomize=True, deadline=None, max_examples=40)


@quick
@given(st.lists(st.integers(-9, 9), min_size=2, max_size=8))
def test_the_p_value_is_the_share_of_sign_patterns_as_extreme(differences):
    sums = np.array(list(product([-1, 1], repeat=len(differences)))) @ differences
    assert paired_p_value(differences) == pytest.approx(np.mean(abs(sums) >= abs(sum(differences))))


@quick
@given(st.lists(st.floats(0, 0.2), min_size=1, max_size=8))
def test_holm_rejects_what_the_step_down_procedure_rejects(p_values):
    remaining = sorted(p_values)
    while remaining and remaining[0] * len(remaining) < 0.05:
        remaining.pop(0)
    assert (holm(p_values) < 0.05).tolist() == [p not in remaining for p in p_values]


def test_the_interquartile_mean_ignores_a_quarter_of_failures_and_no_more():
    some = estimate([1, 2, 3, 4, 5, 6, np.inf, np.inf])
    assert (some.iqm, some.high) == (4.5, np.inf)
    assert 1 <= some.low < 4.5
    assert estimate([1, 2, 3, 4, 5, np.inf, np.inf, np.inf]).iqm == np.inf


@pytest.mark.parametrize("seeds", [5, 8])
def test_the_interval_covers_the_true_centre_about_as_often_as_stated(seeds):
    estimates = [estimate(sample) for sample in np.random.default_rng(0).normal(size=(400, seeds))]
    assert 0.92 <= np.mean([each.low < 0 < each.high for each in estimates]) <= 0.99
    assert np.isnan(estimate([1, 2, 3, 4]).low)


def test_never_reaching_loses_to_any_success_and_ties_with_itself():
    assert relative_saving([1, 5, np.inf, np.inf, 0], [3, np.inf, 5, np.inf, 0]).tolist() == [
        0.5,
        1,
        -1,
        0,
        0,
    ]


def test_too_few_seeds_are_inconclusive():
    assert verdict(1, 2 / 32, pairs=5, comparisons=1) == "inconclusive"
    assert verdict(1, 0.3, pairs=12, comparisons=3) == "not significant"
    assert verdict(-1, 0.01, pairs=12, comparisons=3) == "worse"
