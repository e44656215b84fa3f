"""BiGGen-Bench (Kim et al., 2024): every instance has a rubric of its own."""

from collections.abc import Sequence
from typing import TypedDict

from lmunit_harness.analysis.estimate import Estimate
from lmunit_harness.analysis.summary import Summary, by_name, by_tag, headline, mean_score, rows
from lmunit_harness.benchmarks import Benchmark, Doc, five_point_rubric
from lmunit_harness.benchmarks._sources import Rows, Source
from lmunit_harness.judge.case import Case, Verdict


class Rubric(TypedDict):
    criteria: str
    score1_description: str
    score2_description: str
    score3_description: str
    score4_description: str
    score5_description: str


INSTANCES = Source(
    "prometheus-eval/BiGGen-Bench",
    {
        "id": str,
        "capability": str,
        "task": str,
        "system_prompt": str | None,
        "input": str,
        "reference_answer": str | None,
        "score_rubric": Rubric,
    },
    revision="2c012ffa1eeac3930c092233f46c3a130fd50d07",
)


def docs(instances: Rows) -> list[Doc]:
    return [
        {
            "id": row["id"],
            "capability": row["capability"],
            "task": row["task"],
            "system": row["system_prompt"] or "",
            "prompt": row["input"],
            "reference": row["reference_answer"] or "",
            "test": row["score_rubric"]["criteria"],
            "rubric": five_point_rubric(row["score_rubric"][f"score{score}_description"] for score in range(1, 6)),
        }
        for row in instances
    ]


def cases(doc: Doc) -> list[Case]:
    """As in the benchmark's own evaluation, the judge does not see the system prompt."""
    tags = (f"task:{doc['task']}",)
    return [
        Case(doc["prompt"], "", doc["test"], doc["rubric"], doc["reference"] or None, name=doc["capability"], tags=tags)
    ]


def mean_of_capabilities(verdicts: Sequence[Verdict]) -> Estimate:
    return mean_score(verdicts, stratum=lambda case: case.name)


def summarize(verdicts: Sequence[Verdict]) -> Summary:
    overall = {"lmunit": mean_of_capabilities(verdicts)}
    return headline(verdicts) | overall | rows("lmunit", by_name(verdicts), mean_score)


def details(verdicts: Sequence[Verdict]) -> Summary:
    main = [verdict for verdict in verdicts if verdict.case.name != "multilingual"]
    return {"without_multilingual": mean_of_capabilities(main)} | rows("task", by_tag(verdicts, "task:"), mean_score)


BENCHMARK = Benchmark((INSTANCES,), docs, cases, summarize, details)
