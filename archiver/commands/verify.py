"""`archiver verify`"""

import click

from archiver import api
from archiver.commands import options, output
from archiver.errors import ArchiverError, describe
from archiver.reading.reader import Reader
from archiver.system.text import count


@click.command("verify", cls=output.Command)
@click.option(
    "--repair", is_flag=True, help="Rebuild the log, and replace bad segments from a sound copy."
)
@options.user
@options.with_reader()
def command(reader: Reader, repair: bool, user: str | None) -> None:
    """Read every snapshot back, and check it against its hashes.

    Exits 1 if anything is damaged or could not be checked.
    """
    from archiver.upkeep.verify import Verification

    sound = True
    with api.open_archive(warn=output.warn) as everywhere:
        for archive in reader.archives:
            others = [other for other in everywhere.archives if other.name != archive.name]
            try:
                verdict = Verification(archive, others, repair=repair).run(user)
            except (ArchiverError, OSError) as error:
                output.warn(f"{archive.name} could not be checked: {describe(error)}")
                sound = False
                continue
            output.tell_if_confined(archive)
            for repaired in sorted(verdict.repairs):
                output.say(f"Repaired: {repaired}")
            for fault in sorted(verdict.faults):
                output.warn(fault)
            for key in sorted(verdict.unnamed):
                output.say(f"No manifest names segment {key} in {archive.name}.")
            faults = count(len(verdict.faults), "fault") + ("" if repair else "; try --repair")
            checked = count(verdict.snapshots, "snapshot"), count(verdict.segments, "segment")
            outcome = faults if verdict.faults else "all whole"
            output.say(f"{archive.name}: {', '.join(checked)}: {outcome}.")
            sound = sound and not verdict.faults
    if not sound:
        raise click.exceptions.Exit(1)
