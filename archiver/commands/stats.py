"""`archiver stats`"""

import click
import msgspec

from archiver.commands import options, output
from archiver.reading.listing import Filters
from archiver.reading.reader import Reader
from archiver.reading.sharing import Sharing
from archiver.system.text import byte_size, count

_COLUMNS = [
    "sessions",
    "compactions",
    "auto",
    "manual",
    "median_tokens",
    "median_percent",
    "output_tokens",
]
_OPTIONAL = ["manual", "median percent", "output tokens", "auto"]


@click.command("stats", cls=output.Command)
@options.with_filters
@options.html
@options.no_mask
@options.as_json
@options.with_reader()
def command(
    reader: Reader, filters: Filters, html: str | None, no_mask: bool, as_json: bool
) -> None:
    """Show how often sessions compact, and how full they are then."""
    from archiver.reading import stats

    report = stats.report(reader, filters)
    if html:
        from archiver.reading.pages.html import stats_page

        missing = list(reader.failures)
        covered = [archive.name for archive in reader.archives if archive.name not in missing]
        mask = str if no_mask else Sharing().mask
        output.to_page(html, stats_page(report, filters, covered, missing, mask))
    if as_json:
        output.as_json(msgspec.to_builtins(report))
    elif not html:
        total, headers = report.total, [column.replace("_", " ") for column in _COLUMNS]
        output.say(
            f"{count(total.compactions, 'compaction')} in {count(total.sessions, 'session')}.\n"
            f"Their files are {byte_size(total.bytes_saved)}, and their "
            f"{count(total.snapshots, 'snapshot')} take {byte_size(total.bytes_stored)}."
        )
        for heading, groups in report.sections():
            rows = [
                [name, *(_figure(getattr(group, c)) for c in _COLUMNS)]
                for name, group in groups.items()
            ]
            table = output.table(rows, [heading, *headers], numbers=headers, optional=_OPTIONAL)
            output.say(f"\n{table}")
    options.fail_if_refused(reader)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"
