"""The names of things in an archive."""

import time

from blake3 import blake3

from archiver.system.paths import is_device_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

ROOT = "v1/"
NAME = r"[a-z0-9][a-z0-9._-]{0,63}"
AGENT = "[a-z][a-z0-9-]{0,31}"
SNAPSHOT_ID = r"[0-9]{8}T[0-9]{12}Z-[0-9a-f]{8}"
ENCRYPTED = r"(?:\.[0-9a-z]{1,64}\.age)?"
SEGMENT = rf"data/[0-9]{{8}}-[0-9a-f]{{64}}(?:\.jsonl)?\.zst{ENCRYPTED}"

AFTER_ANY_ID = "~"
DAY_NS = 86_400 * 10**9
REUSE_DAYS = 7

_ALPHANUMERIC = "abcdefghijklmnopqrstuvwxyz0123456789"


def digest(blocks: Iterable[bytes]) -> str:
    hasher = blake3()
    for block in blocks:
        hasher.update(block)
    return hasher.hexdigest()


def short_hash(*texts: object, length: int = 8) -> str:
    return digest(["\0".join(map(str, texts)).encode("utf-8", "surrogatepass")])[:length]


def is_name(text: str) -> bool:
    """Match NAME, without the cost of compiling it in the hook."""
    return (
        0 < len(text) <= 64 and text[0] in _ALPHANUMERIC and not text.strip(_ALPHANUMERIC + "._-")
    )


def slug(text: str) -> str:
    import re

    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:48]


def name_of(original: str) -> str:
    """Return what stands for a user or a session in keys."""
    portable = not original.endswith(".") and not is_device_name(original)
    if portable and is_name(original):
        return original
    return f"{slug(original) or 'x'}-{short_hash(original)}"


def sessions_prefix(user: str) -> str:
    return f"{ROOT}{user}/sessions/"


def session_prefix(user: str, session: str) -> str:
    return f"{sessions_prefix(user)}{session}/"


def log_prefix(user: str) -> str:
    return f"{ROOT}{user}/log/"


def deletions_prefix(user: str) -> str:
    return f"{ROOT}{user}/deleted/"


def machines_prefix(user: str) -> str:
    return f"{ROOT}{user}/machines/"


def manifest_key(snapshot_id: str) -> str:
    return f"snapshots/{snapshot_id}.json"


def segment_key(content_digest: str, whole_rows: bool) -> str:
    return f"data/{day(time.time_ns())}-{content_digest}{'.jsonl' if whole_rows else ''}.zst"


def segment_day(key: str) -> str:
    return key[5:13]


def undated(key: str) -> str:
    """Return the part of a segment's key that is the same whenever its content is written."""
    return key[14:]


def segment_digest(key: str) -> str:
    return key[14:78]


def holds_whole_rows(key: str) -> bool:
    return key.startswith(".jsonl", 78)


def day(time_ns: int) -> str:
    return time.strftime("%Y%m%d", time.gmtime(time_ns // 10**9))


def is_recent(a_day: str) -> bool:
    """Tell whether all of a day is under REUSE_DAYS old."""
    return a_day > day(time.time_ns() - REUSE_DAYS * DAY_NS)


def snapshot_id(time_ns: int, capture_id: str) -> str:
    seconds, rest = divmod(time_ns, 10**9)
    moment = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
    return f"{moment}{rest // 1000:06}Z-{capture_id}"


def timestamp_at(time_ns: int) -> str:
    return timestamp(snapshot_id(time_ns, ""))


def timestamp(an_id: str) -> str:
    """Return a snapshot id's time as the manifest's `created` spells it."""
    date, clock = an_id[:8], an_id[9:21]
    return f"{date[:4]}-{date[4:6]}-{date[6:]}T{clock[:2]}:{clock[2:4]}:{clock[4:6]}.{clock[6:]}Z"


def time_of(an_id: str) -> int:
    """Return a snapshot id's time, or raise ValueError if it has an impossible date."""
    from datetime import datetime

    seconds = int(datetime.fromisoformat(an_id[:15] + "Z").timestamp())
    return seconds * 10**9 + int(an_id[15:21]) * 1000


def has_real_date(an_id: str) -> bool:
    try:
        return time_of(an_id) >= 0
    except ValueError:
        return False
