"""Keeping what plugins print out of a command's own output, and naming who printed it."""

import io
import os
import sys
import threading
from collections.abc import Callable
from typing import Protocol, TextIO

STAGE = "output"
_running = threading.local()


class Suspect(Protocol):
    """A plugin, as far as this module needs one."""

    def blame(self, stage: str, fault: str) -> str: ...


def blaming[T](plugin: Suspect, call: Callable[[], T]) -> T:
    """Make a call, on a thread of its own, and hold a plugin responsible for what it prints."""
    _running.plugin = plugin
    try:
        return call()
    finally:
        _running.plugin = None


class _Diverted(io.FileIO):
    """Stands in for stdout, and blames the plugin that writes to it."""

    def write(self, data: bytes) -> int:  # type: ignore[override]
        if plugin := vars(_running).pop("plugin", None):
            plugin.blame(STAGE, "prints to stdout, which is archiver's; its text goes to stderr")
        return super().write(data)


def divert() -> TextIO:
    """Send stdout to stderr, for C code and child processes too. Return the real stdout."""
    sys.stdout.flush()
    real = open(os.dup(1), "w", encoding="utf-8", errors="replace", newline="\n")  # noqa: SIM115
    os.dup2(2, 1)
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    sys.stdout = io.TextIOWrapper(
        _Diverted(1, "w", closefd=False), encoding="utf-8", errors="replace", write_through=True
    )
    return real
