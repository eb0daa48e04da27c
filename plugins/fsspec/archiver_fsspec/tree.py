"""Listing keys where a server lists only one folder at a time."""

import posixpath
from abc import abstractmethod
from collections.abc import Iterable, Iterator

import archiver


class TreeStorage(archiver.Storage):
    """A storage whose keys are paths in a tree of folders."""

    @abstractmethod
    def _entries(self, prefix: str) -> Iterator[tuple[str, bool]]:
        """Yield each key in one folder that starts with the prefix, and whether it is a folder."""

    def list(self, prefix: str) -> Iterator[str]:
        for key, is_folder in self._entries(prefix):
            if is_folder:
                yield from self.list(key + "/")
            else:
                yield key

    def folders(self, prefix: str) -> Iterable[str]:
        return [posixpath.basename(key) for key, is_folder in self._entries(prefix) if is_folder]
