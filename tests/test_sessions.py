"""`sessions`, the names that sessions go by, and a `Reader` that stays open."""

import json
import os

import pyrage
import pytest

import archiver
from archiver.system import processes


def named(session, name):
    return session.append(
        json.dumps({"type": "custom-title", "customTitle": name}).encode() + b"\n"
    )


def test_each_session_is_one_row_the_most_recently_active_first(machine, bucket):
    old = machine.session(project="/blog").days_ago(30).says("Draft the post.").replies("Drafted.")
    new = machine.session().days_ago(2).says("Fix the cart.", gitBranch="cart").compacts()
    machine.hook(new)
    machine.hook(new.days_ago(0).says("And the till.").replies("Done."))
    machine("save")
    machine("push", "--all")

    first, second = machine.json("sessions")

    assert first.pop("started") < first.pop("last_active")
    assert first == {
        "ref": f"ada/{new.id}", "session_id": new.id, "user": "ada", "agent": "claude-code",
        "title": "Fix the cart.", "project": new.project, "git_branch": "cart",
        "prompts": 2, "compactions": 1, "size": len(new.data),
    }  # fmt: skip
    assert second["session_id"] == old.id
    for flags, expected in (
        (["--until", "7d"], [old]),
        (["--since", "3d", "--until", "1d"], [new]),
        (["--since", "36h", "--until", "12h"], []),
        (["--project", "blog"], [old]),
        (["--trigger", "auto"], [new]),
        (["--limit", 1], [new]),
        (["--from", "team"], [new, old]),
    ):
        found = [row["session_id"] for row in machine.json("sessions", *flags)]
        assert found == [session.id for session in expected], flags
    assert "1 more" in machine("sessions", "--limit", 1).err


def test_a_given_name_is_found_and_works_as_a_ref(machine, session, bucket, new_machine):
    machine.hook(named(session, "Café move"))
    machine("push")
    bob = new_machine("bob")

    assert [hit["kind"] for hit in machine.json("search", "cafe")] == ["title"]
    assert machine.get("café move") == bob.get("Café move", "--from", bucket) == session.data
    machine.hook(named(machine.session().says("Again."), "Café move"))
    assert "could mean" in machine("get", "Café move", code=1).err


def test_a_session_in_which_nothing_was_said_is_never_latest(machine, session):
    machine.hook(machine.session().is_opened_and_closed(), "SessionEnd")
    machine("get", "latest", code=1)
    machine.hook(session, "SessionEnd")
    machine.hook(machine.session().is_opened_and_closed(), "SessionEnd")

    assert len(machine.json("list")) == 3 and machine.get("latest") == session.data


def test_a_reader_outlives_an_outage_and_sees_new_snapshots(machine, session, bucket, new_machine):
    bob = new_machine("bob")
    bob("destination", "add", "team", bucket)
    bob.hook(bob.session().says("A teammate's cart."))
    bob("push")
    away = bucket.rename(bucket.with_name("away"))
    machine("save")

    with archiver.open_archive(warn=lambda text: None) as reader:
        assert len(reader.sessions()) == 1 and list(reader.failures) == ["team"]
        away.rename(bucket)
        assert len(reader.sessions()) == 2 and not reader.failures
        machine.hook(session.says("Now the walnuts."), "Stop")
        [hit] = reader.search("walnut")
        assert "Now the walnuts." in "".join(reader.show(hit.ref, around=hit.message))


def pid_of_each(jobs):
    for job in jobs:
        if job == "bad":
            raise archiver.NotFound("no such job")
        if job == "fatal":
            os._exit(3)
        yield job, os.getpid()


@pytest.mark.skipif(os.process_cpu_count() < 2, reason="one processor needs no helper")
def test_helper_processes_give_every_result_or_the_error():
    found = dict(processes.spread(pid_of_each, list(range(50)), lambda job: 1))

    assert sorted(found) == list(range(50)) and len(set(found.values()) - {os.getpid()}) > 1
    for job, cause in (("bad", "no such job"), ("fatal", "a helper process failed")):
        with pytest.raises(archiver.ArchiverError, match=cause):
            list(processes.spread(pid_of_each, [1, 2, job], lambda job: 1))


def test_a_large_encrypted_archive_is_indexed_by_helpers(machine, tmp_path, new_machine):
    key = pyrage.x25519.Identity.generate()
    (identity := tmp_path / "key").write_text(str(key))
    machine("destination", "add", "vault", tmp_path / "vault", "--recipient", key.to_public())
    for number in range(3):
        machine.session().says(f"Walnut {number}.").row("progress", ballast="x" * 20_000_000)
    machine("save")
    machine("push")

    hits = new_machine("bob").json(
        "search", "walnut", "--from", tmp_path / "vault", "--identity", identity
    )

    assert sorted(hit["snippet"] for hit in hits) == ["Walnut 0.", "Walnut 1.", "Walnut 2."]
