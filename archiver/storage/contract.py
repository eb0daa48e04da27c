"""What the core asks of a storage. The docstrings are the contract."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

MAX_OBJECT_SIZE = 17 << 20
"""No object is larger: 16 MiB of content, and room for zstd's and age's framing."""


class Storage(ABC):
    """A flat set of objects under one URL.

    Keys are relative to the URL, and made of letters, digits and `/._~-`. Methods may be called
    from several threads at once. Raise `AccessDenied` for what only the user can mend, and
    `StorageError` for what may pass. The core adds retries and deadlines.
    """

    durable = True
    """False if objects may vanish by themselves, so that they never count as a safe copy."""

    allows_processes = False
    """True if several processes may put at once, which speeds up a large push, copy or export."""
    required_modules: tuple[str, ...] = ()
    """Modules that it needs and its own package does not bring. `status` notices if one goes."""
    harmless_options: tuple[str, ...] = ()
    """Those of `pinned_options` that cannot send data elsewhere. No upload waits for these."""

    @abstractmethod
    def put(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        """Store an object, all or nothing. Doing it again is harmless. Tags may be ignored."""

    @abstractmethod
    def get(self, key: str) -> bytes:
        """Return an object, or raise `NotFound`. Reading may stop past MAX_OBJECT_SIZE."""

    @abstractmethod
    def list(self, prefix: str) -> Iterable[str]:
        """Yield each key that starts with any string, in any order. A failure is never "empty"."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove an object. An absent one is fine."""

    def put_if_absent(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        """Like `put`, but an object that is already there may be left as it is.

        An identity that may not list makes sure of old objects with this. Override it where the
        service has a create-only put, which spares sending the data.
        """
        self.put(key, data, tags)

    def connect(self) -> None:  # noqa: B027
        """Do the slow part of opening, such as getting credentials. It gets a longer deadline."""

    def prepare(self, *, first_time: bool) -> None:  # noqa: B027
        """Get ready for uploads. Only the first time may a missing root be created.

        Later, raise `StorageError` if it is gone, as when a drive is not mounted.
        """

    def folders(self, prefix: str) -> Iterable[str]:
        """Yield one level of names: of the keys `a/bc/d` and `a/be`, `a/b` gives `bc`."""
        start = prefix.rfind("/") + 1
        parts = (key[start:].partition("/") for key in self.list(prefix))
        return {name for name, slash, _ in parts if slash}

    def list_after(self, prefix: str, start: str) -> Iterable[str]:
        """Yield the keys under `prefix` that sort after `start`."""
        return (key for key in self.list(prefix) if key > start)

    def old_versions(self, prefix: str) -> Iterable[tuple[str, str]]:
        """Yield the key and the id of each version that is kept of a deleted or replaced object.

        Override it, with the next two, if the service can keep any. Raise `AccessDenied` if it may
        keep some, and will not say.
        """
        return ()

    def get_version(self, key: str, version: str) -> bytes:
        """Return an old version, as `get` does the current one."""
        raise NotImplementedError

    def delete_version(self, key: str, version: str) -> None:
        """Remove an old version for good, or raise `AccessDenied`."""
        raise NotImplementedError

    def pinned_options(self) -> Mapping[str, str]:
        """Return the options that would fix what the environment chose, such as an endpoint.

        Return an empty string for a setting that was at its default. archiver then ignores the
        environment for it. Never return a credential.
        """
        return {}

    def close(self) -> None:  # noqa: B027
        """Let go of connections and files."""
