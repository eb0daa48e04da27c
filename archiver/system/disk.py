"""Everything that is particular to POSIX: modes, durable writes, locks and detaching."""

from __future__ import annotations

import fcntl
import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

TEMPORARY_PREFIX = ".partial-"


def open_regular(path: str) -> int:
    """Open a file to read. Refuse a pipe or a device, which could block or never end."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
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
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        pass


def names_in(folder: str) -> list[str]:
    """Return a folder's finished entries, in order; none if it does not exist."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        return []


def sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        import errno

        # SMB shares, on macOS and under WSL, cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF, errno.EACCES, errno.EPERM):
            raise
    finally:
        os.close(descriptor)


def make_folder(path: str, *, shared: bool = False) -> None:
    """Create a folder and its parents, durably, and closed to others."""
    if os.path.isdir(path):
        return
    parent = os.path.dirname(path)
    make_folder(parent, shared=shared)
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        if not os.path.isdir(path):
            raise
        return
    if shared:
        os.chmod(path, 0o2770)
    sync_folder(parent)


def is_shared(folder: str) -> bool:
    """Tell whether a folder was set up for a group to write in."""
    return os.path.isdir(folder) and bool(os.stat(folder).st_mode & stat.S_IWGRP)


def write_all(descriptor: int, blocks: Iterable[bytes]) -> None:
    for block in blocks:
        rest = memoryview(block)
        while rest:
            rest = rest[os.write(descriptor, rest) :]


def publish(path: str, blocks: Iterable[bytes], *, mode: int = 0o600, durable: bool = True) -> int:
    """Write a file all at once or not at all. Return its descriptor, which holds a lock on it."""
    folder = os.path.dirname(path)
    temporary = os.path.join(folder, TEMPORARY_PREFIX + os.urandom(8).hex())
    descriptor = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError:
            pass  # a network folder may have no locks, and only ARCHIVER_HOME needs them
        if mode != 0o600:
            os.fchmod(descriptor, mode)
        write_all(descriptor, blocks)
        if durable:
            os.fsync(descriptor)
        os.replace(temporary, path)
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
    for name in os.listdir(folder):
        if name.startswith(TEMPORARY_PREFIX):
            path = os.path.join(folder, name)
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
        self._path = path
        self._create = create
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        self._operation = kind if wait else kind | fcntl.LOCK_NB

    def __enter__(self) -> bool:
        if self._create:
            make_folder(os.path.dirname(self._path))
        self._descriptor = os.open(self._path, os.O_RDWR | (os.O_CREAT * self._create), 0o600)
        try:
            fcntl.flock(self._descriptor, self._operation)
        except BlockingIOError:
            return False
        return True

    def __exit__(self, *exception: object) -> None:
        os.close(self._descriptor)


def python_command(module: str) -> list[str]:
    """Return the command that runs a module as this process runs, ignoring the current folder."""
    return [sys.executable, "-EP" if sys.flags.ignore_environment else "-P", "-m", module]


def spawn_detached(command: Sequence[str], inherit: Iterable[int] = ()) -> None:
    """Start a process that outlives this one and holds none of its standard streams.

    `subprocess` is too slow to import, and `posix_spawn` lacks setsid in some builds of Python.
    """
    started, starting = os.pipe()  # exec closes it
    if os.fork():
        os.close(starting)
        os.read(started, 1)  # until then, a signal to this process's group would reach the child
        os.close(started)
        return
    try:
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nothing, stream)
        for descriptor in (0, 1, 2, *inherit):
            os.set_inheritable(descriptor, True)
        os.execv(command[0], list(command))
    finally:
        os._exit(1)


def lower_priority() -> None:
    os.nice(10)


def close_inherited(keep: Sequence[int]) -> None:
    """Let go of the pipes that a parent leaked, so that nobody waits for this process to end."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > 2 and descriptor not in keep:
            os.closerange(descriptor, descriptor + 1)


def read_available(descriptor: int, seconds: float) -> bytes:
    """Return what a stream has to give; nothing at its end, or after `seconds` of silence."""
    import select

    ready, _, _ = select.select([descriptor], [], [], max(seconds, 0))
    return os.read(descriptor, 1 << 20) if ready else b""


def reuse_large_buffers() -> None:
    """Stop glibc from giving back each freed segment, only to fault its pages in again.

    It keeps twice the size of the largest block that was freed. This one is never touched.
    """
    bytes(16 << 20)


def login_name() -> str:
    if name := os.environ.get("LOGNAME") or os.environ.get("USER"):
        return name
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container may run under an id that has no name
        return f"user-{os.getuid()}"


def host_name() -> str:
    return os.uname().nodename


def system_settings_folder(program: str) -> str:
    if sys.platform == "darwin":
        return f"/Library/Application Support/{program}"
    return f"/etc/{program}"
