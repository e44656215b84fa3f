"""Lets code that is not async run concurrent requests."""

import atexit
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, ExitStack
from typing import Any

from anyio.from_thread import start_blocking_portal


class Loop:
    """An event loop in a thread of its own, so that requests can be cancelled, and work inside Jupyter."""

    def __init__(self, client: AbstractAsyncContextManager[Any]) -> None:
        """`client` is opened on the loop, and closed with it."""
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal())
        self._stack.enter_context(self._portal.wrap_async_context_manager(client))
        atexit.register(self.close)  # any later, the loop's thread is frozen and closing would wait for ever

    def start[Result](self, work: Callable[..., Awaitable[Result]], *arguments: Any) -> Future[Result]:
        return self._portal.start_task_soon(work, *arguments)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._stack.close()
