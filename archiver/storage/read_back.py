"""A storage that reads back what it writes."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from archiver.errors import AccessDenied, Damaged
from archiver.storage.contract import Storage


class ReadBack(Storage):
    """Wraps a storage, so that a put returns only once the same bytes have been got again."""

    def __init__(self, inner: Storage) -> None:
        self._inner = inner
        self.could_verify = True
        """False once the identity has turned out to be one that may only put."""

    def put(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        self._inner.put(key, data, tags)
        if data and self.could_verify:
            self._verify(key, data)

    def put_if_absent(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        self.could_verify = False  # only an identity that may not list calls this
        self._inner.put_if_absent(key, data, tags)

    def _verify(self, key: str, data: bytes) -> None:
        try:
            stored = self._inner.get(key)
        except AccessDenied:
            self.could_verify = False
            return
        if stored != data:
            with suppress(AccessDenied):  # or the next run would take it for sound
                self._inner.delete(key)
            raise Damaged(f"{key} was read back with other bytes than were written")

    def get(self, key: str) -> bytes:
        return self._inner.get(key)

    def list(self, prefix: str) -> Iterable[str]:
        return self._inner.list(prefix)

    def delete(self, key: str) -> None:
        self._inner.delete(key)
