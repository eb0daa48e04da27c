"""How commands speak: results on stdout, all else on stderr, and no one's text unescaped."""

import json
import os
import shlex
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, TextIO

import click

from archiver.commands import tables
from archiver.errors import ArchiverError
from archiver.plugin_host import stray_output
from archiver.system import disk, native, progress
from archiver.system.span import in_blocks
from archiver.system.text import one_line, printable

if TYPE_CHECKING:
    from archiver.format.archive import Archive

_MOST_FAULTS_SHOWN = 20


@cache
def stdout() -> TextIO:
    """Return the real stdout. From the first call on, nothing else can write to it."""
    return stray_output.divert()


class Command(click.Command):
    """A command whose stdout no plugin can write to, and which sees all that hooks have saved."""

    def invoke(self, ctx: click.Context) -> object:
        from archiver import api

        stdout()
        api.seal_waiting(warn)
        return super().invoke(ctx)


class Group(click.Group):
    """A command with subcommands."""

    command_class = Command


def is_terminal() -> bool:
    return native.is_terminal(stdout().fileno())


def flush() -> None:
    stdout().flush()


def flush_quietly() -> None:
    with suppress(OSError):
        flush()


def say(text: str = "") -> None:
    print(printable(text), file=stdout(), flush=True)


def inform(text: str) -> None:
    print(printable(text), file=sys.stderr)


@cache  # so that it is said once
def warn(text: str) -> None:
    inform(f"archiver: {one_line(text, 2000)}")


def tell_if_confined(archive: Archive) -> None:
    if archive.is_confined:
        warn(f"{archive.name} lets this identity see only the sessions of {archive.own_user}")


def as_json(value: object) -> None:
    print(json.dumps(value), file=stdout())


def width() -> int | None:
    """Return the terminal's width; None in a pipe, where nothing needs to fit."""
    if not is_terminal():
        return None
    columns = os.environ.get("COLUMNS", "")
    return int(columns) if columns.isdigit() else os.get_terminal_size(stdout().fileno())[0] or 80


def table(
    rows: Iterable[Sequence[object]],
    headers: Sequence[str],
    *,
    numbers: Collection[str] = (),
    optional: Sequence[str] = (),
) -> str:
    """Lay out a table. On a narrow terminal, the `optional` columns go in the order given."""
    return tables.lay_out(rows, headers, numbers, optional, width())


def to_file(path: str, blocks: Iterable[bytes], *, force: bool) -> None:
    """Write a private file, all at once or not at all."""
    if os.path.lexists(path) and not force:
        raise ArchiverError(f"{path} exists; add --force to replace it")
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise ArchiverError(f"{path} is not a regular file; name one")
    disk.write_file(target, blocks)


def to_page(path: str, texts: Iterable[str]) -> None:
    """Write an HTML page. It replaces an earlier page, and no other kind of file."""
    if os.path.isfile(path) and not b"<!doctype html".startswith(disk.read_file(path, 14).lower()):
        raise ArchiverError(f"{path} exists and is not a page; name another file")
    to_text_file(path, texts, force=True)


def to_text_file(path: str, texts: Iterable[str], *, force: bool) -> None:
    with progress.bar("writing", None) as advance:
        blocks = in_blocks(text.encode("utf-8", "replace") for text in texts)
        to_file(path, progress.counted(blocks, advance), force=force)
    inform(f"Wrote {path}.")


def page(texts: Iterable[str]) -> None:
    """Show text as it comes, through a pager on a terminal."""
    import shutil
    import signal
    import subprocess

    pager = shlex.split(os.environ.get("PAGER", "less"))
    if not (is_terminal() and pager and shutil.which(pager[0])):
        stdout().writelines(texts)
        return
    environment: Mapping[str, str] = {**os.environ, "LESS": os.environ.get("LESS", "FX") + " -R"}
    process = subprocess.Popen(
        pager,
        stdin=subprocess.PIPE,
        stdout=stdout(),
        env=environment,
        encoding="utf-8",
        errors="replace",
    )
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is now the pager's
    assert process.stdin
    try:
        with process.stdin as stream:
            stream.writelines(texts)
    finally:
        process.wait()


def confirm(question: str, *, yes: bool, answers: TextIO | None = None) -> None:
    if yes:
        return
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if (answers or sys.stdin).readline().strip().lower() not in ("y", "yes"):
        raise ArchiverError("nothing was removed; answer y, or add --yes")


def fail_if_any(faults: list[str]) -> None:
    for fault in faults[:_MOST_FAULTS_SHOWN]:
        warn(fault)
    if len(faults) > _MOST_FAULTS_SHOWN:
        warn(f"and {len(faults) - _MOST_FAULTS_SHOWN:,} more")
    if faults:
        raise click.exceptions.Exit(1)
