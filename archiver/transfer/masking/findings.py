"""Where secrets are. It says nothing of what they are, so it can be stored."""

import msgspec

from archiver.transfer.masking.fingerprints import Fingerprint

type Stretch = tuple[int, int]
type Secret = list[Stretch]
"""The stretches of bytes that make up one secret. A private key has one for each line."""


class Findings(msgspec.Struct, array_like=True):
    """What the rules found in a text, and the values whose other copies must be masked too."""

    secrets: list[Secret]
    known: list[Fingerprint]
