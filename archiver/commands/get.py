"""`archiver get`"""

import codecs

import click

from archiver.commands import options, output
from archiver.reading.reader import Reader
from archiver.system import progress
from archiver.system.text import printable


@click.command("get", cls=output.Command)
@options.ref_argument()
@options.output_file("Write to a file.")
@options.force
@options.compaction
@click.option("--full", is_flag=True, help="Include the rows that the client has since dropped.")
@options.with_reader()
def command(
    reader: Reader, ref: str, path: str | None, force: bool, compaction: int | None, full: bool
) -> None:
    """Write a snapshot's transcript to stdout, byte for byte."""
    blocks, stdout = reader.stream(ref, full=full, compaction=compaction), output.stdout()
    to_file = path not in (None, "-")
    if output.is_terminal() and not to_file:
        stdout.writelines(map(printable, codecs.iterdecode(blocks, "utf-8", "replace")))
        return
    with progress.bar("getting", None) as advance:
        if path and to_file:
            output.to_file(path, progress.counted(blocks, advance), force=force)
        else:
            stdout.buffer.writelines(progress.counted(blocks, advance))
