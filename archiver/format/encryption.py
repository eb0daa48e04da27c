"""age encryption, the last thing that happens to a segment or a manifest."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from archiver.errors import ArchiverError, describe
from archiver.format import keys
from archiver.system import posix


class KeyNeeded(ArchiverError):
    """An object is encrypted, and no key at hand opens it."""


def parse_recipient(text: str) -> Any:
    import pyrage

    kind = pyrage.ssh if text.startswith("ssh-") else pyrage.x25519
    try:
        return kind.Recipient.from_str(text.strip())
    except pyrage.RecipientError:
        # Not quoted: it may be a private key, pasted by mistake.
        raise ArchiverError("a recipient must be a public key: age1… or ssh-ed25519 …") from None


class Cipher:
    """Encrypts to the recipients, if any, and decrypts with the keys in an identity file."""

    def __init__(self, recipients: Sequence[str] = (), identity: str | None = None) -> None:
        self._recipients = [parse_recipient(recipient) for recipient in recipients]
        self._identity, self._recipient_texts = identity, recipients
        self.suffix = f".{keys.short_hash(*sorted(recipients))}.age" if recipients else ""

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Cipher, (self._recipient_texts, self._identity)

    def encrypt(self, data: bytes) -> bytes:
        if not self._recipients:
            return data
        import pyrage

        return bytes(pyrage.encrypt(data, self._recipients))

    def decrypt(self, key: str, data: bytes) -> bytes:
        """Return an object's plain bytes. Raise ValueError if it is corrupt."""
        if not key.endswith(".age"):
            return data
        if not self._identity:
            raise KeyNeeded(
                f"{key} is encrypted; give the private key's file with --identity, "
                "or as `identity` in the destination's settings"
            )
        import pyrage

        identities = self._identities
        try:
            return bytes(pyrage.decrypt(data, identities))
        except (pyrage.DecryptError, OSError) as error:
            if "No matching keys" in str(error):
                raise KeyNeeded(f"{key} is encrypted to a key not in {self._identity}") from None
            raise ValueError(str(error)) from None

    @cached_property
    def _identities(self) -> list[Any]:
        import pyrage

        try:
            data = posix.read_file(os.path.expanduser(self._identity or ""), 1 << 20)
            text = data.decode("utf-8-sig")
            if "PRIVATE KEY-----" in text:
                return [pyrage.ssh.Identity.from_buffer(text.encode())]
        except (OSError, ValueError, pyrage.IdentityError) as error:
            raise KeyNeeded(f"cannot read the key in {self._identity}: {describe(error)}") from None
        secrets = [word for word in text.split() if word.startswith("AGE-SECRET-KEY-")]
        try:
            if secrets:
                return [pyrage.x25519.Identity.from_str(secret) for secret in secrets]
        except pyrage.IdentityError:
            pass
        raise KeyNeeded(f"{self._identity} holds no usable private key; age-keygen makes one")
