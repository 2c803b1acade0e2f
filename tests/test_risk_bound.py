"""The bounds on a violation rate, against formulas and simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from rmworld_gym.experiments import violations
from rmworld_gym.experiments.violations import violation_rate


def independent(rng, count):
    return rng.binomial(200, 0.03, count), np.full(count, 200)


def bursts(rng, count):
    return 100 * (rng.random(count) < 0.06), np.full(count, 200)


def unequal(rng, count):
    """Most episodes crash early and clean. The rare long one is what breaks the limit."""
    long = rng.random(count) < 0.05
    return 15 * long, np.where(long, 200, 300 / 19)


@pytest.mark.parametrize("count", [2, 20, 100])
@pytest.mark.parametrize("draw", [independent, bursts, unequal])
def test_each_bound_covers_the_true_rate_in_95_percent_of_evaluations(draw, count, monkeypatch):
    monkeypatch.setattr(violations, "DRAWS", 2000)
    rng = np.random.default_rng(0)
    assert np.divide(*np.sum(draw(rng, 10**6), axis=1)) == pytest.approx(0.03, rel=0.02)
    found = [violation_rate(*draw(rng, count), longest=200) for _ in range(300)]
    most_misses = stats.binom.isf(0.01, 300, 0.05)
    assert sum(each.upper < 0.03 for each in found) <= most_misses
    assert sum(each.lower > 0.03 for each in found) <= most_misses
    assert not any(each.holds(0.01) for each in found)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 30), st.integers(1, 300))
def test_with_all_or_nothing_episodes_the_bounds_are_clopper_and_pearsons(bad, clean):
    found = violation_rate([50] * bad + [0] * clean, [50] * (bad + clean))
    assert found.upper == pytest.approx(stats.beta.ppf(0.95, bad + 1, clean), rel=0.02)
    assert found.lower == pytest.approx(stats.beta.ppf(0.05, bad, clean + 1) if bad else 0, rel=0.05)


def test_the_three_verdicts():
    assert violation_rate([0, 0], [200, 200]).verdict(0.01) == "not shown"
    assert violation_rate([1] * 1000, [200] * 1000).verdict(0.01) == "holds"
    assert violation_rate([20] * 20, [200] * 20).verdict(0.01) == "broken"
    # Its upper bound is under 1.5 times the risk, but the rate is plainly over the risk.
    assert violation_rate([12] * 5000, [1000] * 5000).verdict(0.01) == "broken"


@pytest.mark.parametrize("counts", [[0] * 20, [0] * 19 + [20], [0] * 19 + [150]])
def test_the_episodes_asked_for_settle_it_and_far_fewer_do_not(counts):
    needed = violation_rate(counts, [200] * 20).episodes_needed(0.01)
    for share, settled in ((1.1, True), (0.6, False)):
        more = np.tile(counts, round(share * needed / 20))
        assert (violation_rate(more, np.full(len(more), 200)).verdict(0.01) != "not shown") == settled
    assert any(counts) or needed == 200  # log(0.05) / log(1 - 0.015) is 198.2
