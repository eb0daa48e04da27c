"""A storage in a folder: the local store, and `file://` destinations."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from archiver.errors import NotFound, StorageError
from archiver.storage.contract import MAX_OBJECT_SIZE, Storage
from archiver.system import disk, native, paths
from archiver.system.batch import Batch

_ROOT_MARK = ".archiver-root"
"""An empty folder that tells an emptied archive from the place where a drive is mounted."""


class FolderStorage(Storage):
    """One file an object, written atomically and synced.

    Files are private to their owner, unless the root folder is one that its group can write in.
    """

    allows_processes = True

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = os.path.abspath(root)
        self._shared = disk.is_shared(self.root)
        self._is_prepared = False

    def prepare(self, *, first_time: bool) -> None:
        if first_time:
            disk.make_folder(self.root)
        else:
            self._require_root()
        with suppress(PermissionError):  # each user may have only a folder of their own
            disk.make_folder(self._path(_ROOT_MARK), shared=self._shared)
            self._is_prepared = True

    def _require_root(self) -> None:
        if not any(os.path.isdir(self._path(name)) for name in (_ROOT_MARK, "v1")):
            raise StorageError(
                f"the archive in {self.root} is not there; mount its drive, or to start a new "
                "archive there, run `archiver destination add` again"
            )

    def put(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        if self._is_prepared:  # a drive can go in the middle of a push
            self._require_root()
        path = self._path(key)
        disk.make_folder(os.path.dirname(path), shared=self._shared)
        disk.write_file(path, [data], mode=0o640 if self._shared else 0o600)

    def get(self, key: str) -> bytes:
        try:
            return disk.read_file(self._path(key), MAX_OBJECT_SIZE + 1)
        except FileNotFoundError, NotADirectoryError:
            raise NotFound(f"{key} is not in {self.root}") from None
        except OSError:
            if os.path.isdir(self._path(key)):
                raise NotFound(f"{key} is only a folder in {self.root}") from None
            raise

    def list(self, prefix: str) -> Iterable[str]:
        return self.list_after(prefix, "")

    def list_after(self, prefix: str, start: str) -> Iterator[str]:
        for key, entry in self._entries(prefix):
            if not entry.is_dir(follow_symlinks=False):
                if key > start:
                    yield key
            elif key + "/" >= start[: len(key) + 1]:
                yield from self.list_after(key + "/", start)

    def folders(self, prefix: str) -> Iterable[str]:
        return [e.name for _, e in self._entries(prefix) if e.is_dir(follow_symlinks=False)]

    def delete(self, key: str) -> None:
        path = self._path(key)
        if os.path.isdir(path):
            return
        disk.remove(path)
        folder = key.rpartition("/")[0]
        while folder and self._remove_if_unused(self._path(folder)):
            folder = folder.rpartition("/")[0]

    @staticmethod
    def _remove_if_unused(folder: str) -> bool:
        try:
            with os.scandir(folder) as entries:
                if any(not entry.name.startswith(disk.TEMPORARY_PREFIX) for entry in entries):
                    return False
            disk.remove_abandoned(folder)
            os.rmdir(folder)
        except OSError:  # in use again, or gone already
            return False
        return True

    def _entries(self, prefix: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        folder, slash, start = prefix.rpartition("/")
        try:
            with os.scandir(self._path(folder) if slash else self.root) as entries:
                found = [entry for entry in entries if entry.name.startswith(start)]
        except FileNotFoundError, NotADirectoryError:
            if not os.path.isdir(self.root):
                raise NotFound(f"there is no folder {self.root}; check the path") from None
            return
        for entry in found:
            if not entry.name.startswith(".") and not entry.is_symlink():
                yield folder + slash + entry.name, entry

    def _path(self, key: str) -> str:
        if "/../" in f"/{key}/" or paths.safe_here(key) != key:
            raise StorageError(f"the key {key!r} reaches outside {self.root}")
        return native.long_path(os.path.join(self.root, key.replace("/", os.sep).lstrip(os.sep)))


class BatchedFolder(FolderStorage):
    """A private folder whose puts take effect when a batch is committed."""

    def __init__(self, root: str, batch: Batch) -> None:
        super().__init__(root)
        self._batch = batch

    def put(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        self._batch.write(self._path(key), data)
