"""REF, the way that people name a snapshot: `[USER/]SESSION[@ID]`, or `latest`."""

from collections.abc import Iterable
from typing import NamedTuple

from archiver.errors import ArchiverError
from archiver.format import keys
from archiver.format.archive import Archive
from archiver.format.stored_session import StoredSession

LATEST = "latest"
_MOST_CANDIDATES = 8


class Ref(NamedTuple):
    """A REF as it was typed, and its three parts. Any part may be only a start."""

    text: str
    user: str
    session: str
    id: str

    @classmethod
    def parse(cls, text: str) -> Ref:
        user, _, rest = text.strip().rpartition("/")
        session, _, snapshot_id = rest.partition("@")
        if not session or len(text) > 5000:
            raise ArchiverError(
                f"{text[:100]!r} names no session; use [USER/]SESSION[@ID] or latest"
            )
        return cls(text.strip(), user, session.removesuffix(".jsonl") or session, snapshot_id)

    @property
    def is_an_id(self) -> bool:
        """Tell what can only be a session's id from what may be its name."""
        return len(self.session) >= 8 and not self.session.lower().strip("0123456789abcdef-")

    def sessions_in(self, archive: Archive) -> list[StoredSession]:
        """Return the sessions in an archive that this could mean."""
        # A name that keys cannot hold as it is starts with its slug, so the slug finds both.
        prefix = self.session.lower()
        if not keys.is_name(prefix) or keys.name_of(self.session) != self.session:
            prefix = keys.slug(self.session).partition("-")[0]
        users = self._users(archive)
        found = archive.map(lambda user: archive.session_names(user, prefix), users)
        candidates = [
            archive.session(user, name)
            for user, names in zip(users, found, strict=True)
            for name in names
            if self.is_exactly(name) or name.startswith(self.session.lower())
        ]
        return [each for each in candidates if self.is_exactly(each.name)] or candidates

    def _users(self, archive: Archive) -> list[str]:
        if not self.user:
            return archive.users()
        exact = keys.name_of(self.user)
        if archive.session_names(exact, keys.name_of(self.session)):
            return [exact]  # which needs no right to list the other users
        everyone = archive.users()
        if exact in everyone:
            return [exact]
        return [user for user in everyone if user.startswith(self.user.lower())]

    def is_exactly(self, name: str) -> bool:
        return name == keys.name_of(self.session)

    def ambiguous(self, candidates: Iterable[str]) -> ArchiverError:
        names = sorted(candidates)
        more = f" and {len(names) - _MOST_CANDIDATES} more" if len(names) > _MOST_CANDIDATES else ""
        return ArchiverError(
            f"{self.text!r} could mean {', '.join(names[:_MOST_CANDIDATES])}{more}; say which"
        )
