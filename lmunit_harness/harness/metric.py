"""The judge as an entry of a task's `metric_list`."""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lmunit_harness.analysis.estimate import Observation, mean
from lmunit_harness.analysis.summary import count_unscored, too_many_unscored
from lmunit_harness.engines.identity import Identity
from lmunit_harness.errors import LMUnitError, tell
from lmunit_harness.harness import session
from lmunit_harness.harness.results import shown_stderr, shown_value
from lmunit_harness.harness.spec import Spec
from lmunit_harness.judge.case import Case, Verdict
from lmunit_harness.judge.profile import Profile
from lmunit_harness.judge.settings import Settings
from lmunit_harness.judge.signature import signature
from lmunit_harness.storage import digest
from lmunit_harness.suites.query import as_text
from lmunit_harness.thinking import answer_in, count_empty

USE_TASK = "`class: !function lmunit_harness.JudgedTask` sees the doc and --metadata, and checks before generating."
_ADVICE = "If the run had --log_samples, `lmunit-harness score` can judge its answers without generating again."
_SPEC_KEYS = ("suite", "unit_tests", "threshold", "query")
_FIGURES = ("lmunit", "lmunit_stderr", "lmunit_unscored", "lmunit_empty")


@dataclass(eq=False)
class _Answer:
    """One doc's cases, which wait until aggregation so that all docs are judged together."""

    response: str
    settings: dict[str, Any] = field(default_factory=dict, repr=False)
    cases: list[Case] = field(default_factory=list)
    verdicts: list[Verdict] | None = None
    failure: str | None = None
    identity: Identity | None = None
    profile: Profile | None = None


class _Value(dict[str, Any]):
    """What the harness logs for one doc and figure. The verdicts are filled in before the sample is written."""

    answer: _Answer
    figure: str


_waiting: weakref.WeakSet[_Answer] = weakref.WeakSet()  # weak, because the harness discards values on some tasks
_parsed: dict[str, tuple[Spec, dict[str, Any]]] = {}  # by arguments, which are the same for every doc of a task


def lmunit(references: Sequence[Any], predictions: Sequence[Any], **arguments: Any) -> dict[str, Any]:
    """Takes `query`, `unit_tests` or `suite`, `threshold`, and the judge's settings. Pair it with `lmunit_mean`."""
    prediction = predictions[0]
    answer = _Answer(answer_in(as_text(prediction[:1] if isinstance(prediction, list) else prediction)) or "")
    try:
        if (key := digest(arguments)) not in _parsed:
            _parsed[key] = parse_arguments(arguments)
        spec, answer.settings = _parsed[key]
        cases = spec.cases({}, lambda: arguments["query"], lambda: references[0])
        answer.cases = [replace(case, response=answer.response) for case in cases]
        _enqueue([answer])
    except LMUnitError as error:  # generation is over by now, and raising would lose it
        answer.failure = f"The lmunit metric: {error} {USE_TASK}"
    values = {figure: _Value() for figure in _FIGURES}
    for figure, value in values.items():
        value.answer, value.figure = answer, figure
    return values


def lmunit_mean(items: Sequence[Any]) -> float | str:
    """Has the docs that `lmunit` collected judged, and gives their figure."""
    values = [item for item in items if isinstance(item, _Value)]
    answers = [value.answer for value in values]
    _enqueue(answers)  # those of other ranks arrive only now
    session.current().finish()
    if len(values) < len(items):
        several = "The lmunit metric cannot score a task with several targets: the harness puts 1.0 in its place."
        session.current().fail(f"{several} {USE_TASK}", _ADVICE)
        return shown_value(None)
    verdicts = [verdict for answer in answers for verdict in answer.verdicts or []]
    if values[0].figure == "lmunit_unscored":
        return count_unscored(verdicts)
    if values[0].figure == "lmunit_empty":
        return count_empty(answer.response for answer in answers)
    problem = next(filter(None, (answer.failure for answer in answers)), None)
    problem = problem or too_many_unscored(verdicts, Settings.resolve(answers[0].settings).max_unscored)
    # All docs have the same query here, so the doc is the cluster.
    estimate = mean(
        Observation(verdict.score, answer, verdict.case.weight)
        for answer in ([] if problem else answers)
        for verdict in answer.verdicts or []
        if verdict.score is not None
    )
    if values[0].figure == "lmunit_stderr":
        return shown_stderr(estimate)
    identity, profile = answers[0].identity, answers[0].profile
    signed = signature(identity, profile, (verdict.case for verdict in verdicts)) if identity and profile else None
    for value in values:
        value.update(signature=signed, verdicts=[each.to_dict() for each in value.answer.verdicts or []])
    if problem:
        session.current().fail(problem, _ADVICE)
    else:
        tell(f"lmunit metric signature: {signed}")
    return shown_value(estimate)


def entries_in(metric_list: Sequence[Mapping[str, Any]] | None) -> list[Mapping[str, Any]]:
    return [entry for entry in metric_list or [] if entry.get("metric") is lmunit]


def parse_arguments(arguments: Mapping[str, Any]) -> tuple[Spec, dict[str, Any]]:
    """The tests and the judge's settings in a `metric_list` entry."""
    query = arguments.get("query")
    if not isinstance(query, str) or "{{" in query:
        raise LMUnitError("it needs a fixed `query:`, because the harness shows a metric no doc.")
    settings = {name: value for name, value in arguments.items() if name not in _SPEC_KEYS}
    resolved = Settings.resolve(settings)
    if not (resolved.model or resolved.url):
        raise LMUnitError(
            "it needs `model:` or `url:` beside it, or LMUNIT_MODEL or LMUNIT_URL, because the harness shows a metric"
            " no --metadata."
        )
    tests = {name: arguments[name] for name in _SPEC_KEYS if name in arguments and name != "query"}
    return Spec.parse(tests, "its tests"), settings


def _enqueue(answers: Iterable[_Answer]) -> None:
    _waiting.update(answer for answer in answers if answer.verdicts is None and not answer.failure)
    session.current().last_work = _judge_waiting


def _judge_waiting() -> None:
    by_settings = defaultdict(list)
    for answer in _waiting:
        by_settings[digest(answer.settings)].append(answer)
    _waiting.clear()
    _parsed.clear()
    for answers in by_settings.values():
        try:
            judge = session.current().judge(answers[0].settings)
            session.current().make_room_for(judge)
            for answer, verdicts in zip(answers, judge.score_groups([each.cases for each in answers]), strict=True):
                answer.verdicts, answer.identity, answer.profile = verdicts, judge.identity, judge.profile
        except LMUnitError as error:
            for answer in answers:
                answer.failure = f"The lmunit metric: {error}"
                answer.verdicts = [Verdict(case, 0, error=str(error).splitlines()[0]) for case in answer.cases]
