"""Runs the real commands."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent


def command(program, *arguments, env=None, cwd=None, status=0):
    done = subprocess.run(
        [BIN / program, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == status, done.stderr[-4000:]
    assert "Traceback" not in done.stderr
    return done


@contextmanager
def serve(*arguments, env=None):
    process = subprocess.Popen(
        [BIN / "lmunit-harness", "serve", "--port", "0", *arguments],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        url = process.stdout.readline().strip()
        assert url, "the server did not start"
        yield url, process
    finally:
        process.terminate()
        process.communicate()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


def title(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def descendants(pid):
    """Leaves out the helper that multiprocessing starts for a progress bar's lock."""
    return [each for each in psutil.Process(pid).children(recursive=True) if "resource_tracker" not in title(each)]


def all_ended(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))


def read_output(folder):
    """The newest results in a harness output folder, and its samples by task."""
    newest = max(Path(folder).rglob("results_*.json"), key=lambda path: path.name)
    results, stamp = json.loads(newest.read_text()), newest.stem.removeprefix("results_")
    files = {task: newest.with_name(f"samples_{task}_{stamp}.jsonl") for task in results["configs"]}
    return results, {task: read_lines(path) for task, path in files.items() if path.exists()}


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().split("\n") if line]


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
