"""Keeps the journal, if one is asked for, for as long as the scheduler runs."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from shim.journal.recorder import Journal
from shim.journal.writer import Writer
from shim.scheduler.options import RunOptions
from si_proto.extensions_pb2 import Options


@asynccontextmanager
async def journaling(options: RunOptions, core_options: Options) -> AsyncIterator[Journal | None]:
    if options.journal is None:
        yield None
        return
    # The cache needs a clock that never jumps, and people want the time of day.
    offset = time.time() - time.monotonic()
    with closing(Writer(options.journal, options.journal_size)) as writer:
        flushing = asyncio.create_task(writer.run())
        try:
            yield Journal(writer, core_options, lambda: time.monotonic() + offset, remote_core=options.core is not None)
        finally:
            flushing.cancel()
