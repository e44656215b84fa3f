"""Saved responses with their verdicts, and the file that `score` writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lmunit_harness.analysis.summary import Summary, too_many_unscored
from lmunit_harness.errors import LMUnitError
from lmunit_harness.judge.case import Verdict
from lmunit_harness.judge.judge import Judge
from lmunit_harness.storage import journal_path, write_jsonl
from lmunit_harness.suites.responses import Responses

FORMAT = 1
VERDICTS_FILE = "verdicts.jsonl"  # its name inside the folder that `reproduce` writes


@dataclass(frozen=True)
class Scored:
    title: str
    responses: Responses
    verdicts: list[Verdict]
    signature: str
    failure: str | None  # set if too many cases are unscored for the figures to be given

    @cached_property
    def summary(self) -> Summary:
        return self.responses.summary(self.verdicts)


def score_responses(
    judge: Judge, inputs: Sequence[Responses], job: Any, output: Path | None = None, explain: int = 0
) -> list[Scored]:
    """Judges, unloads the judge and saves. `job` is whatever tells a repeat of this command from another."""
    groups = [[case for _, case in each.cases] for each in inputs]
    for each in inputs:
        if not each.cases:
            raise LMUnitError(f"No unit test applies to any row of {each.source}. Look at the tests' `when`.")
    journal = journal_path(job)
    try:
        with judge:
            judged = judge.score_groups(groups, journal=journal, explain=explain)
            signatures = list(map(judge.signature, groups))
        failures = [too_many_unscored(verdicts, judge.settings.max_unscored) for verdicts in judged]
        scored = list(map(Scored, _titles(inputs), inputs, judged, signatures, failures, strict=True))
        if output:
            write_jsonl(output, (line for each in scored for line in _lines(each)))
    except LMUnitError as error:
        raise LMUnitError(f"{error}\nAny verdicts so far are saved; repeat the command to continue.") from None
    if not any(failures):
        journal.unlink(missing_ok=True)
    return scored


def check_unscored(scored: Sequence[Scored]) -> None:
    if problems := [f"{each.title}: {each.failure}" for each in scored if each.failure]:
        raise LMUnitError("\n".join(problems))


def _titles(inputs: Sequence[Responses]) -> list[str]:
    several = len({each.model for each in inputs if each.model}) > 1
    names = [f"{each.task} ({each.model})" if several and each.model else each.task or each.source for each in inputs]
    return [name if names.count(name) == 1 else each.source for name, each in zip(names, inputs, strict=True)]


def _lines(scored: Scored) -> Iterator[dict[str, object]]:
    about = {"format": FORMAT} | {
        name: getattr(scored.responses, name) for name in ("source", "task", "model", "benchmark")
    }
    for (place, _), verdict in zip(scored.responses.cases, scored.verdicts, strict=True):
        yield about | place | verdict.to_dict() | {"signature": scored.signature, "failure": scored.failure}
