"""age encryption, the last thing that happens to a segment or a manifest."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from archiver.errors import ArchiverError, describe
from archiver.format import keys
from archiver.system import disk

_NO_POST_QUANTUM = "archiver cannot use age's post-quantum keys"


class KeyNeeded(ArchiverError):
    """An object is encrypted, and no key at hand opens it."""


def parse_recipient(text: str) -> Any:
    import pyrage

    if text.strip().startswith("age1pq1"):
        raise ArchiverError(f"{_NO_POST_QUANTUM}; make a key with `age-keygen`, without -pq")
    kind = pyrage.ssh if text.startswith("ssh-") else pyrage.x25519
    try:
        return kind.Recipient.from_str(text.strip())
    except pyrage.RecipientError:
        # Not quoted: it may be a private key, pasted by mistake.
        raise ArchiverError("a recipient must be a public key: age1… or ssh-ed25519 …") from None


class Cipher:
    """Encrypts to the recipients, if any, and decrypts with the keys in some identity files."""

    def __init__(self, recipients: Sequence[str] = (), identity_files: Sequence[str] = ()) -> None:
        self.recipients, self._identity_files = list(recipients), identity_files
        self._recipients = [parse_recipient(recipient) for recipient in recipients]
        self.suffix = f".{keys.short_hash(*sorted(recipients))}.age" if recipients else ""

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Cipher, (self.recipients, self._identity_files)

    def encrypt(self, data: bytes) -> bytes:
        if not self._recipients:
            return data
        import pyrage

        return bytes(pyrage.encrypt(data, self._recipients))

    def decrypt(self, key: str, data: bytes) -> bytes:
        """Return an object's plain bytes. Raise ValueError if it is corrupt."""
        if not key.endswith(".age"):
            return data
        if not self._identity_files:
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
                files = " or ".join(self._identity_files)
                raise KeyNeeded(f"{key} is encrypted to a key not in {files}") from None
            raise ValueError(str(error)) from None

    @cached_property
    def _identities(self) -> list[Any]:
        return [identity for path in self._identity_files for identity in _identities_in(path)]


def _identities_in(path: str) -> list[Any]:
    import pyrage

    try:
        text = disk.read_file(os.path.expanduser(path), 1 << 20).decode("utf-8-sig")
        if "PRIVATE KEY-----" in text:
            return [pyrage.ssh.Identity.from_buffer(text.encode())]
    except (OSError, ValueError, pyrage.IdentityError) as error:
        raise KeyNeeded(f"cannot read the key in {path}: {describe(error)}") from None
    found = []
    for word in text.split():
        if word.startswith("AGE-SECRET-KEY-1"):
            with suppress(pyrage.IdentityError):
                found.append(pyrage.x25519.Identity.from_str(word))
    if not found and "AGE-SECRET-KEY-PQ-" in text:
        raise KeyNeeded(f"{path} holds only a post-quantum key, and {_NO_POST_QUANTUM}")
    if not found:
        raise KeyNeeded(f"{path} holds no usable private key; age-keygen makes one")
    return found
