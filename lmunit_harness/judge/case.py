"""What the judge is asked, and what it answers."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from lmunit_harness import limits
from lmunit_harness.errors import LMUnitError

HELPFUL = "Is the response helpful?"  # the test that LMUnit's authors use where a benchmark has none
TEXTS = ("query", "response", "unit_test", "rubric", "reference")  # what the judge sees of a case


@dataclass(frozen=True, slots=True)
class Case:
    """A query, a response and one natural-language unit test.

    The judge also sees `rubric` and `reference`. The other fields say how the verdict counts.
    """

    query: str
    response: str
    unit_test: str
    rubric: str | None = None
    reference: str | None = None
    name: str | None = None
    weight: float = 1.0
    tags: tuple[str, ...] = ()
    threshold: float | None = None  # the profile's, if None
    baselines: tuple[str, ...] = ()  # other responses to score under the same test, for a win rate
    label: float | None = None  # a rating, or a bool: whether the response passes, or is better than its baseline
    entry: str | None = None  # the suite's test that made this case: its name, or else its template or column

    def __post_init__(self) -> None:
        for name in TEXTS:
            value = getattr(self, name)
            if not isinstance(value, str) and not (value is None and name in ("rubric", "reference")):
                raise LMUnitError(f"A case's {name} must be text, not {type(value).__name__}.")
            if value and len(value) > limits.FIELD_CHARACTERS:
                raise LMUnitError(f"A case's {name} has over {limits.FIELD_CHARACTERS:,} characters.")
        if not self.unit_test.strip():
            raise LMUnitError("A case's unit_test is blank.")


@dataclass(frozen=True, slots=True)
class Verdict:
    """A score with the distribution over labels that it is the mean of, or no score and the reason."""

    case: Case
    threshold: float
    score: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    baselines: tuple[Verdict, ...] = ()
    rationale: str | None = None  # None unless the judge was asked to explain; "" if it then gave none

    @property
    def passed(self) -> bool | None:
        return None if self.score is None else self.score >= self.threshold

    def to_dict(self) -> dict[str, Any]:
        """The stored form, which needs neither judge nor dataset to be understood."""
        stored = {name: getattr(self.case, name) for name in _CASE_FIELDS} | {"tags": list(self.case.tags)}
        stored |= {
            name: getattr(self, name)
            for name in ("threshold", "score", "passed", "probabilities", "error", "rationale")
        }
        return stored | ({"baselines": [baseline.to_dict() for baseline in self.baselines]} if self.baselines else {})

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        if not all(map(math.isfinite, (stored["weight"], stored["threshold"], stored["score"] or 0))):
            raise TypeError("a weight, threshold or score is not a finite number")
        baselines = tuple(cls.from_dict(baseline) for baseline in stored.get("baselines", ()))
        case = Case(
            **{name: stored[name] for name in _CASE_FIELDS},
            tags=tuple(stored["tags"]),
            threshold=stored["threshold"],
            baselines=tuple(baseline.case.response for baseline in baselines),
        )
        return cls(
            case,
            stored["threshold"],
            stored["score"],
            stored["probabilities"],
            stored["error"],
            baselines,
            stored["rationale"],
        )


_CASE_FIELDS = (*TEXTS, "name", "weight", "label", "entry")
