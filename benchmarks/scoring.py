"""The speed and memory of the scorer, and the share of training time that admission takes.

python -m benchmarks.scoring
"""

import time
import tracemalloc

import numpy as np
from threadpoolctl import threadpool_limits

from rmworld_gym import WorldModelAgent
from rmworld_gym.acquisition.scores import choose, relevance
from rmworld_gym.models.head import BayesianHead

FEATURES, PICKS = 69, 64  # the default network's on the pendulum


def case(candidates):
    rng, head = np.random.default_rng(0), BayesianHead(FEATURES, 1, 1.0)
    head.fit(rng.normal(size=(40, FEATURES)), np.zeros((40, 1)))
    return rng.normal(size=(candidates, FEATURES)), head.root, relevance(rng.normal(size=(200, FEATURES)))


def rescoring(features, root, M, count):
    """The formula, by matrix products over all candidates after each pick."""
    P, picks = root @ root.T, []
    for _ in range(count):
        gains = features @ P
        scores = np.einsum("cf,cf->c", gains @ M, gains) / (1 + np.einsum("cf,cf->c", gains, features))
        scores[picks] = -np.inf
        picks.append(scores.argmax())
        P = P - np.outer(gains[picks[-1]], gains[picks[-1]]) / (1 + gains[picks[-1]] @ features[picks[-1]])
    return np.array(picks)


def timed(function, *arguments):
    began = time.process_time()
    return function(*arguments), time.process_time() - began


def admission_share(env, **settings):
    """The time in choosing labels and noting plans, over that of the rest of the training."""
    agent, spent = WorldModelAgent(env, **settings), {"admission": 0.0}

    def clock(owner, name, account):
        inner = getattr(owner, name)

        def call(*arguments):
            result, seconds = timed(inner, *arguments)
            spent[account] += seconds
            return result

        setattr(owner, name, call)

    admit = agent.selector.admit

    def clocked_admit(*arguments):
        """The time between its yields is the model's."""
        batches = admit(*arguments)
        while True:
            labels, seconds = timed(next, batches, None)
            spent["admission"] += seconds
            if labels is None:
                return
            yield labels

    agent.selector.admit = clocked_admit
    clock(agent.selector, "note_plan", "admission")
    total, own = timed(agent.learn, 300 if "UAV" in env else 1500)[1], spent["admission"]
    print(f"{env} {settings}: admission adds {own / (total - own):.0%}")


if __name__ == "__main__":
    with threadpool_limits(1):
        given = case(100_000)
        (ours, fast), (theirs, slow) = (timed(each, *given, PICKS) for each in (choose, rescoring))
        same = np.array_equal(ours, theirs)
        print(
            f"64 of 100,000: {fast:.2f} s, against {slow:.2f} s: {slow / fast:.1f} times; same picks: {same}"
        )
        tracemalloc.start()
        seconds = timed(choose, *case(1_000_000), PICKS)[1]
        print(f"64 of 1,000,000: {seconds:.1f} s, {tracemalloc.get_traced_memory()[1] / 1e9:.2f} GB in all")
        tracemalloc.stop()
    WorldModelAgent("rmworld/NoisyCartPole-v0").learn(40)  # loads the compiled code
    for env in ("rmworld/NoisyPendulum-v0", "rmworld/NoisyCartPole-v0"):
        admission_share(env, admit_fraction=0.1)
        admission_share(env, admit_fraction=0.5)
    admission_share("rmworld/NoisyPendulum-v0", buffer_size=200)
    admission_share("rmworld/MultiUAV-v0")
