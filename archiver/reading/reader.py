"""The Python API for reading. The commands and the MCP server sit on it too."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from archiver.errors import ArchiverError
from archiver.format.archive import Archive
from archiver.format.snapshot import Snapshot
from archiver.reading import history
from archiver.reading.archives import Archives
from archiver.reading.listing import Filters
from archiver.reading.session import Session
from archiver.reading.sharing import Sharing
from archiver.system.span import in_blocks, reuse_large_buffers
from archiver.system.text import count

if TYPE_CHECKING:
    from archiver.reading.search.finding import Hits
    from archiver.reading.story import Story, View
    from archiver.reading.summaries import SessionSummary

DEFAULT_CONTEXT = 2


class Reader(Archives):
    """The sessions in one or more archives. `archiver.open_archive` makes one.

    It can stay open: each call sees what has been saved since, and tries every archive again.
    """

    def __init__(
        self,
        archives: list[Archive],
        warn: Callable[[str], object],
        catch_up: Callable[[], object] = lambda: None,
    ) -> None:
        """`catch_up` brings into the local store what hooks have just saved."""
        super().__init__(archives, warn)
        self._catch_up = catch_up

    def snapshots(
        self, filters: Filters | None = None, *, session: str | None = None, limit: int = 0
    ) -> list[Snapshot]:
        """Return snapshots, newest first: all that match, or with a limit the first so many."""
        self._begin()
        return [item.entry.snapshot for item in self.listed(filters or Filters(), session, limit)]

    def sessions(
        self, filters: Filters | None = None, *, limit: int = 0, mask: bool = False
    ) -> list[SessionSummary]:
        """Return a summary of each session that matches, the most recently active first."""
        from archiver.reading import summaries

        self._begin()
        sharing = Sharing() if mask else None
        return summaries.of_sessions(self, filters or Filters(), limit, sharing)

    def search(
        self,
        query: str = "",
        filters: Filters | None = None,
        *,
        session: str | None = None,
        kind: str | None = None,
        tool: str | None = None,
        file: str | None = None,
        limit: int = 20,
        mask: bool = False,
    ) -> Hits:
        """Return the best messages that have all the words, as `archiver search` finds them."""
        from archiver.reading.search import finding
        from archiver.reading.search.query import Query

        wanted, filters = Query(query, kind=kind, tool=tool, file=file), filters or Filters()
        self._begin()
        name = self.session(session, filters.of_whole_sessions()).name if session else None
        return finding.search(self, wanted, filters, name, limit, Sharing() if mask else None)

    def show(
        self,
        ref: str,
        filters: Filters | None = None,
        *,
        around: str | None = None,
        context: int = DEFAULT_CONTEXT,
        compaction: int | None = None,
        tools: bool = True,
        mask: bool = False,
    ) -> Iterator[str]:
        """Yield a conversation as Markdown: all of it, or one message with its neighbours.

        A session that does not match the filters' project, user and agent counts as absent.
        """
        from archiver.reading.pages import plain
        from archiver.reading.story import View

        view = View(compaction=compaction, around=around, context=context, tools=tools, mask=mask)
        return plain.render(self.story(ref, view, filters), plain.MARKDOWN)

    def story(self, ref: str, view: View, filters: Filters | None = None) -> Story:
        from archiver.reading.story import Story

        self._begin()
        session = self.session(ref, filters and filters.of_whole_sessions())
        session.on_damage = self.warn_of
        if session.divergence:
            self.warn(session.divergence)
        if view.mask:
            session.mask(Sharing().rules)
        return Story(session, view)

    def read(self, ref: str, *, full: bool = False, compaction: int | None = None) -> bytes:
        """Return a snapshot's transcript, checked against its hashes."""
        return b"".join(self.stream(ref, full=full, compaction=compaction))

    def stream(
        self, ref: str, *, full: bool = False, compaction: int | None = None
    ) -> Iterator[bytes]:
        """Like `read`, in blocks, for a transcript of any size."""
        self._begin()
        session = self.session(ref)
        whole = bool(full or compaction)
        history.require_compaction(session, compaction)
        self.tell_of_copy(session, whole_history=whole)
        if whole:
            return in_blocks(line.data for line in history.full(session, compaction))
        return self._transcript(session)

    def _transcript(self, session: Session) -> Iterator[bytes]:
        reuse_large_buffers()
        yield from session.newest.read(session.newest.manifest.transcript)
        session.on_damage = self.warn_of
        try:
            if dropped := history.dropped_rows(session):
                rows = count(dropped, "row")
                self.warn(f"the client has dropped or changed {rows}; --full gives them back")
        except ArchiverError as error:
            self.warn(f"the snapshot is whole, but an earlier one cannot be read: {error}")

    def _begin(self) -> None:
        self.forget_failures()
        self._catch_up()
