"""What users, clients, admins and buckets do in the simulation."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from archiver_claude.agent import AGENT

import archiver
from archiver import api
from archiver.capture import save, seal, tidying
from archiver.settings.policy import Policy
from archiver.state import store
from archiver.transfer import confirming, destinations, push, queueing
from archiver.upkeep import removal, restore
from archiver.upkeep.copying import Copy
from tests.support import invariants
from tests.support.inside import run_hook
from tests.support.machine import files_in
from tests.support.world import DAY, HOBBY, KEYS, PRIVATE, WORK, Live, Promise, Turn

EXPIRY_DAYS = 20


def _talk(world, session):
    roll, data = world.random.random(), session.file.data
    if session.has_been_in == {WORK}:  # the client cannot drop the evidence and keep the secret
        if roll < 0.1:
            session.path.write_bytes(data[: world.random.randrange(len(data) + 1)])
        elif roll < 0.2:
            session.path.write_bytes(data[len(data) // 2 :])
    elif roll < 0.2:
        session.path.write_bytes(b"".join(data.splitlines(keepends=True)[-1:]))
    if roll < 0.9:
        torn = session.has_been_in == {WORK} and world.random.random() < 0.2
        session.write("user", "~" + "x" * world.random.randrange(900), torn=torn)
    if roll > 0.7:
        with world.without_faults():
            session.write("user", "~", to=session.file.subagent("a1"))
            session.file.tool_result("out.txt", world.random.randbytes(9))


def _hook(session, event, **fields):
    with patch.dict(os.environ, CLAUDE_PROJECT_DIR=session.folder):
        return run_hook(session.file.payload(event, cwd=session.cwd, **fields)) == 0


def compacts(world, session=None):
    _talk(world, session := session or world.pick())
    mark, own = f"mark {len(world.story)}", (world.machine, session.id)
    if _hook(session, "PreCompact", custom_instructions=mark) and session.may_be_saved:
        there = session.may_be_sent and session.id not in world.maybe_removed_there
        there &= time.time_ns() > world.edited_at[world.machine]
        world.promises.append(Promise(*own, session.file.data, mark, there=there))
        world.deleted_here.discard(own)


def ends(world):
    before = (session := world.pick()).file.data
    _talk(world, session)
    own, data = (world.machine, session.id), session.file.data
    is_news = len(data) > len(before) and data.endswith(b"\n") and own not in world.deleted_here
    if _hook(session, "SessionEnd") and is_news and session.may_be_saved:
        # If it repeats an earlier snapshot, that one's fate at the destination is also its own.
        world.promises.append(Turn(*own, data, None, there=False))


def finishes_turns(world):
    """Each turn's worker runs to its end, unless a fault stops it."""
    session = world.pick()
    for _ in range(world.random.choice([1, 2, 9])):
        if world.random.random() < 0.3:
            _talk(world, session)
        session.write("user", "~")
        own = (world.machine, session.id)
        is_sealed = _hook(session, "Stop") and not seal.seal_waiting() and not world.struck
        if is_sealed and session.may_be_saved and own not in world.deleted_here:
            world.promises.append(Turn(*own, session.file.data, None, there=False))
        if world.random.random() < 0.3:
            pushes(world, only_due=True)


def _interrupted_by_turns(world, session):
    """Have checkpoints replace each other just before this process's next read of the store."""
    real, skipped = archiver.FolderStorage.get, world.random.randrange(4)

    def get(storage, key):
        nonlocal skipped
        skipped -= 1
        if skipped == -1:
            with world.without_faults():
                for _ in range(9):
                    session.write("user", "~")
                    _hook(session, "Stop")
                    seal.seal_waiting()
        return real(storage, key)

    return patch.object(archiver.FolderStorage, "get", get)


def reads_during_turns(world):
    session = world.pick()
    with suppress(archiver.NotFound):
        before = _reader("local").read(session.id)
        reader = _reader("local")
        with _interrupted_by_turns(world, session), patch.object(api, "seal_waiting"):
            assert reader.read(session.id).startswith(before), "a reader got other bytes"


def pushes_during_turns(world):
    if not seal.seal_waiting():
        with _interrupted_by_turns(world, world.pick()):
            pushes(world)


def hooks_during_tidying(world):
    """A compaction's ticket builds on a checkpoint that is about to be removed."""
    session = world.pick()
    with patch.object(tidying, "tidy", lambda session: None):
        for _ in range(9):
            session.write("user", "~")
            _hook(session, "Stop")
            seal.seal_waiting()
    compacts(world, session)
    tidying.tidy(session.id)


