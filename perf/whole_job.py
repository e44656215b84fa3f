"""The whole job: `reproduce` with each engine, beside the six runs of the reference that it replaces.

python -m perf.whole_job DATA JUDGE --reference-python PYTHON --cases 200
"""

import random
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from transformers import AutoConfig

from lmunit_harness.benchmarks import get_benchmark
from lmunit_harness.benchmarks._reproduction import ORDER
from lmunit_harness.cli.table import print_table
from lmunit_harness.reading import read_jsonl
from lmunit_harness.storage import write_jsonl
from perf import workloads
from perf.floor import RateLog
from perf.measuring import COMMAND, Contender, comparison_parser, measure

# The judge calls of a full run, whose proportions the sample keeps.
FULL = {"flask": 2000, "biggen": 3200, "infobench": 927, "rewardbench": 5970, "lfqa": 520, "rewardbench2": 9000}


def write_sample(data, folder, total, seed):
    """Writes each benchmark's sampled rows into `folder`, and returns their cases."""
    sampled = []
    for name in ORDER:
        benchmark = get_benchmark(f"judge_{name}")
        by_prompt = defaultdict(list)
        for row in benchmark.sources[0].load(data):
            by_prompt[row.get("query") or row["prompt"]].append(row)
        rows, cases = [], []
        for family in random.Random(seed).sample(list(by_prompt.values()), len(by_prompt)):
            found = workloads.unrolled([case for doc in benchmark.docs(family) for case in benchmark.cases(doc)])
            if len(cases) < total * FULL[name] / sum(FULL.values()) and max(map(workloads.size, found)) < 16_000:
                rows += family
                cases += found
        write_jsonl(folder / benchmark.sources[0].file_name, rows)
        sampled.append(workloads.unrolled([case for doc in benchmark.docs(rows) for case in benchmark.cases(doc)]))
    return sampled


def main():
    parser = comparison_parser(__doc__)
    parser.add_argument("--cases", type=int, default=200)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sampled = write_sample(options.data, folder, options.cases, options.seed)
        machine, runs = RateLog(AutoConfig.from_pretrained(options.judge), options.dtype), []
        for benchmark, cases in zip(ORDER, sampled, strict=True):
            with closing(
                Contender(options.reference_python, "reference", judge=options.judge, dtype=options.dtype)
            ) as run:
                found = run.score(cases)
            runs.append((found, run.measured))
            machine.note(benchmark)
        total, scoring = sum(measured.seconds for _, measured in runs), sum(found["seconds"] for found, _ in runs)
        peak = max(measured.peak_bytes for _, measured in runs)
        rows = [["Six reference runs", f"{total:.0f}", "1.00", f"{peak / 2**30:.1f}", ""]]
        for engine in ("transformers", "vllm"):
            judge = [
                "--judge-model",
                options.judge,
                "--judge-dtype",
                options.dtype,
                "--judge-engine",
                engine,
                "--judge-cache",
                "off",
            ]
            measured = measure([COMMAND, "reproduce", "--data", folder, "--output", folder / engine, *judge])
            machine.note(engine)
            lines = [line for _, line in read_jsonl(folder / engine / "verdicts.jsonl")]
            by_task = defaultdict(list)
            for line in lines:
                by_task[line["task"]].append(line)
            ours = [
                each["score"]
                for own in by_task.values()
                for each in (*own, *(other for line in own for other in line.get("baselines", [])))
            ]
            theirs = [score for found, _ in runs for score in found["scores"]]
            apart = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
            figures = (
                f"{measured.seconds:.0f}",
                f"{total / measured.seconds:.2f}",
                f"{measured.peak_bytes / 2**30:.1f}",
            )
            rows.append([f"reproduce, {engine}", *figures, f"{apart:.1e}"])
    print_table(["Whole job", "Seconds", "Speed-up", "Peak GiB", "Largest score difference"], rows)
    print(f"{len(theirs)} cases in {options.dtype}. The reference spent {scoring:.0f} s of its {total:.0f} s scoring.")
    print(machine)


if __name__ == "__main__":
    main()
