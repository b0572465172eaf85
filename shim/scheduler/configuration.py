"""The configuration in force, from the two ConfigMaps or a file. An invalid one changes nothing."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from stat import S_ISREG

import structlog

from shim.config.configmaps import CONFIGS_NAME, DEFAULTS_NAME, Settings, merge
from shim.config.files import read_queue_file
from shim.config.load import InvalidConfiguration, is_blank, load
from shim.dispatch.events import Events
from shim.kube.objects import ConfigMap
from shim.scheduler.last_good import LastGood
from shim.util.errors import UserError

log = structlog.get_logger()

FILE_POLL_SECONDS = 0.5
QUOTA_CHECK_SECONDS = 30.0


class Configuration:
    def __init__(
        self, queue_file: Path | None, events: Events, last_good: LastGood, apply: Callable[[Settings], None]
    ) -> None:
        self.queue_file, self._events, self._apply = queue_file, events, apply
        self._last_good, self._unsaved = last_good, asyncio.Event()
        self.namespace = last_good.namespace  # of the ConfigMaps
        self._maps: dict[str, ConfigMap] = {}
        self._file_text, self._file_problem = "", ""
        self._file_version: tuple[int, ...] = ()
        self._started = self._loaded = False
        self._considered: Settings | None = None
        self.current: Settings | None = None
        self.usable = asyncio.Event()  # there has been a valid configuration
        self.problem = ""  # what is wrong with the latest one
        self.rejections = 0

    def watched(self, key: str, config_map: ConfigMap | None) -> None:
        name = key.rpartition("/")[2]
        self._maps.pop(name, None)
        if config_map:
            self._maps[name] = config_map
        self._reload()

    async def start(self) -> None:
        """Both ConfigMaps have been listed."""
        if self.queue_file:
            self._read_file(self.queue_file)
            if not self.queue_file.exists():
                raise UserError(self._file_problem)
        if _problem(self._latest()) and (saved := await self._last_good.read()):
            self._use(saved)
        self._started = True
        self._reload()

    async def keep(self, unoffered_quotas: Callable[[], list[str]]) -> None:
        """For the leader: save each good configuration, and warn of its quotas that the cluster makes pointless."""
        reported: list[str] = []
        while self.current:
            if (mistakes := unoffered_quotas()) != reported:
                reported = mistakes
                for mistake in mistakes:
                    log.warning("a quota has no effect", cause=mistake)
                if mistakes:
                    self._warn("UnknownResource", "; ".join(mistakes))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(QUOTA_CHECK_SECONDS):
                    await self._unsaved.wait()
            if self._unsaved.is_set():
                self._unsaved.clear()
                await self._last_good.write(self.current)

    async def follow_file(self) -> None:
        """A change counts once the file has stopped changing, so that half a save is never loaded."""
        path = self.queue_file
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
        # `generate > FILE` leaves it empty for as long as that takes, and the default queues have no quotas.
        self._file_text, self._file_problem = text, f"{path} defines no queues" if is_blank(text) else ""

    def _latest(self) -> Settings:
        settings = merge(self._maps.get(DEFAULTS_NAME), self._maps.get(CONFIGS_NAME))
        if self.queue_file:
            return replace(settings, queue_text=self._file_text, unreadable=self._file_problem or None)
        return settings

    def _reload(self) -> None:
        if not self._started or (settings := self._latest()) == self._considered:
            return
        self._considered = settings
        # A saved configuration only fills in, so the correction that follows it counts even without hot refresh.
        if self._loaded and self.current and not self.current.hot_refresh and not settings.hot_refresh:
            log.info("the configuration changed, but service.enableConfigHotRefresh is off")
            return
        for problem in settings.problems:
            log.warning("a setting is not used", cause=problem)
        self.problem = _problem(settings)
        if self.problem:
            self._reject()
        else:
            self._loaded = True
            self._use(settings)
        self._unsaved.set()  # also after a rejection, in case the saved copy has been deleted

    def _use(self, settings: Settings) -> None:
        self.current = settings
        self._apply(settings)
        self.usable.set()
        log.info("configuration loaded", checksum=load(settings.queue_text).checksum)

    def _reject(self) -> None:
        self.rejections += 1
        outcome = "the last good one stays" if self.current else "nothing is scheduled until it is fixed"
        message = f"the queue configuration is invalid, and {outcome}"
        log.error(message, cause=self.problem)
        self._warn("InvalidConfiguration", f"{message}: {self.problem}")

    def _warn(self, reason: str, message: str) -> None:
        source = self._maps.get(CONFIGS_NAME) or self._maps.get(DEFAULTS_NAME)
        if source and not self.queue_file:
            self._events.emit(source.metadata, "ConfigMap", reason, message, warning=True)


def _problem(settings: Settings) -> str:
    try:
        load(settings.queue_text)
    except InvalidConfiguration as error:
        return settings.unreadable or str(error)
    return settings.unreadable or ""


def _fingerprint(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    # A pipe can be read only once. The time of last change also tells of corrected permissions.
    return (status.st_ino, status.st_ctime_ns, status.st_size) if S_ISREG(status.st_mode) else ()
