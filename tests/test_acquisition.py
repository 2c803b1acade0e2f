import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmworld_gym.acquisition.scores import choose, relevance, variance_drop
from rmworld_gym.models.head import BayesianHead
from rmworld_gym.models.sketched_head import SketchedHead
from rmworld_gym.wrappers import DecisionWeightedAdmission

seeds = given(st.integers(0, 2**31))
quick = settings(max_examples=25, deadline=None, derandomize=True)
FEATURES, OUTPUTS, PRIOR = 6, 3, 0.5


def case(seed):
    rng = np.random.default_rng(seed)
    labels, mixing = rng.normal(size=(12, FEATURES)), rng.normal(size=(OUTPUTS, OUTPUTS))
    noise = mixing @ mixing.T + np.eye(OUTPUTS)
    sensitivities, weights = rng.normal(size=(4, FEATURES, OUTPUTS)), rng.random(4)

    def weighted_variance(points):
        """From the full precision matrix of all the weights, with correlated outputs."""
        precision = np.kron(points.T @ points + PRIOR * np.eye(FEATURES), np.linalg.inv(noise))
        flat = sensitivities.reshape(4, -1)
        return weights @ np.diag(flat @ np.linalg.solve(precision, flat.T))

    head = BayesianHead(FEATURES, OUTPUTS, PRIOR)
    head.fit(labels, rng.normal(size=(12, OUTPUTS)))
    return rng, labels, head.root, relevance(sensitivities, weights, noise), weighted_variance


@seeds
@quick
def test_the_score_is_the_exact_drop_in_weighted_variance(seed):
    rng, labels, root, M, variance = case(seed)
    candidates = rng.normal(size=(5, FEATURES))
    gained = [variance(labels) - variance(np.vstack([labels, each])) for each in candidates]
    lost = [variance(np.delete(labels, i, axis=0)) - variance(labels) for i in range(len(labels))]
    np.testing.assert_allclose(variance_drop(candidates, root, M), gained, atol=1e-10)
    np.testing.assert_allclose(variance_drop(labels, root, M, stored=True), lost, atol=1e-10)


@seeds
@quick
def test_batches_match_brute_force_picking_one_by_one(seed):
    rng, labels, root, M, variance = case(seed)
    candidates, added, kept = rng.normal(size=(10, FEATURES)), [], list(range(len(labels)))
    removed = []
    for _ in range(4):
        others = set(range(10)) - set(added)
        added.append(min(others, key=lambda i: variance(np.vstack([labels, candidates[[*added, i]]]))))
        removed.append(min(kept, key=lambda i: variance(labels[[k for k in kept if k != i]])))
        kept.remove(removed[-1])
    assert choose(candidates, root, M, 4).tolist() == added
    assert choose(labels, root, M, 4, stored=True).tolist() == removed


@seeds
@quick
def test_label_by_label_updates_equal_ridge_regression(seed):
    rng = np.random.default_rng(seed)
    features, targets = rng.normal(size=(40, FEATURES)), rng.normal(size=(40, OUTPUTS))
    head = BayesianHead(FEATURES, OUTPUTS, PRIOR)
    for phi, target in zip(features, targets):
        head.update(phi, target)
    covariance = np.linalg.inv(features.T @ features + PRIOR * np.eye(FEATURES))
    np.testing.assert_allclose(head.mean, covariance @ features.T @ targets, atol=1e-10)
    np.testing.assert_allclose(head.root @ head.root.T, covariance, atol=1e-10)


def stream(steps, **options):
    env = DecisionWeightedAdmission(gym.make("Pendulum-v1"), **options)
    env.action_space.seed(0)
    obs, seen = env.reset(seed=0)[0], set()
    for step in range(1, steps + 1):
        action = env.action_space.sample()
        next_obs, _, _, truncated, _ = env.step(action)
        seen.add((*obs, *action, *next_obs))
        assert env.core.labels <= options.get("admit_fraction", 1) * step
        obs = env.reset()[0] if truncated else next_obs
    stored = np.hstack([env.buffer[name] for name in ("obs", "action", "next_obs")])
    assert {tuple(row) for row in stored} <= seen
    return env


