"""What is particular to Linux and other POSIX systems. The docstrings hold for every system."""

import os
import sys

assert sys.platform != "win32"

import fcntl

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

__all__ = [
    "CAN_HAND_OVER_FILES",
    "TERMINAL",
    "close_inherited",
    "create_folder",
    "host_name",
    "is_broken_pipe",
    "is_terminal",
    "lock",
    "login_name",
    "long_path",
    "lower_priority",
    "open_file",
    "open_folder",
    "prepare_terminal",
    "read_at",
    "read_available",
    "replace",
    "share_heaps",
    "shortest_path",
    "size_and_times",
    "spawn_detached",
    "sync",
    "system_settings_folder",
]

CAN_HAND_OVER_FILES = True
"""Whether a child can take over open files and their locks."""
TERMINAL = "/dev/tty"
_M_ARENA_MAX = -8


def open_file(path: str, flags: int, mode: int = 0o600) -> int:
    """Open a file for bytes, without waiting for a pipe. Others may still rename or remove it."""
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o600)
    if mode != 0o600:
        os.fchmod(descriptor, mode)  # whatever the umask is
    return descriptor


def open_folder(path: str) -> int:
    """Open a folder so that it can be synced."""
    return os.open(path, os.O_RDONLY)


def create_folder(path: str, *, shared: bool) -> None:
    """Create a folder for its owner alone or, if `shared`, for those who share its parent."""
    os.mkdir(path, 0o700)
    if shared:
        os.chmod(path, 0o2770)


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """Read part of a file. Threads may share the descriptor."""
    return os.pread(descriptor, size, offset)


def size_and_times(file: str | int) -> tuple[int, int, int]:
    """Return a file's size, its mtime, and the time of its last change, which nobody can set."""
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def sync(descriptor: int) -> None:
    """Return once a file or a folder would survive a power cut."""
    os.fsync(descriptor)


def replace(source: str, target: str) -> None:
    os.replace(source, target)


def lock(descriptor: int, *, shared: bool, wait: bool) -> bool:
    """Lock a file until the descriptor is closed. It can still be read through another."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    try:
        fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def long_path(path: str) -> str:
    """Spell a path so that the system takes it at any length."""
    return path


def shortest_path(path: str) -> str:
    """Spell a path so that it is the least likely to need quotes in a shell."""
    return path


def spawn_detached(command: Sequence[str], hand_over: Sequence[int] = ()) -> None:
    """Start a process that outlives this one, has no window, and holds none of its streams.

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
        for descriptor in (0, 1, 2, *hand_over):
            os.set_inheritable(descriptor, True)
        os.execv(command[0], list(command))
    finally:
        os._exit(1)


def close_inherited(keep: Sequence[int]) -> None:
    """Let go of the pipes that a parent leaked, so that nobody waits for this process to end."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > 2 and descriptor not in keep:
            os.closerange(descriptor, descriptor + 1)


def lower_priority() -> None:
    os.nice(10)


def share_heaps() -> None:
    """Have threads share their heaps. glibc gives each its own, which stays as large as it got."""
    try:
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    except ImportError, OSError, AttributeError:
        pass  # this is not glibc, or Python was built without ctypes


def read_available(descriptor: int, seconds: float) -> bytes:
    """Return what a stream has to give; nothing at its end, or after `seconds` of silence."""
    import select

    ready, _, _ = select.select([descriptor], [], [], max(seconds, 0))
    return os.read(descriptor, 1 << 20) if ready else b""


def is_terminal(descriptor: int) -> bool:
    return os.isatty(descriptor)


def prepare_terminal() -> None:
    """Have the terminal show colours."""


def is_broken_pipe(error: BaseException) -> bool:
    return isinstance(error, BrokenPipeError)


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
    """Return where a program's settings for all users are. Only an administrator can write it."""
    return f"/etc/{program}"
