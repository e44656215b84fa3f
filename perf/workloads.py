"""Seeded samples of real judging work, drawn by prompt so that cases keep the prefixes that they share."""

import random
from collections import defaultdict
from dataclasses import replace

from lmunit_harness import Case
from lmunit_harness.benchmarks import get_benchmark
from lmunit_harness.reading import read_jsonl

# For the generation tasks: the file of stored answers, its key, and its answer column.
ANSWERS = {"infobench": ("kqsong__InFoBench", "id", "output"), "flask": ("kaistAI__FLASK", "idx", "response")}
WORKLOADS = ("infobench", "judge_lfqa", "flask", "judge_rewardbench", "judge_flask", "judge_biggen")
WARM_UP = [Case("Warm up. " * 80, "Ready.", "Is it warm?")]
_LONGEST = 24_000  # characters; the stand-in has 8,192 positions


def size(case):
    fields = (case.query, case.unit_test, case.rubric, case.reference)
    return sum(len(text or "") for text in (*fields, case.response, *case.baselines))


def cases_of(name, data):
    benchmark = get_benchmark(name)
    docs = benchmark.load(data)
    if name not in ANSWERS:
        return [case for doc in docs for case in benchmark.cases(doc)]
    file, key, column = ANSWERS[name]
    answers = {row[key]: row[column] for _, row in read_jsonl(data / "responses" / f"{file}.responses.jsonl")}
    return [
        replace(case, response=answers[doc[key]])
        for doc in docs
        if doc[key] in answers
        for case in benchmark.cases(doc)
    ]


def samples(name, data, seed, sizes):
    """Samples that have no prompt in common, each with about the given number of characters of distinct text."""
    by_prompt = defaultdict(list)
    for case in cases_of(name, data):
        if size(case) < _LONGEST:
            by_prompt[case.query].append(case)
    families = random.Random(seed).sample(list(by_prompt.values()), len(by_prompt))
    drawn = []
    for wanted in sizes:
        cases, texts = [], set()
        while families and sum(map(len, texts)) < wanted:
            cases += (family := families.pop())
            texts |= {
                text or ""
                for c in family
                for text in (c.query, c.response, c.unit_test, c.rubric, c.reference, *c.baselines)
            }
        drawn.append(unrolled(cases))
    return drawn


def unrolled(cases):
    """One case for each response, in the reference's order: every pair's first response, then every second."""
    rivals = [replace(case, response=other, baselines=()) for case in cases for other in case.baselines]
    return [replace(case, baselines=()) for case in cases] + rivals
