"""Runs a command, and reads its time and memory from outside."""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

CONTENDERS = Path(__file__).with_name("contenders")
COMMAND = Path(sys.executable).with_name("lmunit-harness")


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int  # resident, summed over the process tree


def comparison_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("judge")
    parser.add_argument("--reference-python", required=True, help="an interpreter with vllm and lmunit==1.0.1")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--seed", type=int, default=1)
    return parser


def measure(command, until=None, **popen):
    """With `until`, the command is timed to the moment that this text appears in its output, and is then ended."""
    with tempfile.NamedTemporaryFile() as log:
        started, peak, looked = time.perf_counter(), 0, 0.0
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT, **popen)
        while process.poll() is None and not (until and until.encode() in Path(log.name).read_bytes()):
            time.sleep(0.02)
            if time.perf_counter() - looked > 0.5:
                looked = time.perf_counter()
                with suppress(psutil.Error):
                    peak = max(
                        peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
                    )
        measured = Measured(time.perf_counter() - started, peak)
        if process.poll():
            sys.exit(f"{command} failed:\n{Path(log.name).read_text()[-4000:]}")
        with suppress(psutil.Error):
            process.terminate()
        process.wait()
        return measured


class Contender:
    """A process that loads a judge, and then scores each sample that it is sent."""

    def __init__(self, python, script, **job):
        self._socket, theirs = socket.socketpair()
        self._replies = self._socket.makefile()
        command = [python, CONTENDERS / f"{script}.py", json.dumps(job)]
        self._process = ThreadPoolExecutor(1).submit(measure, command, stdin=theirs)
        self._process.add_done_callback(lambda _: theirs.close())

    def score(self, cases):
        """The seconds, the tokens computed and the scores."""
        with suppress(ConnectionError):
            self._socket.sendall(f"{json.dumps(list(map(asdict, cases)))}\n".encode())
            if reply := self._replies.readline():
                return json.loads(reply)
        sys.exit(f"A contender ended early: {self._process.result()}")

    def close(self):
        self._socket.shutdown(socket.SHUT_WR)

    @property
    def measured(self):
        """Of the whole process, once it is closed."""
        return self._process.result()
