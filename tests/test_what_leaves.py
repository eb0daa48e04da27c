"""Nothing private leaves by surprise, whatever route it takes and whatever has been forgotten."""

import json
import shlex
import shutil

import pytest

from tests.support.client import bash
from tests.support.machine import everything_in, files_in, sessions_in

SECRET = "the xylophonist"


@pytest.fixture
def team(machine, tmp_path):
    """A destination for ~/work, on a machine that excludes ~/private."""
    for name in ("private", "hobby", "work/shop/hr"):
        (machine.home / name).mkdir()
    machine.configure('exclude = ["~/private", "~/work/shop/hr"]\n')
    machine("destination", "add", "team", tmp_path / "team", "--projects", "~/work")
    return tmp_path / "team"


def try_every_route(machine):
    for _ in range(2):
        machine("save")
        machine("push", "--all")
        machine.lose_state()


def held_back(machine):
    return machine.json("status")["destinations"][0]["held_back"]


class TestWithTheRealClient:
    @pytest.fixture(autouse=True)
    def installed(self, machine, team):
        machine("install")

    @pytest.mark.parametrize("began_in", ["private", "hobby"])
    @pytest.mark.parametrize("how", ["resume", "fork", "fork after a compaction"])
    def test_a_session_is_not_sent_by_going_on_with_it_at_work(
        self, machine, client, team, began_in, how
    ):
        session = client.prompt(SECRET, cwd=machine.home / began_in)
        if "compaction" in how:
            client.prompt("Go on.", resume=session, cwd=machine.home / began_in)
            client.prompt("/compact", resume=session)
        continued = client.prompt("Now at work.", resume=session, fork="fork" in how)
        plain = client.prompt("Only work.")
        machine.settle()
        try_every_route(machine)

        assert set(sessions_in(team)) == {plain}
        assert (continued in sessions_in(machine.store)) == (began_in == "hobby")

    def test_a_fork_of_work_is_sent_and_its_parent_is_not_held_by_a_private_fork(
        self, machine, client, team
    ):
        parent = client.prompt("Work.", bash("true"))
        client.prompt("/compact", resume=parent)
        fork = client.prompt("More work.", resume=parent, fork=True)
        client.prompt(SECRET, resume=parent, fork=True, cwd=machine.home / "private")
        client.prompt("Yet more.", resume=parent)
        try_every_route(machine)

        assert set(sessions_in(team)) == {parent, fork} and SECRET not in everything_in(team)
        assert b"Yet more." in machine.get(parent, "--from", "team")

    def test_rows_after_a_cd_into_an_excluded_folder_stay_and_the_user_is_told_once(
        self, machine, client, team
    ):
        session = client.prompt("Work.")
        machine.settle()
        client.prompt("Look.", bash("cd hr"), bash(f"echo {SECRET}"), bash("cd .."), resume=session)
        machine.settle()

        for is_told in (True, False):
            client.prompt("Back at work.", resume=session)
            machine.settle()
            assert ("is not being saved" in str(client.events)) == is_told
        try_every_route(machine)
        assert SECRET not in everything_in(team) + everything_in(machine.store)
        assert set(sessions_in(team)) == {session} and held_back(machine) == {"excluded": 1}

    def test_a_passing_cd_does_not_matter(self, machine, client, team):
        settings = machine.claude / "settings.json"
        allowed = {"permissions": {"additionalDirectories": [str(machine.home)]}}
        settings.write_text(json.dumps(json.loads(settings.read_text()) | allowed))
        session = client.prompt("Look.", bash(f"cd {machine.home}/hobby"), bash("true"))
        client.prompt("Go on.", resume=session)
        machine.settle()

        sent = machine.get(session, "--from", "team")
        assert b"Go on." in sent and f'"cwd":"{machine.home}/hobby"'.encode() in sent

    def test_a_resume_elsewhere_is_seen_where_no_hook_ran(self, machine, client, team):
        machine("uninstall")
        machine("install", "--scope", "project")
        session = client.prompt("Work.")
        client.prompt(SECRET, resume=session, cwd=machine.home / "hobby")
        client.prompt("Work again.", resume=session)
        try_every_route(machine)

        assert sessions_in(team) and SECRET not in everything_in(team)
        assert SECRET.encode() in machine.get(session)

    def test_opening_an_old_session_and_quitting_sends_nothing(self, machine, client, tmp_path):
        session = client.prompt(SECRET)
        machine("destination", "add", "later", later := tmp_path / "later")

        client.prompt("/cost", resume=session)
        machine.settle()
        assert len(machine.json("list")) > 1 and files_in(later) == []

        client.prompt("And now I go on.", resume=session)
        machine.settle()
        assert set(sessions_in(later)) == {session}

    def test_a_deletion_outlives_quitting_going_on_and_lost_state(self, machine, client, team):
        session = client.prompt(SECRET)
        machine.settle()
        machine("delete", session, "--from", "team", "--yes")

        for prompt in ("/cost", "More.", "/compact"):
            client.prompt(prompt, resume=session)
            machine.lose_state()
        try_every_route(machine)
        assert sessions_in(team) == [] and held_back(machine) == {"deleted": 1}

        machine("copy", session[:8], "--to", "team")
        client.prompt("Again.", resume=session)
        machine.settle()
        assert b"Again." in machine.get(session, "--from", "team")


@pytest.mark.parametrize("flags", [[], ["--fork"]])
def test_restoring_into_a_work_folder_launders_nothing(machine, team, flags):
    hobby = machine.session(project=machine.home / "hobby").says(SECRET)
    machine("save")
    hobby.path.unlink()

    restored = shlex.split(machine("restore", hobby.id, "--cwd", ".", *flags).out)[-1]
    machine.hook(machine.session(restored).says("At work now."))
    try_every_route(machine)

    assert files_in(team) == []
    assert (
        "hobby; add that to the `projects`" in machine("copy", restored, "--to", team, code=1).err
    )


