"""Masking what is read, for a file or a model that is to have no secrets."""

from collections.abc import Callable

from archiver.format.stored_session import StoredSession
from archiver.reading.session import Session
from archiver.settings.policy import Policy
from archiver.transfer import destinations

type Mask = Callable[[str], str]


class Sharing:
    """The built-in rules and every destination's patterns, and what they find in each session."""

    def __init__(self) -> None:
        self.rules = destinations.masker_for_sharing(Policy())
        self._masks: dict[StoredSession, Mask] = {}

    def mask(self, text: str) -> str:
        return self.rules.mask(text.encode()).content.decode("utf-8", "replace")

    def mask_for(self, stored: StoredSession) -> Mask:
        """Return what also masks each value that is a secret anywhere in a session."""
        if stored not in self._masks:
            self._masks[stored] = Session.of([stored], lambda error: None).mask(self.rules)
        return self._masks[stored]
