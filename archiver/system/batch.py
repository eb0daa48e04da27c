"""Writing many small files with the syncs of a few."""

import os
from collections.abc import Collection

from archiver.system import disk, native


class Batch:
    """Private files that appear, each of them whole and durable, when the batch is committed."""

    def __init__(self) -> None:
        self._targets: dict[str, str] = {}
        """By temporary file, where it goes."""
        self._with_content: list[str] = []
        self._folders: set[str] = set()

    def write(self, path: str, data: bytes) -> None:
        folder = os.path.dirname(path)
        disk.make_folder(folder, on_change=self._folders.add)
        temporary = disk.temporary_path_in(folder)
        descriptor = native.open_file(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        try:
            disk.write_all(descriptor, [data])
        except OSError:
            disk.remove(temporary)
            raise
        finally:
            os.close(descriptor)
        self._targets[temporary] = path
        self._folders.add(folder)
        if data:
            self._with_content.append(temporary)

    def commit(self) -> None:
        _sync_files(self._with_content)
        for temporary, path in self._targets.items():
            native.replace(temporary, path)
        for number, folder in enumerate(self._folders, 1):
            disk.sync_folder(folder, is_last=number == len(self._folders))
        self._targets, self._with_content, self._folders = {}, [], set()

    def discard(self) -> None:
        for temporary in self._targets:
            disk.remove(temporary)


def _sync_files(paths: Collection[str]) -> None:
    for number, path in enumerate(paths, 1):
        descriptor = native.open_file(path, os.O_RDWR)
        try:
            disk.sync(descriptor, is_last=number == len(paths))
        finally:
            os.close(descriptor)
