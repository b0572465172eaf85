"""A long-running command as a process: one event loop, stopped by SIGTERM or Ctrl-C."""

import asyncio
import gc
import signal
from collections.abc import Callable, Coroutine
from typing import TypeVar

import uvloop

from shim.util import logs
from shim.util.errors import UserError

E = TypeVar("E", bound=BaseException)


def run_until_stopped(main: Callable[[], Coroutine[None, None, None]]) -> None:
    """A signal cancels `main`, which may then take its time to finish. A second signal cuts that short."""
    gc.freeze()  # what was imported lasts to the end, so no collection need look at it
    try:
        uvloop.run(_supervise(main))
    except ExceptionGroup as group:
        if user_error := first_of(UserError, group):
            raise user_error from None
        raise


async def _supervise(main: Callable[[], Coroutine[None, None, None]]) -> None:
    task = asyncio.create_task(main())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with logs.batching_transitions(asyncio.get_running_loop().call_soon):
        await asyncio.wait([task])
    if not task.cancelled():
        task.result()


def first_of(kind: type[E], error: BaseException) -> E | None:
    """However deep task groups have wrapped it."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, (first_of(kind, inner) for inner in error.exceptions)), None)
    return error if isinstance(error, kind) else None