def _leaves_work(world, session):
    """What is still in the spool or the queue may now be held back with the rest."""
    world.waive(session.id, "there", world.machine)
    with world.without_faults():
        seal.seal_waiting()


def resumes_elsewhere(world):
    """No hook runs: the client is killed, or the hook is installed only for one project."""
    _leaves_work(world, session := world.pick())
    session.folder = session.cwd = world.random.choice([WORK, WORK, HOBBY, PRIVATE])
    session.write("user", "~")


def changes_folder(world):
    session, folder = world.pick(), world.random.choice(["/tmp", "/tmp", PRIVATE])
    if folder == PRIVATE:
        _leaves_work(world, session)
    is_subagent = world.random.random() < 0.3
    with world.without_faults():
        target = session.file.subagent("a1") if is_subagent else None
    for cwd in (folder, session.folder):
        session.cwd = cwd
        with world.without_faults():
            session.write("user", [{"type": "tool_result", "content": "~"}], to=target)


def forks(world):
    """Copy a session as the client does, with the fork's own folder stamped on every row."""
    parent = world.pick()
    with world.without_faults():
        fork = Live(world, world.sessions[world.machine][0].path.with_stem(world.new_id()), WORK)
    data = b""
    for line in parent.file.data.splitlines(keepends=True):
        for folder in (HOBBY, PRIVATE):
            if f'"cwd": "{folder}"'.encode() in line:
                line = line.replace(f'"cwd": "{folder}"'.encode(), f'"cwd": "{WORK}"'.encode())
                line += (
                    b'{"type":"attachment","attachment":{"type":"environment",'
                    b'"snapshot":{"workingDirectory":"%s"}}}\n' % folder.encode()
                )
        data += line
    fork.file.append(data)
    fork.has_been_in |= parent.has_been_in
    fork.write("user", "~")
    world.sessions[world.machine].append(fork)


def restores(world):
    source, wanted = world.random.choice(["local", "team"]), world.random.choice("ab")
    name = world.random.choice(world.sessions[wanted]).id
    with suppress(archiver.NotFound):
        session = _reader(source).session(name)
        restored = restore.restore(
            _reader("local"), session, str(world.root / "work"), None, world.random.random() < 0.5
        )
        if all(restored.session_id != live.id for live in world.sessions[world.machine]):
            with world.without_faults():
                live = Live(world, Path(restored.transcript), WORK)
            for each in (*world.sessions["a"], *world.sessions["b"]):
                if each.id == name:
                    live.has_been_in |= each.has_been_in
            if name in world.maybe_removed_there:
                world.maybe_removed_there.add(live.id)
            world.sessions[world.machine].append(live)


def saves_a_copy(world):
    """Every copy has the same name, and a fresh time."""
    seal.seal_waiting()
    session = world.random.choice([*world.sessions[world.machine], world.old[world.machine]])
    with world.without_faults():
        (folder := world.root / world.new_id()).mkdir()
    (path := folder / "session.jsonl").write_bytes(session.file.data)
    save.Saver(Policy()).save([str(path)])


def reopens_an_old_session(world):
    session = world.old[world.machine]
    session.write("user", "<command-name>/exit</command-name>")
    _hook(session, "SessionEnd")


def seals(world):
    seal.seal_waiting()


def saves(world):
    seal.seal_waiting()
    _talk(world, world.pick())
    save.Saver(Policy()).sweep([AGENT])


def pushes(world, everything=False, only_due=False):
    seal.seal_waiting()
    [destination] = destinations.configured(policy := Policy())
    destinations.adopt_stranded(destination, policy)
    if everything:
        old = world.old[world.machine].file.data[:100]
        for stored in store.every_session():
            first = next(stored.sound_manifests(), None)
            segments = first.transcript.segments if first else []
            if not (segments and stored.read(segments[0]).startswith(old)):
                queueing.queue_history(destination, policy, [stored])
    push.Push(destination, policy, trust_environment=True).attempt(only_due=only_due)


def pushes_all(world):
    pushes(world, everything=True)


def copies_by_name(world):
    [destination] = destinations.configured(Policy())
    with suppress(archiver.ArchiverError, OSError):
        stored = _reader("local").session(name := world.pick().id).newest.stored
        world.deleted_there.discard((world.machine, name))
        Copy(stored.archive, destination, archiver.Filters()).run(stored)


