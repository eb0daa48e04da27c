"""Finding every copy of the values that are known to be secrets."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import re2

from archiver.transfer.masking.findings import Stretch
from archiver.transfer.masking.fingerprints import Fingerprint, hash_of


class Copies:
    """A search for some known values: a fast pass for their anchors, then a check of the hash."""

    def __init__(self, known: Iterable[Fingerprint]) -> None:
        self._shapes: dict[bytes, set[tuple[int, int]]] = {}
        self._by_hash: dict[str, Fingerprint] = {}
        for fingerprint in known:
            anchor, offset, size, its_hash = fingerprint.split(":")
            self._shapes.setdefault(bytes.fromhex(anchor), set()).add((int(offset), int(size)))
            self._by_hash[its_hash] = fingerprint
        self._anchor_sizes = {len(anchor) for anchor in self._shapes}
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        options.max_mem = 128 << 20
        anchors = ("".join(f"\\x{byte:02x}" for byte in anchor) for anchor in sorted(self._shapes))
        self._anchors = re2.compile("|".join(anchors).encode(), options) if self._shapes else None

    def find(self, data: bytes) -> Iterator[tuple[Stretch, Fingerprint]]:
        position = 0
        while self._anchors and (anchor := self._anchors.search(data, position)):
            at = anchor.start()
            position = at + 1
            for anchor_size in self._anchor_sizes:
                for offset, size in self._shapes.get(data[at : at + anchor_size], ()):
                    start = at - offset
                    found = start >= 0 and self._by_hash.get(hash_of(data[start : start + size]))
                    if found:
                        yield (start, start + size), found


@lru_cache(4)
def search_for(known: frozenset[Fingerprint]) -> Copies:
    return Copies(known)
