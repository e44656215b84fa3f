"""Four common questions for a judge, each a thin function over `Judge.score`.

Text arguments are one item, or lists for many, among which a single text holds for all. Many items give a list.
"""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from statistics import fmean
from typing import Any, Literal

from lmunit_harness.errors import LMUnitError
from lmunit_harness.judge.case import HELPFUL, Case, Verdict
from lmunit_harness.judge.judge import Judge

Texts = str | Sequence[str]

MATCHES = "Does the response give the same answer as the reference answer, whatever its wording?"
EQUIVALENT = (
    "Is the response's final answer mathematically equivalent to the reference answer? Ignore notation, formatting and"
    " the working."
)


@dataclass(frozen=True)
class Preference:
    """`margin` is A's mean score less B's. It and `winner` are None if a case is unscored."""

    winner: Literal["a", "b", "tie"] | None
    margin: float | None
    a: list[Verdict]
    b: list[Verdict]


def binary(judge: Judge, query: Texts, response: Texts, reference: Texts) -> Verdict | list[Verdict]:
    """Whether a response matches the reference answer: see the verdict's `passed`."""
    return _against_reference(judge, MATCHES, query, response, reference)


def correctness(judge: Judge, query: Texts, response: Texts, reference: Texts) -> Verdict | list[Verdict]:
    """The same for mathematics, ignoring format."""
    return _against_reference(judge, EQUIVALENT, query, response, reference)


def comparative(
    judge: Judge, query: Texts, response_a: Texts, response_b: Texts, unit_tests: Texts = HELPFUL
) -> Preference | list[Preference]:
    """Each response is scored alone, so their order cannot matter."""
    tests = [unit_tests] if isinstance(unit_tests, str) else unit_tests

    def decide(verdicts: list[Verdict]) -> Preference:
        a, b = verdicts[: len(tests)], verdicts[len(tests) :]
        gaps = [x.score - y.score for x, y in zip(a, b, strict=True) if x.score is not None and y.score is not None]
        if len(gaps) < len(tests):
            return Preference(None, None, a, b)
        margin = fmean(gaps)
        return Preference("a" if margin > 0 else "b" if margin < 0 else "tie", margin, a, b)

    def cases(asked: str, *responses: str) -> list[Case]:
        return [Case(asked, response, test) for response in responses for test in tests]

    return _each(judge, cases, decide, query, response_a, response_b)


def rubric(
    judge: Judge, query: Texts, response: Texts, tests: Mapping[str, str]
) -> dict[str, float | None] | list[dict[str, float | None]]:
    """A score for each name in `tests`, or None where a case is unscored."""
    if not isinstance(tests, Mapping):
        raise LMUnitError('Give the tests with their names, as in {"tone": "Is it polite?"}.')
    return _each(
        judge,
        lambda asked, answered: [Case(asked, answered, test) for test in tests.values()],
        lambda verdicts: {name: verdict.score for name, verdict in zip(tests, verdicts, strict=True)},
        query,
        response,
    )


def _against_reference(judge: Judge, test: str, *texts: Texts) -> Verdict | list[Verdict]:
    def cases(query: str, response: str, reference: str) -> list[Case]:
        if reference is None or reference == "":
            raise LMUnitError("A reference answer is missing.")
        return [Case(query, response, test, reference=reference)]

    return _each(judge, cases, lambda verdicts: verdicts[0], *texts)


def _each[Result](
    judge: Judge, cases: Callable[..., list[Case]], conclude: Callable[[list[Verdict]], Result], *columns: Texts
) -> Result | list[Result]:
    """All items go to the judge together."""
    is_many = [hasattr(column, "__len__") and not isinstance(column, str) for column in columns]
    lengths = {len(column) for column, many in zip(columns, is_many, strict=True) if many}
    if len(lengths) > 1:
        raise LMUnitError(f"The lists have different lengths: {sorted(lengths)}.")
    count = next(iter(lengths), 1)
    items = zip(
        *(column if many else [column] * count for column, many in zip(columns, is_many, strict=True)), strict=True
    )
    groups = [cases(*item) for item in items]
    if not all(groups):
        raise LMUnitError("Give at least one unit test.")
    results = list(map(conclude, judge.score_groups(groups)))
    return results if lengths else results[0]


def _in_a_thread[**Arguments, Result](
    mode: Callable[Arguments, Result],
) -> Callable[Arguments, Coroutine[Any, Any, Result]]:
    @wraps(mode)
    async def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return await asyncio.to_thread(mode, *arguments, **keywords)

    return run


binary_async = _in_a_thread(binary)
correctness_async = _in_a_thread(correctness)
comparative_async = _in_a_thread(comparative)
rubric_async = _in_a_thread(rubric)