def _reader(name):
    return archiver.open_archive(name, warn=lambda message: None)


def prunes_here(world):
    [here], age = _reader("local").archives, world.random.choice([0, DAY])
    old, _ = removal.older_than(here, time.time_ns() - age * 10**9, None)
    asked = {each.stored: list(each.contents.manifests) for each in old}
    for each, answer in zip(old, confirming.ask_everywhere(asked, lambda text: None), strict=True):
        if "uploaded" in answer.text:
            invariants.check_is_uploaded(world, each.stored.name)
        world.waive(each.stored.name, "here", world.machine)
    removal.remove(here, old, deleting=False)


def prunes_there(world):
    [there] = _reader("team").archives
    old, _ = removal.older_than(there, time.time_ns() - 8 * DAY * 10**9, None)
    for each in old:
        world.waive(each.stored.name, "there", world.machine)  # what it still owes is as old
        for promise in world.promises:
            if promise.session == each.stored.name and _is_there(world, promise):
                promise.there = False
    removal.remove(there, old, deleting=False)


def _is_there(world, promise):
    marks = (m["custom_instructions"] for _, m in invariants.manifests_at(world.bucket))
    return promise.mark in marks


def deletes_here(world):
    with suppress(archiver.NotFound):
        [here] = _reader("local").archives
        found = removal.named(here, name := world.pick().id)
        world.waive(name, "here", world.machine)
        world.waive(name, "there", world.machine)
        world.deleted_here.add((world.machine, name))
        removal.remove(here, found, deleting=True)


def deletes_there(world):
    with suppress(archiver.NotFound):
        [there] = _reader("team").archives
        found = removal.named(there, name := world.pick().id)
        world.waive(name, "there")
        world.maybe_removed_there.add(name)
        removal.remove(there, found, deleting=True)
        world.deleted_there.add((world.machine, name))


def an_admin_deletes(world):
    name = world.pick().id
    with world.without_faults():
        for promise in world.promises:
            if promise.session == name and _is_there(world, promise):
                promise.there = False
        shutil.rmtree(world.bucket / "v1" / "ada" / "sessions" / name, ignore_errors=True)


def changes_recipients(world):
    with world.without_faults():
        seal.seal_waiting()
        world.recipient[world.machine] = world.random.choice(KEYS)
        world.configure()


def loses_state(world):
    with world.without_faults():
        for name in ("state", "cache"):
            shutil.rmtree(world.root / world.machine / "archiver" / name, ignore_errors=True)


def waits(world):
    world.now += world.random.choice([600, DAY, 4 * DAY, 9 * DAY])


def steps_clock_back(world):
    world.skew[world.machine] = -world.random.uniform(0, DAY / 2)


def expires(world):
    """Apply a bucket's rule, and drop the manifests that are past what is promised of them."""
    world.fault = None
    for path, manifest in list(invariants.manifests_at(world.bucket)):
        if world.now - world.written_at[path] > (EXPIRY_DAYS - 7.5) * DAY:
            path.unlink()
            for promise in world.promises:
                promise.there &= promise.mark != manifest["custom_instructions"]
    for path in files_in(world.bucket):
        if world.now - world.written_at.get(path, world.now) > EXPIRY_DAYS * DAY:
            path.unlink()
    invariants.whole_snapshots(world.bucket)  # a later expiry would hide a hollow manifest


ACTIONS = {
    compacts: 8, ends: 3, seals: 1.5, saves: 2.5, pushes: 6, pushes_all: 1.5, copies_by_name: 0.5,
    resumes_elsewhere: 1, changes_folder: 1, forks: 1, restores: 1.2, saves_a_copy: 0.8,
    reopens_an_old_session: 0.7, prunes_here: 1.5, prunes_there: 1.2, deletes_here: 0.7,
    deletes_there: 0.8, an_admin_deletes: 0.8, changes_recipients: 0.5, loses_state: 1,
    finishes_turns: 4, reads_during_turns: 0.7, pushes_during_turns: 0.7, hooks_during_tidying: 0.5,
    waits: 3, steps_clock_back: 0.8, expires: 1.5,
}  # fmt: skip

AGEING = {compacts: 3, pushes: 3, waits: 3, expires: 2}
"""Sessions that outlive a bucket's expiry rule, which is rare among all the actions."""
