"""Everything but the model: the client, the cache, start-up, and growth with the size of the job.

python -m perf.overheads DATA JUDGE
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from statistics import median

import httpx
from lm_eval.tasks import TaskManager

from lmunit_harness import Case, Judge
from lmunit_harness.cli.table import print_table
from lmunit_harness.harness import TASKS_FOLDER
from lmunit_harness.storage import write_jsonl
from perf import workloads
from perf.measuring import COMMAND, measure
from tests.support.servers import ChatServer, http_server


@contextmanager
def instant_server(*arguments):
    command = [sys.executable, "-m", "perf.instant_server", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()


def infobench(data, size):
    """InfoBench's cases, repeated under distinct queries until there are enough."""
    cases = [case for case in workloads.cases_of("infobench", data) if workloads.size(case) < 12_000]
    return list(islice((replace(case, query=f"{lap}. {case.query}") for lap in count() for case in cases), size))


def seconds(command, times=3, **options):
    return median(measure(command, **options).seconds for _ in range(times))


def client(data, judge):
    cases = infobench(data, 10_000)
    with instant_server(judge) as url, Judge(url=url) as remote:
        remote.check()
        rates = []
        for _ in range(3):
            started = time.perf_counter()
            remote.score(cases)
            rates.append(len(cases) / (time.perf_counter() - started))
    yield "`Judge.score`, 10,000 InfoBench cases, instant server", f"{median(rates):,.0f} cases/s"
    with instant_server(judge, "0.002") as url, Judge(url=url) as remote:
        remote.score(cases[:4000])
        queue = httpx.get(f"{url}/idle").json()
    yield "Empty queue at a server that scores 500 cases/s", f"{queue['idle']:.2f} s of {queue['busy']:.1f} s"


def hosted():
    cases = [Case(f"Question {number}", "Answer.", "Good?") for number in range(200)]
    with (
        http_server(ChatServer(lambda _: time.sleep(0.1))) as url,
        Judge(engine="openai", model="gpt", url=url) as judge,
    ):
        judge.check()
        started = time.perf_counter()
        judge.score(cases)
        yield (
            "200 cases on a hosted judge with 100 ms of latency (20 s in turn)",
            f"{time.perf_counter() - started:.1f} s",
        )


def commands(data, judge, folder):
    with instant_server(judge) as url:
        remote = ["--judge-url", url, "--judge-revision", "timing"]
        for size in (10_000, 100_000):
            rows = ({"query": c.query, "response": c.response, "unit_test": c.unit_test} for c in infobench(data, size))
            write_jsonl(folder / "cases.jsonl", rows)
            score = [COMMAND, "score", folder / "cases.jsonl", "--output", folder / "out.jsonl", *remote]
            cold = measure([*score, "--judge-cache", folder / f"{size}.sqlite"])
            yield f"`score`, {size:,} cases, instant server", f"{cold.seconds:.1f} s, {cold.peak_bytes / 2**30:.2f} GiB"
            warm = seconds([*score, "--judge-cache", folder / f"{size}.sqlite"], times=3 if size == 10_000 else 1)
            yield f"`score`, {size:,} cases, all cached", f"{warm:.1f} s"
        reproduce = [
            COMMAND,
            "reproduce",
            "--data",
            data,
            "--output",
            folder / "first",
            *remote,
            "--judge-max-unscored",
            "1",
        ]
        measure(reproduce)
        yield "`reproduce` on the data folder, all cached", f"{seconds(reproduce):.1f} s"
        rows = [{"query": c.query, "response": c.response, "label": n % 5} for n, c in enumerate(infobench(data, 2000))]
        write_jsonl(folder / "rated.jsonl", rows)
        measure(
            [
                COMMAND,
                "score",
                folder / "rated.jsonl",
                "--suite",
                "helpfulness",
                "--output",
                folder / "rated.out.jsonl",
                *remote,
            ]
        )
        fit = [COMMAND, "fit", folder / "rated.out.jsonl", "--suite", "helpfulness", "--output", folder / "fitted.yaml"]
        yield "`fit`, 2,000 rated rows, three tests", f"{seconds(fit):.1f} s"


def start_up(data, judge):
    for argument in ("--help", "path"):
        yield f"`lmunit-harness {argument}`", f"{seconds([COMMAND, argument], times=5):.2f} s"
    imports = [sys.executable, "-c", "import lm_eval.evaluator, lm_eval.models.huggingface, os; os._exit(0)"]
    yield "Importing the harness's `hf` model, and nothing else", f"{seconds(imports):.1f} s"
    for whose, everything in {"the harness's tasks and ours": True, "only ours, as `run` does": False}.items():
        started = time.perf_counter()
        TaskManager(include_path=str(TASKS_FOLDER), include_defaults=everything)
        yield f"Indexing {whose}", f"{time.perf_counter() - started:.2f} s"
    settings = {"MODEL": judge, "ENGINE": "transformers", "DATA": str(data), "CACHE": "off"}
    environment = os.environ | {f"LMUNIT_{name}": value for name, value in settings.items()}
    common = ["--model", "hf", "--model_args", f"pretrained={judge}", "--device", "cpu", "--tasks", "lmunit_flask"]
    common += ["--limit", "5", "--gen_kwargs", "max_gen_toks=16"]
    programs = {"lm_eval": [COMMAND.with_name("lm_eval"), "--include_path", TASKS_FOLDER], "run": [COMMAND, "run"]}
    for name, program in programs.items():
        until_loading = seconds([*program, *common], until="Using device", env=environment)
        yield f"`{name}`, until the model starts to load", f"{until_loading:.1f} s"
        yield f"`{name}`, 5 short answers, whole", f"{seconds([*program, *common], times=1, env=environment):.1f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("judge")
    parser.add_argument("--only", choices=["client", "hosted", "commands", "start_up"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        os.environ["XDG_CACHE_HOME"] = name
        given = (options.data, options.judge)
        parts = {
            "client": client(*given),
            "hosted": hosted(),
            "commands": commands(*given, Path(name)),
            "start_up": start_up(*given),
        }
        print_table(
            ["Measure", "Result"], [row for part, rows in parts.items() if options.only in (None, part) for row in rows]
        )


if __name__ == "__main__":
    main()