def test_the_folder_of_a_hook_counts_and_only_from_then_on(machine, session, team):
    machine.hook(session)
    machine.settle()
    machine.hook(session.says(SECRET), env={"CLAUDE_PROJECT_DIR": str(machine.home / "hobby")})
    machine.settle()
    assert "not sent to team" in machine.greeting(session)
    machine.hook(session)
    machine.settle()
    assert machine.greeting(session) == ""
    fork = shlex.split(machine("restore", session.id, "--fork").out)[-1]
    machine.hook(machine.session(fork).says("More."))
    shutil.rmtree(team / "v1")
    try_every_route(machine)

    assert sessions_in(team) == [session.id] and SECRET not in everything_in(team)
    assert "held back 2 sessions: 2 outside its projects" in machine("status").out


def test_a_subagents_rows_count_and_an_exclusion_outlives_the_rows(machine, session, team):
    agent = session.subagent("a1").changes_folder(machine.home / "private").says(SECRET)
    machine.hook(session)
    machine.settle()
    agent.path.unlink()
    machine.hook(session.compacts())
    try_every_route(machine)

    assert files_in(team) == files_in(machine.store) == []
    assert machine.json("status")["excluded"] == 1


def test_a_pattern_added_later_holds_back_what_is_already_saved(machine, session, bucket):
    session.changes_folder("/clients/acme").changes_folder(machine.project)
    machine("save")
    config = machine.archiver_home / "config.toml"
    config.write_text('exclude = ["/clients"]\n' + config.read_text())

    assert "held back 1 session: 1 excluded" in machine("push", "--all").out
    assert "/clients/acme" in machine("copy", session.id, "--to", "team", code=1).err
    assert files_in(bucket) == []


def test_a_teammates_session_may_go_back_where_it_came_from_and_nowhere_else(
    machine, team, new_machine, tmp_path
):
    bob = new_machine("bob")
    bob("install", team)
    bob.hook(his := bob.session().says("Bob's work."))
    bob.settle()
    machine("destination", "add", "other", tmp_path / "other", "--projects", "~/work")
    machine("restore", his.id, "--cwd", ".")
    machine.lose_state()
    assert "1 restored and not added to" in machine("save").out

    machine.hook(machine.session(his.id).says("Ada's turn."), "SessionEnd")
    machine("push", "--all")

    assert b"Ada's turn." in machine.get(f"ada/{his.id}", "--from", "team")
    assert files_in(tmp_path / "other") == []


@pytest.mark.parametrize("dated", [30, -400], ids=["the past", "a wrong clock's future"])
def test_old_files_with_fresh_times_go_only_with_push_all(machine, bucket, dated):
    old = machine.session().days_ago(dated).says("Old.").replies("Yes.")
    machine.hook(old.days_ago(0).is_opened_and_closed(), "SessionEnd")
    machine("save", shutil.copy(old.path, machine.home / "copy.jsonl"))
    machine("push")
    assert files_in(bucket) == [] and held_back(machine) == {"too_old": 2}

    assert "sent 2" in machine("push", "--all").out and held_back(machine) == {}


def test_a_deletion_holds_under_another_name_and_on_the_users_other_machine(
    machine, session, bucket, new_machine
):
    machine.hook(session)
    machine.settle()
    laptop = new_machine("ada")
    laptop("install", bucket)
    laptop("restore", session.id, "--cwd", ".")
    machine("delete", session.id, "--from", f"{bucket}/", "--yes")

    laptop.hook(laptop.session(session.id).says("More."))
    laptop("push")
    machine("destination", "remove", "team")
    machine("destination", "add", "renamed", bucket)
    shutil.rmtree(bucket / "v1")
    machine.hook(session.says("More."))
    try_every_route(machine)

    assert sessions_in(bucket) == [] and held_back(laptop) == {"deleted": 1}


def test_a_local_deletion_outlives_lost_state(machine, session):
    machine("save")
    machine("delete", session.id, "--yes")
    machine.lose_state()

    assert "1 deleted earlier" in machine("save").out


@pytest.mark.parametrize("order", ["together", "work first", "one path", "pruned between"])
def test_two_sessions_with_one_file_name_stay_two(machine, team, order):
    work = machine.session().says("Work.")
    hobby = machine.session(project=machine.home / "hobby").says(SECRET)
    paths = [machine.home / "files" / name / "session.jsonl" for name in "ab"]
    for each, path in zip((work, hobby), paths, strict=True):
        path = paths[0] if order == "one path" else path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(each.data)
        each.path.unlink()
        if order != "together":
            machine("save", path)
            machine("push")
        if order == "pruned between" and each is work:
            machine("prune", "--older-than", "0d", "--yes")
    machine("save", machine.home / "files")
    machine("push", "--all")

    rows = {row["session_id"]: row["project"] for row in machine.json("list")}
    assert rows.pop("session") == work.project and list(rows.values()) == [hobby.project]
    assert sessions_in(team) == ["session"] and SECRET not in everything_in(team)
    machine.lose_state()
    machine("save", machine.home / "files")
    assert len({row["session_id"] for row in machine.json("list")}) == 2


def test_where_a_session_began_outlives_its_pruning_and_its_first_rows(machine, team):
    hobby = machine.session(project=machine.home / "hobby").says("At home.")
    machine("save")
    machine("prune", "--older-than", "0d", "--yes")
    hobby.path.write_bytes(b"")

    machine.hook(hobby.moves_to(machine.project).compacts().says(f"As I said of {SECRET}."))
    try_every_route(machine)

    assert files_in(team) == []
