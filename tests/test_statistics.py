from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmworld_gym.experiments.statistics import estimate, holm, paired_p_value, relative_saving, verdict
from rmworld_gym.experiments.violations import violation_rate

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


def test_the_interval_covers_the_true_centre_about_as_often_as_stated():
    estimates = [estimate(sample) for sample in np.random.default_rng(0).normal(size=(200, 12))]
    assert 0.88 <= np.mean([each.low < 0 < each.high for each in estimates]) <= 0.99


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


def test_the_violation_bound_matches_the_normal_approximation():
    counts = np.random.default_rng(0).binomial(200, 0.01, size=400)
    measured = violation_rate(counts, np.full(400, 200))
    assert measured.upper - measured.rate == pytest.approx(1.645 * counts.std() / 200 / 20, rel=0.1)
    assert measured.episode_share == pytest.approx(1 - 0.99**200, abs=0.05)


def test_one_long_burst_does_not_hold_a_risk_that_scattered_violations_hold():
    assert violation_rate([1] * 20, [100] * 20).holds(0.01)
    assert not violation_rate([20] + [0] * 19, [100] * 20).holds(0.01)
