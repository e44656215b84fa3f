"""Makes SIGTERM unwind the command as Ctrl-C does, so that no half-written file stays behind."""

import os
import signal
import sys
from functools import cache


@cache
def exit_on_sigterm() -> None:
    """Not in a fork, though, where a handler in Python can miss the signal.

    A pool of forked workers, such as `datasets` makes for a task, sends them SIGTERM and waits for them without limit.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    if sys.platform != "win32":
        os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_drop_handler)


def _hold() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _release() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _drop_handler() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _release()
