"""`archiver show`"""

import click

from archiver.commands import options, output
from archiver.reading.excerpt import MAX_CONTEXT
from archiver.reading.pages import plain
from archiver.reading.reader import DEFAULT_CONTEXT, Reader
from archiver.reading.story import View


@click.command("show", cls=output.Command)
@options.ref_argument()
@click.option("--around", metavar="MESSAGE", help="Only this message, whole, and its neighbours.")
@click.option(
    "--context",
    metavar="N",
    type=click.IntRange(0, MAX_CONTEXT),
    help=f"How many neighbours on each side. The default is {DEFAULT_CONTEXT}.",
)
@options.compaction
@click.option("--no-tools", is_flag=True, help="Only the conversation.")
@options.output_file("Write masked Markdown to a file.")
@options.force
@options.html
@options.no_mask
@options.with_reader()
def command(
    reader: Reader,
    ref: str,
    around: str | None,
    context: int | None,
    compaction: int | None,
    no_tools: bool,
    path: str | None,
    force: bool,
    html: str | None,
    no_mask: bool,
) -> None:
    """Show a session's conversation. In a pipe it is Markdown, and nothing is cut."""
    if html and path:
        raise click.UsageError("give --html or --output, not both")
    if context is not None and around is None:
        raise click.UsageError("--context needs --around")
    view = View(
        compaction=compaction,
        around=around,
        context=DEFAULT_CONTEXT if context is None else context,
        tools=not no_tools,
        mask=bool(html or path) and not no_mask,
    )
    story = reader.story(ref, view)
    if html:
        from archiver.reading.pages.html import session_page

        output.to_page(html, session_page(story))
    elif path == "-":
        output.stdout().writelines(plain.render(story, plain.MarkdownFile()))
    elif path:
        output.to_text_file(path, plain.render(story, plain.MarkdownFile()), force=force)
    else:
        style = plain.Terminal() if output.is_terminal() else plain.MARKDOWN
        output.page(plain.render(story, style))