@pytest.mark.parametrize("acquisition", ["decision", "entropy", "random"])
@pytest.mark.parametrize("fraction", [0.1, 0.9])
def test_admission_alone_keeps_its_fraction_of_real_transitions(acquisition, fraction):
    env = stream(320, admit_fraction=fraction, acquisition=acquisition)
    assert len(env.buffer) == env.core.labels == round(320 * fraction)


def test_calibration_steps_come_in_blocks_and_count_as_labels():
    steps = []
    env = stream(320, admit_fraction=0.5, calibrate=lambda transition: steps.append(transition.step))
    assert env.core.labels == 160 and len(steps) == 80
    assert (np.diff(np.reshape(steps, (10, 8))) == 1).all()


def test_a_full_buffer_stays_full_and_keeps_its_links_right():
    buffer = stream(300, buffer_size=64).buffer
    assert 60 <= len(buffer) <= 64
    before = buffer.previous(np.arange(len(buffer)))
    np.testing.assert_array_equal(before >= 0, np.isin(buffer["step"] - 1, buffer["step"]))
    np.testing.assert_array_equal(buffer["next_obs"][before[before >= 0]], buffer["obs"][before >= 0])
    assert buffer["step"].min() < 200  # the oldest are not simply dropped


def test_the_posterior_stays_positive_definite_and_exact_over_100_000_updates():
    rng, head = np.random.default_rng(0), BayesianHead(FEATURES, 1, PRIOR)
    features = rng.normal(size=(100_000, FEATURES)) * np.logspace(-3, 3, FEATURES)
    for phi in features:
        head.update(phi, np.zeros(1))
    precision = features.T @ features + PRIOR * np.eye(FEATURES)
    np.testing.assert_allclose(head.root.T @ precision @ head.root, np.eye(FEATURES), atol=1e-6)


@seeds
@quick
def test_costs_divide_the_score_and_bound_the_batch(seed):
    rng, labels, root, M, variance = case(seed)
    candidates, costs, added, left = rng.normal(size=(10, FEATURES)), rng.uniform(0.5, 2, 10), [], 4.0

    def gain(i):
        before = np.vstack([labels, candidates[added]])
        return (variance(before) - variance(np.vstack([before, candidates[i]]))) / costs[i]

    while affordable := [i for i in range(10) if i not in added and costs[i] <= left]:
        added.append(max(affordable, key=gain))
        left -= costs[added[-1]]
    assert choose(candidates, root, M, 4, costs=costs).tolist() == added


@pytest.mark.parametrize("rank", [0, 2, FEATURES])
def test_a_sketched_posterior_keeps_each_precision_and_is_exact_at_full_rank(rank):
    rng, head = np.random.default_rng(0), SketchedHead(FEATURES, OUTPUTS, PRIOR, rank)
    features, targets = rng.normal(size=(40, FEATURES)), rng.normal(size=(40, OUTPUTS))
    head.fit(features[:30], targets[:30])
    for phi, target in zip(features[30:], targets[30:]):
        head.update(phi, target)
    exact, root = features.T @ features + PRIOR * np.eye(FEATURES), head.whiten(np.eye(FEATURES))
    np.testing.assert_allclose(head.colour(np.eye(FEATURES)), root, atol=1e-12)
    precision = np.linalg.inv(root @ root.T)
    np.testing.assert_allclose(np.diag(precision), np.diag(exact))
    assert np.allclose(precision, exact) == (rank == FEATURES)
    assert np.allclose(head.mean, np.linalg.solve(exact, features.T @ targets)) == (rank == FEATURES)


def test_selected_steps_keep_their_spacing_in_time():
    steps = np.sort(stream(320, admit_fraction=0.2, spacing_steps=4).buffer["step"])
    assert len(steps) > 50 and np.diff(steps).min() >= 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"features": np.ones((4, 2))}, r"must be \(candidates, 3\)"),
        ({"features": np.full((4, 3), np.nan)}, "finite"),
        ({"costs": [1, 2]}, "one for each candidate"),
        ({"costs": -1}, "0 or more"),
    ],
)
def test_the_scorer_names_bad_input(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        choose(**{"features": np.ones((4, 3)), "root": np.eye(3), "M": np.eye(3), "budget": 2} | arguments)
