"""Who writes to a destination. Each machine that joins leaves an empty object under its user."""

from contextlib import suppress

import msgspec

from archiver.errors import AccessDenied, NotFound
from archiver.format import keys
from archiver.format.archive import Archive
from archiver.settings.policy import Policy
from archiver.state import decisions

_STOCK_LOGINS = frozenset(
    "admin administrator azureuser codespace coder debian dev developer ec2-user gitpod jovyan "
    "node owner pi root runner ubuntu user vagrant vscode".split()
)


class SharedLogin(AccessDenied):
    """Another machine already writes under this login name, which many people have."""


class Member(msgspec.Struct):
    """A user of an archive."""

    user: str
    machines: int
    """How many have joined. Release 0.1.0 and ARCHIVER_URL write without joining."""
    last_upload: str | None
    """The time of the newest snapshot there."""


def has_stock_login(policy: Policy) -> bool:
    return not policy.chosen_user and policy.user.lower() in _STOCK_LOGINS


def other_machines(archive: Archive, user: str) -> set[str]:
    """Return none if this machine has joined already, or may not ask."""
    with suppress(AccessDenied, NotFound):
        machines = archive.machines(user)
        return set() if decisions.machine_id() in machines else machines
    return set()


def refuse_shared_login(archive: Archive, policy: Policy) -> None:
    if has_stock_login(policy) and other_machines(archive, keys.name_of(policy.user)):
        raise SharedLogin(
            f"{archive.name}: another machine already writes there as {policy.user!r}, your login "
            "name; say who you are with `archiver install --user NAME`, even if that is the name"
        )


def join(archive: Archive, user: str) -> None:
    key = keys.machines_prefix(user) + decisions.machine_id()
    archive.storage.put(key, b"", {"session_id": "none"})  # the tag tries out a snapshot's headers


def members(archive: Archive) -> list[Member]:
    """Return each user, those who have been silent the longest first."""

    def member(user: str) -> Member:
        days = sorted(archive.log_days(user), reverse=True)
        entries = next(filter(None, (archive.log_entries(user, day) for day in days)), [])
        last = max((entry.snapshot.created for entry in entries), default=None)
        return Member(user, len(archive.machines(user)), last)

    found = archive.map(member, archive.users())
    return sorted(found, key=lambda each: each.last_upload or "")
