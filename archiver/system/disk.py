"""Private files that are written whole or not at all, and locks. It is the same on every system."""

import os
import stat

from archiver.system import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

TEMPORARY_PREFIX = ".partial-"


def open_regular(path: str) -> int:
    """Open a file to read. Refuse a pipe or a device, which could block or never end."""
    descriptor = native.open_file(path, os.O_RDONLY)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(0, "Not a regular file", path)
    return descriptor


def read_file(path: str, limit: int) -> bytes:
    """Return at most `limit` bytes of a regular file."""
    with open(open_regular(path), "rb") as file:
        return file.read(min(limit, os.fstat(file.fileno()).st_size))


def remove(path: str) -> None:
    try:
        os.unlink(native.long_path(path))
    except FileNotFoundError, NotADirectoryError:
        pass


def names_in(folder: str) -> list[str]:
    """Return a folder's finished entries, in order; none if it does not exist."""
    try:
        return sorted(
            name for name in os.listdir(native.long_path(folder)) if not name.startswith(".")
        )
    except FileNotFoundError, NotADirectoryError:
        return []


def sync(descriptor: int, *, is_last: bool) -> None:
    """Of several files on one drive, only the last need wait for the drive's own cache."""
    if is_last:
        native.sync(descriptor)
    else:
        os.fsync(descriptor)


def sync_folder(path: str, *, is_last: bool = True) -> None:
    try:
        descriptor = native.open_folder(path)
        try:
            sync(descriptor, is_last=is_last)
        finally:
            os.close(descriptor)
    except OSError as error:
        import errno

        # An SMB share cannot sync a folder, and each system has its own way to say so.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF, errno.EACCES, errno.EPERM):
            raise


def make_folder(
    path: str, *, shared: bool = False, on_change: Callable[[str], object] = sync_folder
) -> None:
    """Create a folder and its parents, closed to others unless `shared`.

    `on_change` gets each folder that has a new entry, and must see that it is synced.
    """
    if os.path.isdir(native.long_path(path)):
        return
    parent = os.path.dirname(path)
    if parent != path:  # a drive may be missing
        make_folder(parent, shared=shared, on_change=on_change)
    try:
        native.create_folder(path, shared=shared)
    except FileExistsError:
        if not os.path.isdir(native.long_path(path)):
            raise
        return
    on_change(parent)


def is_shared(folder: str) -> bool:
    """Tell whether a folder was set up for a group to write in.

    On Windows any folder counts, so that what is made in it has the folder's own access list.
    """
    return os.path.isdir(folder) and bool(os.stat(folder).st_mode & stat.S_IWGRP)


def write_all(descriptor: int, blocks: Iterable[bytes]) -> None:
    for block in blocks:
        rest = memoryview(block)
        while rest:
            rest = rest[os.write(descriptor, rest) :]


def temporary_path_in(folder: str) -> str:
    return os.path.join(folder, TEMPORARY_PREFIX + os.urandom(8).hex())


def publish(path: str, blocks: Iterable[bytes], *, mode: int = 0o600, durable: bool = True) -> int:
    """Write a file all at once or not at all. Return its descriptor, which holds a lock on it."""
    folder = os.path.dirname(path)
    temporary = temporary_path_in(folder)
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND
    descriptor = native.open_file(temporary, flags, mode)
    try:
        try:
            native.lock(descriptor, shared=False, wait=True)
        except OSError:
            pass  # a network folder may have no locks, and only ARCHIVER_HOME needs them
        write_all(descriptor, blocks)
        if durable:
            native.sync(descriptor)
        native.replace(temporary, path)
        if durable:
            sync_folder(folder)
    except BaseException as error:
        os.close(descriptor)
        remove(temporary)
        if isinstance(error, OSError) and error.filename in (None, temporary):
            error.filename = path
        raise
    return descriptor


def write_file(
    path: str, blocks: Iterable[bytes], *, mode: int = 0o600, durable: bool = True
) -> None:
    """Write a file all at once or not at all."""
    os.close(publish(path, blocks, mode=mode, durable=durable))


def remove_abandoned(folder: str) -> None:
    """Remove the half-written files that killed processes left in a folder."""
    for name in os.listdir(native.long_path(folder)):
        if name.startswith(TEMPORARY_PREFIX):
            path = native.long_path(os.path.join(folder, name))
            try:
                # A writer locks its file before the first byte, so an empty one may be in use.
                if os.path.getsize(path):
                    with Lock(path, wait=False, create=False) as abandoned:
                        if abandoned:
                            remove(path)
            except FileNotFoundError:
                continue


class Lock:
    """A lock between processes that dies with its holder. Entering tells whether it is held."""

    def __init__(
        self, path: str, *, shared: bool = False, wait: bool = True, create: bool = True
    ) -> None:
        self._path, self._shared, self._wait, self._create = path, shared, wait, create

    def __enter__(self) -> bool:
        flags = os.O_RDWR
        if self._create:
            make_folder(os.path.dirname(self._path))
            flags |= os.O_CREAT
        self._descriptor = native.open_file(self._path, flags)
        return native.lock(self._descriptor, shared=self._shared, wait=self._wait)

    def __exit__(self, *exception: object) -> None:
        os.close(self._descriptor)
