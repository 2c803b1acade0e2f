"""A budget spent on labels from a simulator or a pool."""

from collections.abc import Iterator

import numpy as np

from rmworld_gym.acquisition.rollouts import imagined_episode
from rmworld_gym.acquisition.selection import Offer, Source
from rmworld_gym.acquisition.transition_selector import TransitionSelector
from rmworld_gym.models.buffer import Transition
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.planning.task import Task

SMALLEST_BATCH, BATCH_GROWTH = 4, 0.25  # of queries between two fits: a number, and a share of the labels
UNSURE = 50_000  # over the squared labels: candidates that join the target set, while the policy means little
WHOLE_FITS = 4  # of a pool that is taken at once, in place of those between batches
EPISODES = 6  # imagined before each batch of queries


def buy(
    selector: TransitionSelector,
    source: Source,
    budget: float,
    task: Task,
    planning: PolicySettings,
    starts: np.ndarray,
) -> None:
    """Spend `budget` in growing batches, each chosen along episodes imagined from `starts`, and fit."""
    learner, settings = selector.learner, selector.settings
    if learner.has_memory:
        raise ValueError("a model with memory learns from unbroken runs of steps, and so not from queries")
    end, costs = selector.query_cost + budget, source.offer(selector.rng(2)).costs
    unit = float(np.median(costs.tolist() or 1))
    whole = source.name == "pool" and costs.sum() <= budget  # there is then nothing to choose
    while (left := end - selector.query_cost) > 0:
        labels, rng = learner.labels, selector.rng(3 + learner.labels)
        if learner.ready and not whole and settings.acquisition in ("decision", "on-task"):
            for start in rng.choice(starts, EPISODES, replace=len(starts) < EPISODES):
                drawn = learner.drawn(task, rng)
                learner.note_rollout(drawn, imagined_episode(drawn, planning, start, rng))
            if settings.acquisition == "decision":
                anywhere = source.offer(rng)
                some = anywhere.only(rng.permutation(len(anywhere.ids))[: round(UNSURE / labels**2)])
                learner.targets.add(some.places, some.actions)
        share = left if whole else unit * max(SMALLEST_BATCH, round(BATCH_GROWTH * labels))
        for new in selector.choose(_Paid(source, selector), min(share, left), rng):
            learner.model.learn(*new)
        if learner.labels == labels:
            if share >= left:
                return
            unit = 2 * unit or left  # what is still on offer costs more
            continue
        for _ in range(WHOLE_FITS if whole else 1):
            if learner.sampled_model and learner.ready:
                learner.sampled_model.fit(learner.buffer, scarce=True)


class _Paid:
    """Charges for each label as it comes, and gives it a step number that no stream has."""

    def __init__(self, source: Source, selector: TransitionSelector):
        self._source, self._selector, self.name, self.offer = source, selector, source.name, source.offer

    def label(self, chosen: Offer) -> Iterator[Transition]:
        first = self._selector.labels + 1
        for number, (transition, cost) in enumerate(zip(self._source.label(chosen), chosen.costs), first):
            self._selector.query_cost += float(cost)
            yield transition._replace(step=-2 * number)
