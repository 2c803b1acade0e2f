"""A smooth stand-in for the scheduler and the queues, and its derivative.

In the true system a drained queue and an unserved user do not respond to any gain. Here each UAV shares its
time in proportion to (weight x backlog x rate)^SHARPNESS, and max(z, 0) is (z + sqrt(z^2 + b^2)) / 2.
"""

import numpy as np

from rmworld_gym.envs.radio.scenario import PER_DB, Scenario

SHARPNESS = 3
SOFTNESS = 0.5  # b, in steps' worth of the mean demand
TINY = 1e-9


def smooth_backlog(
    scenario: Scenario, backlogs: np.ndarray, demands: np.ndarray, gains: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The mean backlog summed over T steps with `weights`, and its slope in `gains` (T, N, U), per dB."""
    tau, worth = scenario.step_seconds, scenario.weights / scenario.weights.sum()
    rates, arrivals = scenario.rate(scenario.sinr(gains)) + TINY, tau * demands
    pull, softness = (worth * rates) ** SHARPNESS, SOFTNESS * arrivals.mean() + 1e-3
    queues, total, tape = backlogs + TINY, 0.0, []
    for t, weight in enumerate(weights):
        shares = pull[t] * queues**SHARPNESS
        shares /= shares.sum(axis=1, keepdims=True)
        offered = tau * shares * rates[t]
        left = queues - offered.sum(axis=0)
        size = np.hypot(left, softness)
        tape.append((queues, shares, offered, (1 + left / size) / 2))
        queues = (left + size) / 2 + arrivals + TINY
        total += weight * worth @ queues

    by_queue, by_log_rate = np.zeros(len(worth)), np.empty_like(rates)
    for t, (queues, shares, offered, passed) in reversed(list(enumerate(tape))):
        by_left = (by_queue + weights[t] * worth) * passed
        direct = -by_left * offered
        by_log_pull = SHARPNESS * (direct - shares * direct.sum(axis=1, keepdims=True))
        by_log_rate[t] = direct + by_log_pull
        by_queue = by_left + by_log_pull.sum(axis=0) / queues

    # A rate is B log2(all that is heard / all of it but the link's own signal).
    by_nats, snr = by_log_rate / rates * scenario.bandwidth / np.log(2), scenario.snr(gains)
    if not scenario.interference:
        return total, PER_DB * snr * by_nats / (1 + snr)
    heard = 1 + snr.sum(axis=1, keepdims=True)
    spared = by_nats / (heard - snr)
    return total, PER_DB * snr * (spared + np.sum(by_nats / heard - spared, axis=1, keepdims=True))
