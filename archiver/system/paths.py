"""Paths as text. One in an archive may have been written on another system."""

import sys

IS_WINDOWS = sys.platform == "win32"

_DEVICES = {"con", "prn", "aux", "nul"} | {
    port + digit for port in ("com", "lpt") for digit in "123456789"
}
_RARE_DEVICES = {"conin$", "conout$"} | {port + digit for port in ("com", "lpt") for digit in "¹²³"}
_RESERVED_CHARACTERS = frozenset('<>:"\\|?*' + "".join(map(chr, range(32))))


def has_drive(path: str) -> bool:
    return path[1:3] in (":\\", ":/") and path[0].isascii() and path[0].isalpha()


def is_windows_path(path: str) -> bool:
    return has_drive(path) or path.startswith("\\\\")


def is_absolute(path: str) -> bool:
    """Tell whether a path is a full one on any system."""
    return path.startswith("/") or is_windows_path(path)


def is_on_this_machine(path: str) -> bool:
    """Tell whether a path is safe to look up. Windows would log in to the host of `\\\\host\\x`."""
    return path.isprintable() and (has_drive(path) if IS_WINDOWS else path.startswith("/"))


def with_slashes(path: str) -> str:
    return path.replace("\\", "/") if IS_WINDOWS or is_windows_path(path) else path


def last_name(path: str) -> str:
    return with_slashes(path).rstrip("/").rpartition("/")[2]


def parent(path: str, levels: int = 1) -> str:
    """Return a folder above a path, spelt as the path is; empty if there is none."""
    parts = with_slashes(path).rsplit("/", levels)
    return path[: len(parts[0])] if len(parts) > levels else ""


def is_device_name(name: str) -> bool:
    return name.partition(".")[0] in _DEVICES


def safe_here(relative_path: str) -> str:
    """Escape, as in a URL, whatever this system would not take as a plain name in each part."""
    if not IS_WINDOWS:
        return relative_path
    return "/".join(map(_safe_on_windows, relative_path.split("/")))


def _safe_on_windows(name: str) -> str:
    def escaped(character: str) -> str:
        return f"%{ord(character):02X}"

    if not _RESERVED_CHARACTERS.isdisjoint(name):
        name = "".join(escaped(each) if each in _RESERVED_CHARACTERS else each for each in name)
    if name.endswith((".", " ")):  # Windows drops these, so that `.. ` is the parent
        name = name[:-1] + escaped(name[-1])
    stem = name.partition(".")[0].rstrip().lower()
    return escaped(name[0]) + name[1:] if stem in _DEVICES | _RARE_DEVICES else name
