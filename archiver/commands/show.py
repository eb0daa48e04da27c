"""`archiver show`"""

import click

from archiver.commands import options, output
from archiver.reading import history
from archiver.reading.archives import Reader
from archiver.reading.pages import plain
from archiver.reading.story import Story
from archiver.settings.policy import Policy
from archiver.transfer import destinations


@click.command("show", cls=output.Command)
@options.ref_argument()
@options.compaction
@options.html
@options.no_mask
@options.with_reader()
def command(
    reader: Reader, ref: str, compaction: int | None, html: str | None, no_mask: bool
) -> None:
    """Show a session's conversation. In a pipe it is Markdown."""
    session = reader.session(ref)
    session.on_damage = reader.warn_of
    history.require_compaction(session, compaction)
    if session.divergence:
        reader.warn(session.divergence)
    if html:
        from archiver.reading.pages.html import TOOL_LINES, session_page

        if not no_mask:
            session.mask(destinations.masker_for_sharing(Policy()))
        output.to_page(html, session_page(Story(session, compaction, TOOL_LINES)))
    else:
        style = plain.TERMINAL if output.stdout().isatty() else plain.MARKDOWN
        output.page(plain.render(Story(session, compaction, plain.TOOL_LINES), style))
