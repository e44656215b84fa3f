"""A judged task's verdicts, as the per-doc values and aggregations that the harness asks for."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import chain
from typing import Any

from lmunit_harness.analysis.estimate import Estimate
from lmunit_harness.analysis.summary import Summary, count_unscored, too_many_unscored
from lmunit_harness.errors import tell
from lmunit_harness.harness import session
from lmunit_harness.harness.spec import Spec
from lmunit_harness.judge.case import Case, Verdict
from lmunit_harness.judge.settings import Settings
from lmunit_harness.redaction import redact
from lmunit_harness.thinking import count_empty, mention_unfinished


class DocValues(dict[str, Any]):
    """A doc's metrics. The harness logs the dict with the sample, and aggregates what `items` gives.

    Keeping the two apart spares the samples a null for every standard error, and the table a row of verdicts.
    """

    aggregated: dict[str, Any]

    def items(self) -> Any:
        return self.aggregated.items()


class Results:
    def __init__(
        self, task: str, spec: Spec, cases: Sequence[Case], settings: Settings, advice: str, model: str | None
    ) -> None:
        """`cases` are those of all ranks. `advice` tells how to continue after a failure."""
        self.cases = cases
        self.report: dict[str, Any] = {"generated_by": model, "judge": redact(settings.model_dump(mode="json"))}
        self._task, self._spec, self._max_unscored, self._advice = task, spec, settings.max_unscored, advice
        # Every doc reports every key, because the harness loses sparse ones when it gathers ranks.
        self._keys = list(spec.summarize([Verdict(case, 0) for case in cases]))
        self._summary: Summary = {}
        self._empty: dict[int, int] = {}
        self._counts = ["lmunit_unscored"] if spec.published else ["lmunit_unscored", "lmunit_empty"]
        self._constants: dict[str, int] = {}
        if spec.published:
            self._constants["lmunit_partial"] = int(len(cases) < spec.published.rows)
            if self._constants["lmunit_partial"]:
                tell(f"{task} is partial, with {len(cases)} of {spec.published.rows} rows; it averages what it has")

    def count_empty(self, answers: Mapping[int, list[str | None]]) -> None:
        self._empty = {doc_id: count_empty(found) for doc_id, found in answers.items()}
        if not mention_unfinished(self._task, chain(*answers.values())) and (empty := sum(self._empty.values())):
            tell(f"{self._task}: {empty} answers are empty. A chat model needs --apply_chat_template.")

    def receive(self, verdicts: Mapping[int, list[Verdict]], failure: str | None, signature: str | None) -> None:
        self._verdicts, self._failure = verdicts, failure
        self.report["signature"] = signature

    @property
    def verdicts(self) -> list[Verdict]:
        return [verdict for found in self._verdicts.values() for verdict in found]

    def doc_values(self, doc_id: int, own: Mapping[str, Any], absent: Iterable[str]) -> DocValues:
        """Ours, after the task's `own`. The task's figures come from the verdicts, not from the per-doc means.

        `absent` metrics are logged as null, since the harness's W&B table expects them in every sample.
        """
        verdicts = self._verdicts.get(doc_id, [])
        figures = self._spec.summarize(verdicts)
        counts = dict(zip(self._counts, (count_unscored(verdicts), self._empty.get(doc_id, 0)), strict=False))
        values = DocValues({**dict.fromkeys(absent), **own})
        values.update({key: figures[key].value if key in figures else None for key in self._keys}, **counts)
        values["lmunit_verdicts"] = [verdict.to_dict() for verdict in verdicts]
        values.aggregated = {**own, **dict.fromkeys(self.aggregations), **counts, self._keys[0]: verdicts}
        return values

    @cached_property
    def aggregations(self) -> dict[str, Callable[[list[Any]], Any]]:
        """The harness calls these in order, and the first summarizes for all.

        A key that ends in `_stderr` replaces the "N/A" that the harness gives an aggregation it does not know.
        """
        functions: dict[str, Any] = {}
        for key in self._keys:
            functions[key] = lambda _, key=key: shown_value(self._summary.get(key))
            functions[f"{key}_stderr"] = lambda _, key=key: shown_stderr(self._summary.get(key))
        functions |= {name: lambda _, value=value: value for name, value in self._constants.items()}
        return functions | {self._keys[0]: self._summarize} | dict.fromkeys(self._counts, sum)

    def higher_is_better(self) -> dict[str, bool]:
        return {key: key != "tie_rate" for key in self._keys} | dict.fromkeys([*self._counts, *self._constants], False)

    def _summarize(self, per_doc: list[list[Verdict]]) -> float:
        session.current().finish()
        verdicts = [verdict for doc_verdicts in per_doc for verdict in doc_verdicts]
        if problem := self._failure or too_many_unscored(verdicts, self._max_unscored):
            self.report["error"] = problem
            session.current().fail(self._failure or f"{self._task}: {problem}", self._advice)
        else:
            self._summary = self._spec.summarize(verdicts)
            self.report["details"] = {name: asdict(each) for name, each in self._spec.details(verdicts).items()}
            tell(f"{self._task} signature: {self.report['signature']}")
        return shown_value(self._summary.get(self._keys[0]))


def shown_value(estimate: Estimate | None) -> float:
    """NaN stands for a missing figure, because the harness's groups do arithmetic on whatever they are given."""
    return math.nan if estimate is None or estimate.value is None else estimate.value


def shown_stderr(estimate: Estimate | None) -> float | str:
    return "N/A" if estimate is None or estimate.stderr is None else estimate.stderr
