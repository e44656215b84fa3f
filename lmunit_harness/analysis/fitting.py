"""The LMUnit paper's importance weighting: test weights learned from labels, and whether they were worth learning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from lmunit_harness.analysis import agreement
from lmunit_harness.analysis.agreement import Labelled
from lmunit_harness.analysis.estimate import Estimate, difference, interval, jackknife
from lmunit_harness.analysis.summary import cluster_of, with_baselines
from lmunit_harness.errors import LMUnitError
from lmunit_harness.judge.case import Verdict
from lmunit_harness.storage import digest

Array = NDArray[Any]
FOLDS = 5
_LEAST_QUERIES = 10


@dataclass(frozen=True)
class Rule:
    weights: tuple[float, ...]  # with a mean of 1
    threshold: float | None = None  # for pass/fail labels


@dataclass(frozen=True)
class Fit:
    kind: str
    rows: int
    learned: Rule
    equal: Rule
    best_test: int
    held_out: dict[str, Estimate]  # agreement of `learned`, `equal` and `single` on queries that they had not seen
    gain: Estimate  # of learned over equal weights

    @property
    def helped(self) -> bool:
        bounds = interval(self.gain)
        return bounds is not None and bounds[0] > 0

    @property
    def rule(self) -> Rule:
        """The one to use."""
        return self.learned if self.helped else self.equal


@dataclass(frozen=True)
class _Data:
    """Rows by tests. A test may give a row several cases, or none."""

    kind: str
    sums: Array  # [0] is the response's, and [1] its rival's
    counts: Array
    labels: Array
    clusters: Array

    def __getitem__(self, rows: Array) -> _Data:
        return _Data(self.kind, self.sums[:, rows], self.counts[rows], self.labels[rows], self.clusters[rows])

    def scores(self, weights: Array) -> Array:
        """As `weighted_score` gives them: a row whose tests all have weight 0 counts them equally."""
        totals = self.counts @ weights
        plain = self.sums.sum(-1) / self.counts.sum(-1)
        return np.where(totals > 0, self.sums @ weights / np.where(totals > 0, totals, 1), plain)

    def judged(self, rule: Rule) -> list[Labelled]:
        own, rival = self.scores(np.array(rule.weights)).tolist()
        rivals = rival if self.kind == "preferences" else [None] * len(own)
        rows = zip(self.clusters.tolist(), own, self.labels.tolist(), rivals, strict=True)
        return [Labelled(cluster, score, label, rule.threshold or 0, other) for cluster, score, label, other in rows]

    @property
    def statistic(self) -> Callable[[Sequence[Labelled]], float | None]:
        return agreement.pearson if self.kind == "ratings" else agreement.accuracy


def fit(rows: Sequence[Sequence[Verdict]], tests: Sequence[str]) -> Fit:
    """`tests` are the suite's entries. Rows without a label, or with an unscored case, are left out."""
    data = _tabulate(rows, tests)
    queries = sorted(set(data.clusters.tolist()), key=digest)
    if len(queries) < _LEAST_QUERIES:
        raise LMUnitError(f"Fitting needs {_LEAST_QUERIES} labelled queries or more, and there are {len(queries)}.")
    if data.kind != "preferences" and len(set(data.labels.tolist())) < 2:
        raise LMUnitError("Every row has the same label, so there is nothing to learn from.")
    fold_of = {query: index % FOLDS for index, query in enumerate(queries)}
    folds = np.array([fold_of[query] for query in data.clusters.tolist()])
    methods = {"learned": _learn, "equal": _equal, "single": _best_single}
    held_out = {
        name: [item for fold in range(FOLDS) for item in data[folds == fold].judged(method(data[folds != fold]))]
        for name, method in methods.items()
    }
    gain = jackknife(
        lambda pairs: difference(data.statistic, pairs),
        list(zip(held_out["equal"], held_out["learned"], strict=True)),
        lambda pair: pair[0].cluster,
    )
    return Fit(
        kind=data.kind,
        rows=len(data.labels),
        learned=_learn(data),
        equal=_equal(data),
        best_test=int(np.argmax(_best_single(data).weights)),
        held_out={name: agreement.measure(data.statistic, items) for name, items in held_out.items()},
        gain=gain,
    )


