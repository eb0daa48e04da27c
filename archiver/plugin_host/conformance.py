"""The storage contract as rules that can be run. Each says, when it fails, what to mend."""

import os
import random
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from archiver.errors import NotFound, describe
from archiver.storage.contract import MAX_OBJECT_SIZE, Storage
from archiver.system.threads import NETWORK_WORKERS, Background, in_order

RULE_SECONDS = 300.0
_PAGE = 1000


class Violation(AssertionError):
    """A storage broke a rule of the contract."""


class Scratch:
    """A corner of a storage that nothing else uses."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.root = f"archiver-check-{os.urandom(8).hex()}/"
        self._written: set[str] = set()

    def put(
        self,
        key: str,
        data: bytes = b"x",
        tags: Mapping[str, str] | None = None,
        *,
        if_absent: bool = False,
    ) -> None:
        self._written.add(self.root + key)
        put = self.storage.put_if_absent if if_absent else self.storage.put
        put(self.root + key, data, tags or {})

    def get(self, key: str) -> bytes:
        return self.storage.get(self.root + key)

    def delete(self, key: str) -> None:
        self.storage.delete(self.root + key)

    def expect_data(self, key: str, data: bytes, advice: str) -> None:
        found = self.get(key)
        _require(isinstance(found, bytes), f"get must return bytes, not {type(found).__name__}")
        _require(
            found == data, f"{advice}: put {len(data)} bytes, and got {len(found)} that differ"
        )

    def expect_keys(self, prefix: str, keys: Iterable[str], advice: str) -> None:
        _compare(self.storage.list(self.root + prefix), [self.root + key for key in keys], advice)

    def expect_absent(self, key: str, advice: str) -> None:
        try:
            outcome = f"it returned {self.get(key)!r:.40}"
        except NotFound:
            return
        except Exception as error:
            outcome = f"it raised {type(error).__name__}"
        raise Violation(f"{advice}, but {outcome}")

    def clean(self) -> None:
        def delete(key: str) -> None:
            with suppress(Exception):  # the rule on deleting reports that
                self.storage.delete(key)

        list(in_order(delete, sorted(self._written), NETWORK_WORKERS))


def _require(condition: bool, advice: str) -> None:
    if not condition:
        raise Violation(advice)


def _compare(found: Iterable[str], expected: list[str], advice: str) -> None:
    found = list(found)
    missing, extra = (
        sorted(set(expected) - set(found)),
        [key for key in found if key not in expected],
    )
    facts = [
        f"{len(keys)} {how}, such as {keys[0]!r}"
        for keys, how in ((missing, "missing"), (extra, "too many"))
        if keys
    ]
    _require(not facts, f"{advice}: {' and '.join(facts)}")
    _require(len(found) == len(expected), "a listing must give each name once")


def binary_data(scratch: Scratch) -> None:
    """Store bytes as they are, without decoding them."""
    data = bytes(range(256)) + b"\r\n\n\x00"
    scratch.put("a", data)
    scratch.expect_data("a", data, "store bytes as they are, not as text")


def empty_data(scratch: Scratch) -> None:
    """Keep an empty object like any other: each log entry is one."""
    scratch.put("a", b"")
    scratch.expect_keys("", ["a"], "an empty object must be listed")
    scratch.expect_data("a", b"", "an empty object must come back empty")


def full_size_object(scratch: Scratch) -> None:
    """Take objects of up to archiver.MAX_OBJECT_SIZE bytes."""
    data = random.Random(0).randbytes(MAX_OBJECT_SIZE)
    scratch.put("a", data)
    scratch.expect_data("a", data, "keep all of a large object")


def repeated_put(scratch: Scratch) -> None:
    """Let a put be repeated: the core retries one whose reply was lost."""
    scratch.put("a", b"same")
    scratch.put("a", b"same")
    scratch.expect_data("a", b"same", "a repeated put must leave the object as it was")
    scratch.expect_keys("", ["a"], "a repeated put must leave one object")


def create_only_put(scratch: Scratch) -> None:
    """Make put_if_absent, if you override it, store a new object and accept an old one."""
    scratch.put("old", b"same")
    for key in ("old", "new"):
        scratch.put(key, b"same", if_absent=True)
        scratch.expect_data(key, b"same", "after put_if_absent the object must be there")


def concurrent_puts(scratch: Scratch) -> None:
    """Allow calls from several threads at once: use a lock, or a connection for each."""
    names = [f"{number % 3}/{number}" for number in range(32)]
    list(in_order(lambda name: scratch.put(name, name.encode() * 999), names + names[-4:] * 4, 8))
    scratch.expect_keys("", names, "puts from several threads must all arrive")
    advice = "calls from several threads must not share a buffer"
    list(in_order(lambda name: scratch.expect_data(name, name.encode() * 999, advice), names, 8))


def atomic_put(scratch: Scratch) -> None:
    """Make a put all or nothing: write elsewhere, then rename or commit."""
    data, done = random.Random(1).randbytes(2 << 20), threading.Event()
    current = ["0"]

    def watch() -> None:
        while not done.is_set():
            with suppress(NotFound):
                scratch.expect_data(
                    current[0], data, "a reader saw a half-written object; make put atomic"
                )

    watcher = Background(watch)
    try:
        for name in "01234":
            current[0] = name
            scratch.put(name, data)
    finally:
        done.set()
    watcher.result()


def tags(scratch: Scratch) -> None:
    """Accept any text in a tag's value: encode it, or ignore tags."""
    scratch.put(
        "a", b"x", {"session_id": 'naïve 会话\r\n"x": 1&y=' + "z" * 3000, "usage_percent": "82.5"}
    )
    scratch.expect_data("a", b"x", "tags must not change an object")
    scratch.expect_keys("", ["a"], "tags must not show up as keys")


