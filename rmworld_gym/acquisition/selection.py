"""One batch of labels: a source offers candidates, a method picks among them, and a learner stores them."""

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from rmworld_gym.acquisition.scores import Candidates, Ranking, spend
from rmworld_gym.acquisition.settings import AdmissionSettings

ON_TASK = 0.1  # share of the candidates, those nearest to the rollouts, that count as on task


class Offer(NamedTuple):
    """Candidates, one a row. Nothing in it tells their outcomes."""

    places: np.ndarray
    """Observations, or positions of links."""
    actions: np.ndarray
    costs: np.ndarray
    groups: np.ndarray
    """Which of the learner's independent posteriors each would inform."""
    ids: np.ndarray
    """The source's own numbers for them. In a stream these are steps."""

    @classmethod
    def of(
        cls, places: np.ndarray, actions: Any = None, costs: Any = 1.0, groups: Any = 0, ids: Any = 0
    ) -> "Offer":
        actions = places[:, :0] if actions is None else actions
        return cls(places, actions, *(np.broadcast_to(each, len(places)) for each in (costs, groups, ids)))

    def only(self, rows: np.ndarray) -> "Offer":
        return Offer._make(column[rows] for column in self)


class Labels(NamedTuple):
    """Newly admitted outcomes, as the arguments of a model's `learn`."""

    store: Any
    """The buffer of transitions, or some readings of links."""
    rows: np.ndarray


class Source(Protocol):
    name: str
    """stream, probe, simulator or pool."""

    def offer(self, rng: np.random.Generator) -> Offer: ...

    def label(self, chosen: Offer) -> Iterable[Any]:
        """The outcomes of some rows of the last offer."""
        ...


class Learner(Protocol):
    """A model, and the rollouts along which it has to be right."""

    labels: int

    @property
    def ready(self) -> bool:
        """Whether it has a posterior yet."""
        ...

    def whitened(self, offer: Offer, source: str) -> tuple[np.ndarray, float]:
        """Features times the root, for candidates of one group; and the variance of their labels."""
        ...

    def sensitivities(self, group: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Rows G with G' G = M, and the same times the root; None before any rollout."""
        ...

    def means(self, group: int) -> Callable[[], np.ndarray]:
        """Note the head's mean. The function returned gives its change since, in deviations of the noise."""
        ...

    def distances(self, offer: Offer) -> np.ndarray:
        """From the rollouts."""
        ...

    def optimism(self, offer: Offer, beta: float) -> np.ndarray:
        """An ensemble's mean reward or rate, plus `beta` of its deviations."""
        ...

    def store(self, outcomes: Iterable[Any]) -> Iterator[Labels]:
        """Keep what a source's `label` gave, and yield it for the model to learn from."""
        ...


class Batch(NamedTuple):
    """What was admitted at one time, and why."""

    step: int
    reason: str
    """The source's name; or "ending" or "block", for steps that were admitted unscored."""
    chosen: Offer
    offered: int
    scores: np.ndarray
    """Each label's predicted drop in weighted variance, given those before it; NaN if there is none."""
    typical: float
    """The median score on offer."""
    realised: float
    """The weighted squared change of the task quantities. Its expectation is the sum of the scores."""

    @classmethod
    def unscored(cls, step: int, reason: str, chosen: Offer, offered: int) -> "Batch":
        return cls(step, reason, chosen, offered, np.full(len(chosen.ids), np.nan), np.nan, np.nan)


def acquire(
    source: Source,
    learner: Learner,
    settings: AdmissionSettings,
    budget: float,
    rng: np.random.Generator,
    step: int,
) -> Generator[Labels, None, Batch]:
    """Spend up to `budget` on `source`. Have the model learn what it yields, so that it can log the gain."""
    offer, method = source.offer(rng), settings.acquisition if learner.ready else "random"
    apart = settings.spacing or settings.spacing_steps
    if offer.costs.sum() <= budget and not apart:
        yield from learner.store(source.label(offer))
        return Batch.unscored(step, source.name, offer, len(offer.ids))
    if method in ("decision", "entropy", "variance"):
        members = [np.flatnonzero(offer.groups == group) for group in np.unique(offer.groups)]
        scored = [_scored(offer.only(rows), source.name, learner, settings) for rows in members]
        groups, tasks = [each[0] for each in scored], [each[1] for each in scored]
    else:
        members, tasks = [np.arange(len(offer.ids))], [None]
        groups = [Ranking(_priorities(offer, learner, method, settings.beta, rng), offer.costs)]
    typical, scores = float(np.median(np.concatenate([group.scores() for group in groups]))), []

    def before_pick(which: int, index: int) -> None:
        scores.append(groups[which].scores()[index])
        row = members[which][index]
        if settings.spacing:
            distances = np.linalg.norm(offer.places[members[which]] - offer.places[row], axis=1)
            same = offer.groups[members[which]] == offer.groups[row]
            groups[which].costs[same & (distances < settings.spacing)] = np.inf
        for rows, group in zip(members, groups) if settings.spacing_steps and source.name == "stream" else ():
            group.costs[np.abs(offer.ids[rows] - offer.ids[row]) < settings.spacing_steps] = np.inf

    picks = list(spend(groups, budget, before_pick))
    chosen = offer.only(np.array([members[which][index] for which, index in picks], np.int64))
    watched = [(G, learner.means(offer.groups[rows[0]])) for G, rows in zip(tasks, members) if G is not None]
    yield from learner.store(source.label(chosen))
    if not watched:
        return Batch.unscored(step, source.name, chosen, len(offer.ids))
    realised = sum(np.sum((G @ change()) ** 2, axis=0).mean() for G, change in watched)
    return Batch(step, source.name, chosen, len(offer.ids), np.array(scores), typical, float(realised))


def _scored(
    offer: Offer, source: str, learner: Learner, settings: AdmissionSettings
) -> tuple[Ranking, np.ndarray | None]:
    """The candidates of one group, and the sensitivities behind their scores if those are the task's."""
    whitened, noise = learner.whitened(offer, source)
    G = white_G = None
    if settings.acquisition == "decision" and (found := learner.sensitivities(offer.groups[0])):
        G, white_G = found
    elif settings.acquisition != "entropy":
        white_G = whitened / np.sqrt(len(whitened))
    candidates = Candidates(whitened, white_G, offer.costs, noise, per_cost=settings.per_cost)
    if settings.one_by_one:
        return candidates, G
    return Ranking(candidates.scores(), offer.costs, settings.per_cost), G


def _priorities(
    offer: Offer, learner: Learner, method: str, beta: float, rng: np.random.Generator
) -> np.ndarray:
    if method == "ensemble-ucb":
        return learner.optimism(offer, beta)
    priorities = rng.random(len(offer.ids))
    if method == "on-task":
        distances = learner.distances(offer)
        priorities += distances <= np.quantile(distances, ON_TASK)
    return priorities
