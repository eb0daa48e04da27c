"""What must be true of every simulated history. Archives are read here without archiver's help."""

import json

import pyrage
import zstandard

from archiver.capture import spool
from archiver.transfer import queues
from tests.support.world import KEYS


def _plain(path, keys):
    data = path.read_bytes()
    return pyrage.decrypt(data, keys) if path.suffix == ".age" else data


def manifests_at(root):
    """Yield the path and the content of each manifest."""
    for path in sorted(root.glob("v1/*/sessions/*/snapshots/2*")):
        yield path, json.loads(_plain(path, KEYS))


def files_of(path, manifest, keys=KEYS):
    try:
        return [
            b"".join(
                zstandard.decompress(_plain(path.parents[1] / segment["key"], keys))
                for segment in file["segments"]
            )
            for file in manifest["files"]
        ]
    except FileNotFoundError as error:
        raise AssertionError(f"a manifest is hollow: {error}") from None


def whole_snapshots(root):
    """Return each snapshot's manifest and files, by session and id."""
    found = {
        (manifest["session_id"], manifest["id"]): (manifest, files_of(path, manifest))
        for path, manifest in manifests_at(root)
    }
    marks = [m["custom_instructions"] for m, _ in found.values() if m["custom_instructions"]]
    assert len(marks) == len(set(marks)), "a snapshot is doubled"
    return found


def check_is_uploaded(world, session):
    """Hold archiver to its word that the destination has all of a local session."""
    here = whole_snapshots(world.root / world.machine / "archiver" / "store")
    there = whole_snapshots(world.bucket)
    for key, (_, files) in here.items():
        is_held = any(other[1] > key[1] and other[1][-8:] == key[1][-8:] for other in here)
        if key[0] == session and not is_held:
            assert there.get(key, (None, None))[1] == files, f"{key} was wrongly called uploaded"


def check_at_the_end(world):
    """Let both machines catch up, then hold them to every promise."""
    from tests.support.actions import pushes

    places = {name: world.root / name / "archiver" / "store" for name in "ab"}
    places["team"] = world.bucket
    for root in places.values():
        whole_snapshots(root)
    for machine in "ab":
        world.act(machine, pushes)
        assert not spool.waiting(), "a ticket was never sealed"
        assert not queues.owed_sessions(), "something is still owed"
    snapshots = {name: whole_snapshots(root).values() for name, root in places.items()}
    for promise in world.promises:
        for place, is_promised in ((promise.machine, promise.here), ("team", promise.there)):
            assert not is_promised or any(
                manifest["session_id"] == promise.session
                and promise.is_kept_by(files[0])
                and promise.mark in (None, manifest["custom_instructions"])
                for manifest, files in snapshots[place]
            ), f"{promise.session} {promise.mark} is not in {place}"
