"""What the user said in a stretch of a transcript, and which files the model changed."""

from collections.abc import Iterable

from archiver.agents.branches import Branches, mark_of
from archiver.agents.rows import Entry, Kind, Parse, Row


class Prompts:
    """Gathers the user's own words from lines that are read in order."""

    def __init__(self, parse: Parse) -> None:
        self._parse, self._branches = parse, Branches()
        self._said: list[tuple[bytes, Entry]] = []
        self.changed_files: list[str] = []
        self.title: str | None = None
        """The first that a row gave."""

    def read(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            for row in self._parse(line):
                self._add(row, list(row.entries))

    def live(self) -> list[Entry]:
        """Return the prompts that have not been withdrawn."""
        rewound = self._branches.rewound()
        return [entry for mark, entry in self._said if mark not in rewound]

    def withdrawn(self) -> list[Entry]:
        rewound = self._branches.rewound()
        return [entry for mark, entry in self._said if mark in rewound]

    def _add(self, row: Row, entries: list[Entry]) -> None:
        self._branches.add(row, entries)
        self.title = self.title or row.title
        for entry in entries:
            if entry.edits:
                self.changed_files += [edit.path for edit in entry.edits]
            is_users = entry.kind is Kind.PROMPT and not row.subagent
            if is_users and not entry.continued and entry.text.strip():
                self._said.append((mark_of(row.id or ""), entry))