def real_keys(scratch: Scratch) -> None:
    """Keep keys exactly: letters in either case, digits and /._~- at any depth."""
    name = "20270104T093012345678Z-9f3a1c2e~a_b.c~PreCompact~auto~~~~~5120~L2hvbWU_-"
    names = [
        f"v1/ada.b_c-d/log/20270104/{name:A<199}",
        f"v1/ada/sessions/{'s' * 64}/data/20270104-{'5b' * 32}.jsonl.zst.0a1b2c3d.age",
        "v1/ada/log/20270104/ends~",
    ]
    for key in names:
        scratch.put(key, key.encode())
    scratch.expect_keys(
        "", names, "list must give whole keys, relative to the URL, as they were put"
    )
    for key in names:
        scratch.expect_data(key, key.encode(), "each key must have its own object")


def prefixes(scratch: Scratch) -> None:
    """Treat a prefix as any string, not as a folder or a pattern."""
    names = ["ab/c/d", "ab/ce", "abc", "a_d", "axd", "b/ab"]
    for key in names:
        scratch.put(key)
    for prefix in ("", "a", "ab", "ab/", "ab/c", "ab/c/", "abc", "a_", "A", "zz", "zz/", "abc/"):
        expected = [key for key in names if key.startswith(prefix)]
        scratch.expect_keys(
            prefix, expected, f"list({prefix!r}) must give just the keys that start with it"
        )


def many_keys(scratch: Scratch) -> None:
    """Follow a listing through all of its pages."""
    names = [f"{number:04}" for number in range(_PAGE + 5)]
    list(in_order(scratch.put, names, NETWORK_WORKERS))
    scratch.expect_keys("", names, "list must go on past the first page")


def absent_key(scratch: Scratch) -> None:
    """Raise archiver.NotFound for an absent key."""
    scratch.put("folder/a")
    for key in ("absent", "absent/a", "folder/absent", "folder"):
        scratch.expect_absent(key, "get of an absent key must raise archiver.NotFound")


def delete(scratch: Scratch) -> None:
    """Delete exactly the key that is given."""
    for key in ("a/b", "a/bc", "a/d"):
        scratch.put(key)
    scratch.expect_keys("", ["a/b", "a/bc", "a/d"], "list must show what was just put")
    scratch.delete("a/b")
    scratch.expect_absent("a/b", "get after delete must raise archiver.NotFound")
    scratch.expect_keys(
        "", ["a/bc", "a/d"], "delete must remove that key and no other, with no cached listing"
    )


def delete_absent_key(scratch: Scratch) -> None:
    """Let delete of an absent key succeed."""
    scratch.put("a")
    scratch.delete("absent")
    scratch.delete("absent/a")
    scratch.expect_keys("", ["a"], "deleting an absent key must change nothing")


def listing_shortcuts(scratch: Scratch) -> None:
    """Make folders and list_after, if you override them, agree with list."""
    storage, root = scratch.storage, scratch.root
    for key in ("ab/c/d", "ab/e", "ac/f", "ad", "b/g"):
        scratch.put(key)
    for prefix, names in (("", ["ab", "ac", "b"]), ("a", ["ab", "ac"]), ("ab/", ["c"]), ("z/", [])):
        _compare(
            storage.folders(root + prefix),
            names,
            f"folders({prefix!r}) must give the next level's bare names",
        )
    later = [root + key for key in ("ac/f", "ad")]
    _compare(
        storage.list_after(root + "a", root + "ab/e"),
        later,
        "list_after must give just the later keys",
    )


type Rule = Callable[[Scratch], None]
RULES: list[Rule] = [
    binary_data,
    empty_data,
    full_size_object,
    repeated_put,
    create_only_put,
    concurrent_puts,
    atomic_put,
    tags,
    real_keys,
    prefixes,
    many_keys,
    absent_key,
    delete,
    delete_absent_key,
    listing_shortcuts,
]


def check(storage: Storage, rule: Rule) -> None:
    """Run one rule under a scratch prefix, and clean up. Raise a Violation if it is broken."""
    scratch = Scratch(storage)
    try:
        run = Background(lambda: rule(scratch))
        _require(
            run.ends_within(RULE_SECONDS),
            f"a call hung for {RULE_SECONDS:.0f} s; give it a timeout",
        )
        run.result()
    except Violation:
        raise
    except Exception as error:
        raise Violation(f"{rule.__doc__} It raised {describe(error)}") from error
    finally:
        Background(scratch.clean).ends_within(RULE_SECONDS)
