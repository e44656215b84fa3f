"""One `run` with a child vLLM, stopped in every way at every stage, and repeated each time."""

import os
import re
import signal
import sqlite3
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil
import pytest
import yaml

from tests.support.processes import BIN, all_ended, command, descendants, read_output, title, wait_for, write_lines

pytestmark = [pytest.mark.slow, pytest.mark.vllm]
DOCS, TESTS = 10, 400
STATUSES = {signal.SIGINT: 130, signal.SIGTERM: 143, signal.SIGKILL: -9}
MODEL = "pretrained=HuggingFaceTB/SmolLM2-135M-Instruct,dtype=float32"
RUN = ["run", "--model", "hf", "--model_args", MODEL, "--device", "cpu", "--log_samples", "--include_path", "."]
RUN += ["--tasks", "stories", "--output_path"]
TASK = """
task: stories
class: !function lmunit_harness.JudgedTask
dataset_path: json
dataset_kwargs: {data_files: {test: rows.jsonl}}
test_split: test
doc_to_text: text
generation_kwargs: {until: [], max_gen_toks: 12}
lmunit: {suite: suite.yml}
"""


def verdict_count(cache):
    """How many were ever written, so one that is judged again counts twice."""
    if not cache.exists():
        return 0
    with closing(sqlite3.connect(cache, timeout=60)) as db:
        return db.execute("SELECT coalesce(max(rowid), 0) FROM verdicts").fetchone()[0]


def interrupt(when, how):
    """Runs until `when(log, processes)`, does `how(process)`, and gives the status and log. Nothing may stay behind."""
    log = Path("log")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, log.open("w") as file:
        process = psutil.Popen(
            [BIN / "lmunit-harness", *RUN, "out"],
            env=os.environ | {"TMPDIR": scratch},
            stderr=file,
            start_new_session=True,
            preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
        )
        try:
            wait_for(lambda: process.poll() is not None or when(log.read_text(), descendants(process.pid)), 300)
            assert process.poll() is None, log.read_text()
            tree = process.children(recursive=True)
            assert len(descendants(process.pid)) >= 2
            how(process)
            status = process.wait(120)
        finally:
            if process.poll() is None:
                process.kill()
        wait_for(lambda: all_ended(tree), 30)
        assert not list(Path(scratch).glob("lmunit-*"))
    assert "Traceback" not in log.read_text().partition("Its log ends")[0]
    return status, log.read_text()


def has_server(log, processes):
    return "vLLM's log" in log and len(processes) > 1


def has_engine(_, processes):
    return any("EngineCore" in title(process) for process in processes)


def kill_server(process):
    next(each for each in descendants(process.pid)[0].children() if "serve" in title(each)).kill()


@pytest.mark.parametrize(
    ("generating", "starting", "judging", "kills_server"),
    [
        pytest.param([signal.SIGINT], [signal.SIGTERM], [signal.SIGKILL], False, id="a signal for each stage"),
        pytest.param(STATUSES, STATUSES, STATUSES, True, id="every fault", marks=pytest.mark.thorough),
    ],
)
def test_nothing_is_lost_or_left_and_the_scores_are_the_uninterrupted_ones(
    checkpoint, tmp_path, monkeypatch, generating, starting, judging, kills_server
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LMUNIT_MODEL", checkpoint)
    monkeypatch.setenv("LMUNIT_CACHE", str(cache := tmp_path / "verdicts.sqlite"))
    write_lines(tmp_path / "rows.jsonl", [{"text": f"Story {number}. Once there was"} for number in range(DOCS)])
    Path("task.yaml").write_text(TASK)
    Path("suite.yml").write_text(yaml.safe_dump([f"Is it like story {number}?" for number in range(TESTS)]))

    def send(number, when):
        status, log = interrupt(when, lambda process: os.killpg(process.pid, number))
        assert status == STATUSES[number] and not list(Path("out").rglob("results_*"))
        return log

    logs = [send(number, lambda log, _: re.search(r"generate_until requests: +[1-9]", log)) for number in generating]
    for number in starting:  # SIGKILL waits until vLLM has a tree of its own
        logs.append(send(number, has_engine if number == signal.SIGKILL else has_server))
        assert len(list(Path("out").rglob("*.rank0.jsonl"))) == 1
    kept = [int(re.search(r"Cached requests: (\d+)", log)[1]) for log in logs[: len(generating) + 1]]
    assert kept == sorted(set(kept))  # each run added to the answers of the one before

    def has_judged_more():
        before = verdict_count(cache)
        return lambda *_: verdict_count(cache) > before

    for number in judging:
        assert "using the generations saved" in send(number, has_judged_more())
    if kills_server:
        status, log = interrupt(has_judged_more(), kill_server)
        assert status == 2 and "vLLM server does not answer" in log and "repeating the command" in log

    assert verdict_count(cache) < DOCS * TESTS
    command("lmunit-harness", *RUN, "out")
    assert verdict_count(cache) == DOCS * TESTS
    command("lmunit-harness", *RUN, "whole", "--judge-engine", "transformers")
    continued, whole = (read_output(name)[1]["stories"] for name in ("out", "whole"))
    for ours, theirs in zip(continued, whole, strict=True):
        assert ours["resps"] == theirs["resps"]
        scores = [[verdict["score"] for verdict in sample["lmunit_verdicts"]] for sample in (ours, theirs)]
        assert len(scores[0]) == TESTS and scores[0] == pytest.approx(scores[1], abs=1e-3)
