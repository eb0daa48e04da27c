"""`export`, as DuckDB reads it."""

import re
from collections import Counter

import duckdb

from archiver.upkeep.export import tables
from tests.support import docs
from tests.support.machine import backdate, files_in

SECRET = "Zq81" + "xK4m" * 4


def query(folder, sql):
    """Run a query after the manual's own views."""
    connection = duckdb.connect()
    connection.sql(docs.blocks("export.md", "sql")[0].replace("s3://acme/tables", str(folder)))
    return connection.sql(sql).fetchall()


def assert_equals_stats(machine, folder):
    total = machine.json("stats")["total"]
    sums = "count(*), sum(compactions), sum(input_tokens), sum(output_tokens)"
    names = ("sessions", "compactions", "input_tokens", "output_tokens")
    assert query(folder, f"SELECT {sums} FROM sessions") == [tuple(total[name] for name in names)]
    triggers = "count(*), count_if(trigger = 'auto'), median(tokens)"
    assert query(folder, f"SELECT {triggers} FROM compactions") == [
        (total["compactions"], total["auto"], total["median_tokens"])
    ]
    repeats = "SELECT message FROM messages GROUP BY ALL HAVING count(DISTINCT session_id) > 1"
    assert query(folder, repeats) == []


def test_the_corpus_adds_up_to_its_stats(machine, corpus, tmp_path):
    machine(
        "save", *{path.parents[2] for path in corpus}, *corpus[0].parents[3].glob("other-agents")
    )

    machine("export", out := tmp_path / "tables")

    assert_equals_stats(machine, out)
    agents = Counter(row["agent"] for row in machine.json("sessions", "--limit", 0))
    assert dict(query(out, "SELECT agent, count(*) FROM sessions GROUP BY ALL")) == agents
    for example in docs.blocks("export.md", "sql")[1:]:
        assert query(out, example)


def test_a_second_run_follows_the_archive_and_writes_only_what_changed(machine, session, tmp_path):
    before = len(session.data)
    session.compacts().says("The shared part.").replies("Shared.")
    fork = machine.session().append(session.data[before:]).says("The fork's own.").replies("Own.")
    idle = machine.session().days_ago(90).says("Long ago.")
    backdate(session.path, 40), backdate(idle.path, 90)
    machine("save")
    machine("export", out := tmp_path / "tables")
    assert_equals_stats(machine, out)
    (mine := out / "messages" / "user=ada" / "README").write_text("Not the export's.")

    def times():
        return {path: path.stat().st_mtime_ns for path in files_in(out)}

    first = times()
    assert "0 were written" in machine("export", out).out and times() == first
    machine.hook(fork.says("More."))
    assert "; 1 were written" in machine("export", out).out
    assert_equals_stats(machine, out)
    assert len(times().items() & first.items()) == 1 + 2 * 3

    machine("delete", session.id, "--yes")
    machine("export", out)
    assert_equals_stats(machine, out)
    prompts = query(out, "SELECT text FROM messages WHERE kind = 'prompt' ORDER BY time")
    assert [text for (text,) in prompts] == [
        "Long ago.",
        "The shared part.",
        "The fork's own.",
        "More.",
    ]
    assert mine.exists()


def test_it_is_masked_and_leaves_out_what_is_excluded(machine, tmp_path):
    session = machine.session().says(f"Log in with {SECRET}.")
    session.uses("Bash", "ok", command=f"export DB_PASSWORD={SECRET}")
    session.tool_result("long.txt", f"It was {SECRET}.".encode())
    machine.session(project="/diary").says("Private.")
    machine("save")
    machine.configure('exclude = ["/diary"]')

    machine("export", out := tmp_path / "tables")

    everything = str(query(out, "FROM messages") + query(out, "FROM sessions"))
    assert "Log in with ****" in everything and "It was ****" in everything
    assert SECRET not in everything and "Private" not in everything


def test_machines_share_the_work_by_user(machine, session, bucket, new_machine, s3, tmp_path):
    bob, url = new_machine("bob"), f"s3://{(name := s3.new_bucket())}/tables"
    bob("destination", "add", "team", bucket)
    for each, own in ((machine, session), (bob, bob.session().says("Bob's."))):
        each.hook(own, env={"ARCHIVER_WAIT": "1"})
        each("export", url, "--from", "team", "--user", each.env["LOGNAME"], env=s3.env)

    assert sorted(key.split("/")[2] for key in s3.keys(name)) == ["user=ada"] * 3 + ["user=bob"] * 3
    assert "has 2 sessions; 0 were" in machine("export", url, "--from", "team", env=s3.env).out
    assert "another archive" in machine("export", url, env=s3.env, code=1).err


def test_a_damaged_session_is_named_and_tried_again(machine, session, tmp_path):
    machine.session().says("Sound.")
    machine("save")
    machine.settle()
    [segment] = machine.store.glob(f"v1/*/sessions/{session.id}/data/*")
    hidden = segment.rename(tmp_path / "hidden")

    out = tmp_path / "tables"
    assert session.id in machine("export", out, code=1).err
    assert query(out, "SELECT title FROM sessions") == [("Sound.",)]
    hidden.rename(segment)
    machine("export", out)
    assert query(out, "SELECT count(*) FROM sessions") == [(2,)]


def test_every_column_is_documented():
    page = (docs.ROOT / "docs" / "export.md").read_text()
    names = {name for columns in tables.COLUMNS.values() for name in columns}

    assert names - set(re.findall(r"`(\w+)`", page)) == set()
