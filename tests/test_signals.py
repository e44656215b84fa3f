import subprocess
import sys

PROGRAM = """
import multiprocessing, os, signal, time
from lmunit_harness.cli import main

main(["path"])
statuses = set()
for pause in [0] * 30 + [0.1]:
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[1])
    worker.start()
    time.sleep(pause)
    worker.terminate()
    worker.join()
    statuses.add(worker.exitcode)
print(statuses)
os.kill(os.getpid(), signal.SIGTERM)
"""


def test_sigterm_unwinds_the_command_and_ends_a_forked_worker_however_young():
    """A worker that missed it would make its pool, and so `run`, wait for ever."""
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (done.stdout.splitlines()[-1], done.returncode) == ("{-15}", 143)
