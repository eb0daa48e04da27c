"""What the core adds to every plugin's storage: deadlines, retries and errors that explain."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from archiver.errors import AccessDenied, NotFound, StorageError, describe
from archiver.settings.schema import DestinationSettings
from archiver.storage.contract import Storage
from archiver.system import retrying
from archiver.system.text import without_credentials

if TYPE_CHECKING:
    from archiver.plugin_host.isolation import Plugin


RETRY_PAUSES = (0.1, 0.3)
_SLOWEST_BYTES_PER_SECOND = 16_000
_DOWNLOAD_PATIENCE = 4  # a download's size is not known beforehand
_STAGE = "storage"


class NoAnswer(StorageError):
    """A call was abandoned at its deadline."""


class PluginFault(StorageError):
    """A plugin raised an error that is not in the contract."""


def is_outage(error: Exception | None) -> bool:
    """Tell a failure that may pass by itself from one that someone must mend."""
    return type(error) in (StorageError, NoAnswer)


class GuardedStorage(Storage):
    """A destination's storage. No plugin or cloud library is loaded until it is first used."""

    def __init__(self, name: str, destination: DestinationSettings) -> None:
        self._name = name
        self._destination = destination
        self._opening = threading.Lock()
        self._opened: tuple[Plugin, Storage] | None = None
        self._healthy = False

    def __reduce__(self) -> tuple[type, tuple[str, DestinationSettings]]:
        """A helper process opens its own connection."""
        return GuardedStorage, (self._name, self._destination)

    def open(self) -> tuple[Plugin, Storage]:
        with self._opening:
            if not self._opened:
                opened = self._ask_plugins()
                seconds = self._destination.timeout * _DOWNLOAD_PATIENCE
                self._attempt(opened, "connect", lambda storage: storage.connect(), seconds, int)
                self._opened = opened
            return self._opened

    def _ask_plugins(self) -> tuple[Plugin, Storage]:
        from archiver.plugin_host import registry

        try:
            return registry.load().open_storage(self._destination.url, self._destination.options)
        except (AccessDenied, NotFound) as error:
            raise AccessDenied(self._explain(describe(error))) from error
        except StorageError as error:
            raise StorageError(self._explain(describe(error))) from error

    def modules(self) -> list[str]:
        """Return the modules that must stay installed for this storage to work."""
        storage = self.open()[1]
        return [type(storage).__module__.partition(".")[0], *storage.required_modules]

    def redirecting_options(self) -> list[str]:
        """Return the options that the environment has chosen, and that say where data goes."""
        harmless = self.open()[1].harmless_options
        return [
            name for name, value in self.pinned_options().items() if value and name not in harmless
        ]

    def put(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        extra = len(data) / _SLOWEST_BYTES_PER_SECOND
        self._call("put", lambda storage: storage.put(key, data, dict(tags)), extra)

    def put_if_absent(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        extra = len(data) / _SLOWEST_BYTES_PER_SECOND
        self._call("put", lambda storage: storage.put_if_absent(key, data, dict(tags)), extra)

    def prepare(self, *, first_time: bool) -> None:
        self._call("prepare", lambda storage: storage.prepare(first_time=first_time))

    @property
    def allows_processes(self) -> bool:  # type: ignore[override]
        return self.open()[1].allows_processes

    @property
    def is_durable(self) -> bool:
        return self.open()[1].durable

    def get(self, key: str) -> bytes:
        extra = self._destination.timeout * (_DOWNLOAD_PATIENCE - 1)
        return self._call("get", lambda storage: bytes(memoryview(storage.get(key))), extra)

    def list(self, prefix: str) -> Iterable[str]:
        return self._collect(lambda storage: storage.list(prefix))

    def list_after(self, prefix: str, start: str) -> Iterable[str]:
        return self._collect(lambda storage: storage.list_after(prefix, start))

    def folders(self, prefix: str) -> Iterable[str]:
        if type(self.open()[1]).folders is Storage.folders:
            return super().folders(prefix)  # through `list` here, which sees a long one advance
        return self._collect(lambda storage: storage.folders(prefix))

    def delete(self, key: str) -> None:
        self._call("delete", lambda storage: storage.delete(key))

    def old_versions(self, prefix: str) -> Iterable[tuple[str, str]]:
        found: set[tuple[str, str]] = set()
        self._call("list", lambda s: found.update(s.old_versions(prefix)), progress=found.__len__)
        return sorted(found)

    def get_version(self, key: str, version: str) -> bytes:
        extra = self._destination.timeout * (_DOWNLOAD_PATIENCE - 1)
        return self._call("get", lambda storage: storage.get_version(key, version), extra)

    def delete_version(self, key: str, version: str) -> None:
        self._call("delete", lambda storage: storage.delete_version(key, version))

    def pinned_options(self) -> Mapping[str, str]:
        pinned = self._call("pinned_options", lambda storage: dict(storage.pinned_options()))
        return {
            name: value for name, value in pinned.items() if name not in self._destination.options
        }

    def close(self) -> None:
        if self._opened:
            plugin, storage = self._opened
            self._opened = None
            plugin.start(storage.close).ends_within(self._destination.timeout)

    def _collect(self, listing: Callable[[Storage], Iterable[str]]) -> Iterable[str]:
        """A listing may take as long as it needs, so long as keys keep coming."""
        found: set[str] = set()

        def collect(storage: Storage) -> None:
            for key in listing(storage):
                if not isinstance(key, str):
                    raise TypeError(f"a key must be a str, not {type(key).__name__}")
                found.add(key)

        self._call("list", collect, progress=found.__len__)
        return found

    def _call[T](
        self,
        method: str,
        action: Callable[[Storage], T],
        extra_seconds: float = 0,
        progress: Callable[[], int] = int,
    ) -> T:
        seconds = self._destination.timeout + extra_seconds
        for _ in retrying.attempts(RETRY_PAUSES):
            try:
                return self._attempt(self.open(), method, action, seconds, progress)
            except StorageError as error:
                if type(error) not in (StorageError, PluginFault):
                    raise
                failure = error
        raise failure

    def _attempt[T](
        self,
        opened: tuple[Plugin, Storage],
        method: str,
        action: Callable[[Storage], T],
        seconds: float,
        progress: Callable[[], int],
    ) -> T:
        plugin, storage = opened
        done = progress()
        call = plugin.start(lambda: action(storage))
        while not call.ends_within(seconds):
            before, done = done, progress()
            if done == before:
                self._healthy = False
                fault = plugin.blame(
                    _STAGE, f"got no answer to a {method} in {seconds:.0f} s", urgent=False
                )
                raise NoAnswer(self._explain(fault))
        try:
            result: T = call.result()
        except Exception as error:
            kind, cause = _kind_of(error, method), self._without_secrets(describe(error))
            if kind is PluginFault:
                self._healthy = False
                cause = plugin.blame(_STAGE, f"raised in {method}: {cause}")
            raise kind(self._explain(cause)) from error
        if not self._healthy and method != "connect":
            self._healthy = True
            plugin.clear_fault(_STAGE)
        return result

    def _explain(self, cause: str) -> str:
        return self._without_secrets(f"{self._name}: {cause}")

    def _without_secrets(self, text: str) -> str:
        for secret in _secret_values(self._destination.options):
            text = text.replace(secret, "***")
        return without_credentials(text)


def _kind_of(error: Exception, method: str) -> type[StorageError]:
    if isinstance(error, NotFound) or (isinstance(error, FileNotFoundError) and method == "get"):
        return NotFound
    if isinstance(error, AccessDenied | PermissionError):
        return AccessDenied
    return StorageError if isinstance(error, StorageError | OSError) else PluginFault


def _secret_values(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secret_values(value)
        elif (
            isinstance(value, str)
            and len(value) > 5
            and re.search("(?i)secret|pass|token|key$|connection_string", name)
        ):
            yield value
