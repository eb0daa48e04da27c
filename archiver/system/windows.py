"""What is particular to Windows. `posix` says what each function must do."""

import sys

assert sys.platform == "win32"

import errno
import msvcrt
import os
import threading
from collections.abc import Sequence
from queue import Empty, SimpleQueue

from archiver.system import retrying, win32

CAN_HAND_OVER_FILES = False
TERMINAL = "CONIN$"

_LONGEST_PLAIN_PATH = 200  # leaves room for a name under it, within the limit of 260
_ANY_LENGTH = "\\\\?\\"
_LOCKED_BYTE = 1 << 62
_REPLACE_PAUSES = (0.001, 0.004, 0.015, 0.05, 0.1, 0.3, 0.5, 1, 2)
_BELOW_NORMAL_PRIORITY = 0x4000
_ESCAPE_SEQUENCES = 4

_seeking = threading.Lock()


def open_file(path: str, flags: int, mode: int = 0o600) -> int:
    access = win32.READ | win32.WRITE if flags & (os.O_WRONLY | os.O_RDWR) else win32.READ
    disposition = win32.OPEN_EXISTING
    if flags & os.O_CREAT:
        disposition = win32.CREATE_NEW if flags & os.O_EXCL else win32.OPEN_ALWAYS
    is_private = bool(flags & os.O_CREAT) and mode == 0o600
    try:
        handle = win32.create_file(long_path(path), access, disposition, private=is_private)
    except OSError as error:
        error.filename = path
        raise
    # Without O_TEXT the descriptor is binary.
    return msvcrt.open_osfhandle(handle, flags & os.O_APPEND | os.O_NOINHERIT)


def open_folder(path: str) -> int:
    return open_file(path, os.O_RDWR)


def create_folder(path: str, *, shared: bool) -> None:
    win32.create_directory(long_path(path), private=not shared)


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    with _seeking:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)


def size_and_times(file: str | int) -> tuple[int, int, int]:
    """Here `st_ctime` is the time of creation."""
    if isinstance(file, int):
        status = os.fstat(file)
        changed = win32.change_time_ns(msvcrt.get_osfhandle(file))
        return status.st_size, status.st_mtime_ns, changed
    descriptor = open_file(file, os.O_RDONLY)
    try:
        return size_and_times(descriptor)
    finally:
        os.close(descriptor)


def sync(descriptor: int) -> None:
    os.fsync(descriptor)


def replace(source: str, target: str) -> None:
    """A file cannot be replaced while a reader or a virus scanner has it open."""
    source, target = long_path(source), long_path(target)
    for _ in retrying.attempts(_REPLACE_PAUSES):
        try:
            return os.replace(source, target)
        except PermissionError as error:
            failure = error
    raise failure


def lock(descriptor: int, *, shared: bool, wait: bool) -> bool:
    """Lock one byte that no file will ever have.

    This relies on Microsoft's documentation of LockFileEx:
    - A lock denies every other handle access to its region, even in the same process, but to that
      region only. A region past the end of the file may be locked.
    - A lock belongs to its handle, so two threads with a handle each exclude one another.
    - The system unlocks it when the handle is closed or the process ends, though not always at
      once. Whoever does not wait then only leaves some tidying or retrying for the next run.
    - A child that inherits the handle does not get the lock, hence CAN_HAND_OVER_FILES.
    """
    handle = msvcrt.get_osfhandle(descriptor)
    return win32.lock_byte(handle, _LOCKED_BYTE, shared=shared, wait=wait)


def long_path(path: str) -> str:
    if path.startswith(_ANY_LENGTH):
        return path.replace("/", "\\")
    if len(path) <= _LONGEST_PLAIN_PATH:
        return path
    path = os.path.abspath(path)
    return _ANY_LENGTH + ("UNC" + path[1:] if path.startswith("\\\\") else path)


def shortest_path(path: str) -> str:
    """Git Bash, PowerShell and cmd all take forward slashes, and an 8.3 name has no space."""
    folder, name = os.path.split(path)
    if " " in folder:
        folder = win32.short_path(folder)
    return os.path.join(folder, name).replace("\\", "/")


def spawn_detached(command: Sequence[str], hand_over: Sequence[int] = ()) -> None:
    import subprocess

    def start(flags: int) -> None:
        nothing = subprocess.DEVNULL
        subprocess.Popen(
            command, stdin=nothing, stdout=nothing, stderr=nothing, creationflags=flags
        )

    # With DETACHED_PROCESS, the Python that a virtual environment's launcher starts gets a window.
    hidden = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    try:
        start(hidden | subprocess.CREATE_BREAKAWAY_FROM_JOB)
    except PermissionError:  # the client's job lets no process leave it
        start(hidden)


def close_inherited(keep: Sequence[int]) -> None:
    """`spawn_detached` passes none."""


def share_heaps() -> None:
    """They do already."""


def lower_priority() -> None:
    win32.set_priority(_BELOW_NORMAL_PRIORITY)


def read_available(descriptor: int, seconds: float) -> bytes:
    """`select` takes no pipe, so a thread reads."""
    arrived: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=lambda: arrived.put(os.read(descriptor, 1 << 20)), daemon=True).start()
    try:
        return arrived.get(timeout=max(seconds, 0))
    except Empty:
        return b""


def is_terminal(descriptor: int) -> bool:
    """`isatty` is also true of NUL."""
    return os.isatty(descriptor) and _console_mode(descriptor) is not None


def prepare_terminal() -> None:
    if mode := _console_mode(1):
        win32.set_console_mode(msvcrt.get_osfhandle(1), mode | _ESCAPE_SEQUENCES)


def _console_mode(descriptor: int) -> int | None:
    return win32.console_mode(msvcrt.get_osfhandle(descriptor))


def is_broken_pipe(error: BaseException) -> bool:
    """The C runtime reports a pipe whose reader has gone as an invalid argument."""
    if not isinstance(error, OSError) or error.filename or error.winerror:
        return False
    return error.errno in (errno.EPIPE, errno.EINVAL)


def login_name() -> str:
    return os.environ.get("USERNAME") or os.getlogin()


def host_name() -> str:
    return os.environ.get("COMPUTERNAME", "")


def system_settings_folder(program: str) -> str:
    """Any user may create a folder in ProgramData, and so could send the others' sessions away."""
    return os.path.join(os.environ.get("PROGRAMFILES") or r"C:\Program Files", program)