def _tabulate(rows: Sequence[Sequence[Verdict]], tests: Sequence[str]) -> _Data:
    kind = agreement.label_kind([verdicts[0] for verdicts in rows])
    if kind is None:
        raise LMUnitError("Fitting needs a `label` column, or `chosen` and `rejected`.")
    if len(kinds := {agreement.label_kind(verdicts) for verdicts in rows} - {None}) > 1:
        raise LMUnitError(f"The rows mix {' and '.join(sorted(map(str, kinds)))}. Fit to one kind of label.")
    usable = [
        verdicts
        for verdicts in rows
        if verdicts[0].case.label is not None and all(each.score is not None for each in with_baselines(verdicts))
    ]
    usable.sort(key=lambda verdicts: (verdicts[0].case.query, verdicts[0].case.response, verdicts[0].case.label))
    sums, counts = np.zeros((2, len(usable), len(tests))), np.zeros((len(usable), len(tests)))
    for row, verdicts in enumerate(usable):
        for verdict in verdicts:
            column = tests.index(verdict.case.entry or "")
            counts[row, column] += 1
            for side, each in enumerate((verdict, *verdict.baselines)):
                sums[side, row, column] += cast(float, each.score)
    labels = np.array([verdicts[0].case.label for verdicts in usable], dtype=float)
    return _Data(kind, sums, counts, labels, np.array([digest(cluster_of(verdicts[0].case)) for verdicts in usable]))


def _learn(data: _Data) -> Rule:
    """Least squares for ratings and logistic regression otherwise, on the suite's own weighted mean.

    The weights' sum is the slope, so when every test applies to every row this is an ordinary linear model with
    coefficients that cannot be negative.
    """
    tests = data.counts.shape[1]
    centre = data.scores(np.ones(tests))[0].mean()
    target = (data.labels - data.labels.mean()) / (data.labels.std() or 1)

    def loss(parameters: Array) -> float:
        weights, intercept = parameters[:-1], parameters[-1]
        own, rival = data.scores(weights)
        output = (
            weights.sum() * (own - rival) if data.kind == "preferences" else weights.sum() * (own - centre) + intercept
        )
        errors = (output - target) ** 2 if data.kind == "ratings" else np.logaddexp(0, (1 - 2 * data.labels) * output)
        return float(errors.mean() + 0.1 * (weights**2).sum() / len(errors))  # keeps separable labels finite

    start = np.append(np.full(tests, 1 / tests), 0)
    weights = optimize.minimize(loss, start, method="L-BFGS-B", bounds=[(0, None)] * tests + [(None, None)]).x[:-1]
    return _rule(data, weights if weights.sum() > 1e-6 else np.ones(tests))


def _equal(data: _Data) -> Rule:
    return _rule(data, np.ones(data.counts.shape[1]))


def _best_single(data: _Data) -> Rule:
    rules = [_rule(data, weights) for weights in np.eye(data.counts.shape[1])]
    return max(rules, key=lambda rule: -2 if (found := data.statistic(data.judged(rule))) is None else found)


def _rule(data: _Data, weights: Array) -> Rule:
    rule = Rule(tuple(np.round(weights / weights.mean(), 3).tolist()))
    if data.kind != "pass/fail":
        return rule
    scores = data.scores(np.array(rule.weights))[0]
    levels = np.unique(scores)
    cuts = np.concatenate([levels[:1], (levels[:-1] + levels[1:]) / 2, [np.nextafter(levels[-1], np.inf)]])
    passing, failing = (np.sort(scores[data.labels == label]) for label in (1, 0))
    right = len(passing) - np.searchsorted(passing, cuts) + np.searchsorted(failing, cuts)
    best = np.flatnonzero(right == right.max())
    return replace(rule, threshold=float(cuts[best[len(best) // 2]]))
