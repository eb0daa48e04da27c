"""ARCHIVER_HOME: its folders, its small JSON files and its log."""

import os
import time

from archiver.system import disk, native, quick_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


MAX_LOG_SIZE = 256 << 10


def path(*parts: str) -> str:
    root = os.path.expanduser(os.environ.get("ARCHIVER_HOME") or "~/.archiver")
    return os.path.join(os.path.abspath(root), *parts)


def lock(name: str, *, shared: bool = False, wait: bool = True) -> disk.Lock:
    return disk.Lock(path("locks", name), shared=shared, wait=wait)


def load(*parts: str) -> dict[str, Any]:
    """Return a record. One that is absent or garbled is empty."""
    try:
        record = quick_json.loads(disk.read_file(path(*parts), 64 << 20))
    except FileNotFoundError, NotADirectoryError, ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def field[T](record: dict[str, Any], name: str, default: T) -> T:
    """Return a record's field, or the default where another release gave it another type."""
    value: T = record.get(name, default)
    return value if type(value) is type(default) else default


def is_from_first_release() -> bool:
    """Tell whether the home has folders that only release 0.1.0 writes."""
    return any(os.path.isdir(path("state", name)) for name in ("sessions", "destinations"))


def save(record: dict[str, Any], *parts: str, durable: bool = True) -> None:
    disk.make_folder(path(*parts[:-1]))
    disk.write_file(path(*parts), [quick_json.dumps(record).encode()], durable=durable)


def log(message: str) -> None:
    """Add a line to the log, of which one older file is kept."""
    from archiver.system.text import one_line

    name = path("archiver.log")
    line = f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {one_line(message)}\n"
    try:
        disk.make_folder(path())
        descriptor = native.open_file(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        with open(descriptor, "ab") as file:
            file.write(line.encode())
            if file.tell() > MAX_LOG_SIZE:
                os.replace(name, name + ".1")
    except OSError:
        pass  # a full disk is reported by whatever was being logged
