"""The configuration in force, from the two ConfigMaps or a file. An invalid document changes nothing."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from stat import S_ISREG

import structlog

from shim.config.configmaps import CONFIGS_NAME, DEFAULTS_NAME, Settings, merge
from shim.config.files import read_queue_file
from shim.config.load import InvalidConfiguration, load
from shim.dispatch.events import Events
from shim.kube.objects import ConfigMap
from shim.util.errors import UserError

log = structlog.get_logger()

FILE_POLL_SECONDS = 0.5


class Configuration:
    def __init__(self, queue_file: Path | None, events: Events, apply: Callable[[Settings], None]) -> None:
        self._queue_file, self._events, self._apply = queue_file, events, apply
        self._maps: dict[str, ConfigMap] = {}
        self._file_text, self._file_problem = "", ""
        self._file_version: tuple[int, ...] = ()
        self._started = False
        self._considered: Settings | None = None
        self.current: Settings | None = None
        self.usable = asyncio.Event()  # there has been a valid document
        self.problem = ""  # what is wrong with the latest one
        self.rejections = 0

    def watched(self, key: str, config_map: ConfigMap | None) -> None:
        name = key.rpartition("/")[2]
        self._maps.pop(name, None)
        if config_map:
            self._maps[name] = config_map
        self._reload()

    def start(self) -> None:
        """Both ConfigMaps have been listed."""
        if self._queue_file:
            self._read_file(self._queue_file)
            if not self._queue_file.exists():
                raise UserError(self._file_problem)
        self._started = True
        self._reload()

    async def follow_file(self) -> None:
        """A change counts once the file has stopped changing, so that half a save is never loaded."""
        path = self._queue_file
        seen = None
        while path:
            await asyncio.sleep(FILE_POLL_SECONDS)
            earlier, seen = seen, _fingerprint(path)
            if seen == earlier and seen != self._file_version:
                self._read_file(path)
                self._reload()

    def _read_file(self, path: Path) -> None:
        self._file_version = _fingerprint(path)
        try:
            text = read_queue_file(path)
        except UserError as error:
            self._file_problem = str(error)
            return
        # `generate > FILE` leaves it empty for as long as that takes, and no document means no quotas.
        if self._started and self._file_text.strip() and not text.strip():
            self._file_problem = f"{path} has become empty"
        else:
            self._file_text, self._file_problem = text, ""

    def _reload(self) -> None:
        if not self._started:
            return
        settings = merge(self._maps.get(DEFAULTS_NAME), self._maps.get(CONFIGS_NAME))
        if self._queue_file:
            settings = replace(settings, queue_text=self._file_text, unreadable=self._file_problem or None)
        if settings == self._considered:
            return
        self._considered = settings
        if self.current and not self.current.hot_refresh and not settings.hot_refresh:
            log.info("the configuration changed, but service.enableConfigHotRefresh is off")
            return
        for problem in settings.problems:
            log.warning("a setting is not used", cause=problem)
        self._take(settings)

    def _take(self, settings: Settings) -> None:
        try:
            checksum = "" if settings.unreadable else load(settings.queue_text).checksum
            self.problem = settings.unreadable or ""
        except InvalidConfiguration as error:
            self.problem = str(error)
        if self.problem:
            self._reject()
            return
        self.current = settings
        self._apply(settings)
        self.usable.set()
        log.info("configuration loaded", checksum=checksum)

    def _reject(self) -> None:
        self.rejections += 1
        outcome = "the last good one stays" if self.current else "nothing is scheduled until it is mended"
        message = f"the queue document is invalid, and {outcome}"
        log.error(message, cause=self.problem)
        source = self._maps.get(CONFIGS_NAME) or self._maps.get(DEFAULTS_NAME)
        if source and not self._queue_file:
            self._events.emit(
                source.metadata, "ConfigMap", "InvalidConfiguration", f"{message}: {self.problem}", warning=True
            )


def _fingerprint(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    # A pipe can be read only once. The time of last change also tells of mended permissions.
    return (status.st_ino, status.st_ctime_ns, status.st_size) if S_ISREG(status.st_mode) else ()
