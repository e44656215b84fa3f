"""Figures with standard errors, clustered because the cases of one prompt are not independent."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import pvariance
from typing import NamedTuple

from lmunit_harness.storage import digest

_GROUPS = 100


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float | None  # None when nothing was scored
    stderr: float | None  # None when the data cannot give one
    count: int
    clusters: int  # the independent units behind the error


class Observation(NamedTuple):
    value: float
    cluster: Hashable
    weight: float = 1.0
    stratum: Hashable = None


def mean(observations: Iterable[Observation]) -> Estimate:
    """The weighted mean. With several strata, the plain mean of the strata's weighted means.

    The error is the cluster-robust one, with each stratum's residuals scaled by G / (G - 1) for its G clusters.
    """
    strata = defaultdict(list)
    for observation in observations:
        if observation.weight > 0:
            strata[observation.stratum].append(observation)
    if not strata:
        return Estimate(None, None, 0, 0)
    means = []
    residuals: dict[Hashable, float] = defaultdict(float)
    estimable = len({each.value for members in strata.values() for each in members}) > 1
    for members in strata.values():
        total = math.fsum(each.weight for each in members)
        means.append(math.fsum(each.weight * each.value for each in members) / total)
        clusters = len({each.cluster for each in members})
        estimable = estimable and clusters > 1
        if estimable:
            scale = math.sqrt(clusters / (clusters - 1)) / (total * len(strata))
            for each in members:
                residuals[each.cluster] += scale * each.weight * (each.value - means[-1])
    stderr = math.sqrt(math.fsum(residual**2 for residual in residuals.values()))
    return Estimate(
        value=math.fsum(means) / len(means),
        stderr=stderr if estimable and stderr > 1e-12 else None,
        count=sum(map(len, strata.values())),
        clusters=len({each.cluster for members in strata.values() for each in members}),
    )


def jackknife[Item](
    statistic: Callable[[Sequence[Item]], float | None], items: Sequence[Item], cluster: Callable[[Item], str]
) -> Estimate:
    """Any statistic, with the error found by leaving out each cluster in turn. It draws no random numbers.

    Beyond 100 clusters they are left out in 100 groups, dealt by hash so that the items' order has no effect.
    """
    value = statistic(items)
    keys = list(map(cluster, items))
    group_of = {key: index % _GROUPS for index, key in enumerate(sorted(set(keys), key=digest))}
    groups = min(len(group_of), _GROUPS)
    if value is None or groups < 2:
        return Estimate(value, None, len(items), groups)
    member = [group_of[key] for key in keys]
    without = [
        statistic([item for item, own in zip(items, member, strict=True) if own != group]) for group in range(groups)
    ]
    found = [each for each in without if each is not None]
    stderr = math.sqrt((groups - 1) * pvariance(found)) if len(found) == groups else 0
    return Estimate(value, stderr if stderr > 1e-12 else None, len(items), groups)


def difference[Item](
    statistic: Callable[[Sequence[Item]], float | None], pairs: Sequence[tuple[Item, Item]]
) -> float | None:
    """The statistic of the pairs' second members, less that of their first."""
    first, second = (statistic([pair[side] for pair in pairs]) for side in (0, 1))
    return None if first is None or second is None else second - first


def interval(
    estimate: Estimate, bounds: tuple[float, float] | None = None, alpha: float = 0.05
) -> tuple[float, float] | None:
    """The t interval. Within `bounds` it is formed on the logit scale, which for a correlation is Fisher's z."""
    if estimate.value is None or estimate.stderr is None:
        return None
    from scipy.special import expit, logit, stdtrit

    value, margin = estimate.value, estimate.stderr * float(stdtrit(estimate.clusters - 1, 1 - alpha / 2))
    if bounds is None or not bounds[0] < value < bounds[1]:
        return value - margin, value + margin
    low, width = bounds[0], bounds[1] - bounds[0]
    place = (value - low) / width
    centre, spread = logit(place), margin / (width * place * (1 - place))
    return low + width * float(expit(centre - spread)), low + width * float(expit(centre + spread))
