"""The manual's examples run, and nothing that users can reach is missing from it."""

import re
import shutil
import subprocess
import sys
import tomllib

import click
import duckdb
import pytest

import archiver
from archiver.commands.cli import group
from archiver.format.manifest import Manifest
from archiver.plugin_host import hooks
from archiver.settings import schema
from tests.support import docs
from tests.support.docs import ROOT
from tests.support.servers import program

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return "".join((ROOT / "docs" / each).read_text() for each in page.split())


@pytest.fixture
def example(machine):
    session = machine.session("7d0c5b1e-3f52-4a86-9c41-52e0b7a6d913")
    shutil.copy(ROOT / "examples" / "session.jsonl", session.path)
    return session


@pytest.fixture
def acme(machine, s3):
    """Turn the manual's bucket into a real one."""
    machine.env |= s3.env
    bucket = s3.new_bucket()
    return lambda text: text.replace("s3://acme", f"s3://{bucket}")


def test_the_commands_pages_examples_run_in_order(machine, example):
    printed = "".join(map(machine.shell, docs.blocks("commands.md", "sh")))

    for expected in ("48213", "claude --resume", "backup: 1 snapshot", "Removed 1 session"):
        assert expected in printed


def test_the_readmes_output_is_real(machine, example):
    machine("save", env={"ARCHIVER_USER": "dev"})
    typed, _, output = docs.blocks("../README.md", "text")[0].partition("\n")

    assert machine.shell(typed.removeprefix("$ ")).strip() == output.strip()


def test_the_examples_of_ci_and_encryption_run(machine, example, acme):
    program("age-keygen")
    set_up, last_step = map(acme, docs.section("teams.md", "CI and containers"))
    [encrypt] = map(acme, docs.section("teams.md", "Encryption"))

    machine.shell(set_up + f"echo '{{}}' >> {example.path}\n" + last_step)

    [row] = machine.json("list", "--from", acme("s3://acme/claude"))
    assert row["user"] == "ci"
    assert "Fix the missing cent" in machine.shell(encrypt)


def test_the_query_counts_each_row_once(machine, session, bucket):
    session.subagent("a1").says("Look around.")
    machine.hook(session)
    machine.settle()
    session.path.write_bytes(b"not JSON\n" + session.data)  # so that its rows are stored again
    machine.hook(session.says("Thanks."))
    machine.settle()
    [query] = docs.blocks("format.md", "sql")

    found = duckdb.sql(query.replace("s3://acme/claude", str(bucket))).fetchall()

    assert found == [("ada", "assistant", 1), ("ada", "user", 3)]


def test_the_settings_and_the_api_examples_work_together(machine, session, acme):
    [settings] = docs.blocks("settings.md", "toml")
    (machine.home / ".aws").mkdir()
    (machine.home / ".aws" / "credentials").write_text(
        f"[archive]\naws_access_key_id = {machine.env['AWS_ACCESS_KEY_ID']}\n"
        f"aws_secret_access_key = {machine.env['AWS_SECRET_ACCESS_KEY']}"
    )
    # MinIO has only two storage classes.
    machine.configure(acme(settings).replace("STANDARD_IA", "REDUCED_REDUNDANCY"))
    machine("destination", "add", "team", acme("s3://acme/claude"))
    machine.hook(session.says("Use ACME-" + "5f" * 16), trigger="auto", usage_percent=95)
    script = acme(docs.blocks("plugins.md", "python")[-1])

    done = subprocess.run([sys.executable, "-c", script], env=machine.env, capture_output=True)

    assert done.stdout.decode() == f"{session.id} 95 {len(session.data)}\n"
    assert b"1 secret masked" in done.stderr


@pytest.mark.parametrize(
    ("typed", "offered"), [("res", "restore"), ("get --comp", "--compaction"), ("get 7", "7d0c5b")]
)
def test_the_shell_completes(machine, example, typed, offered):
    machine("save")
    completing = (
        f"COMP_WORDS=(archiver {typed}); COMP_CWORD={len(typed.split())}\n"
        '_archiver_completion archiver; echo "${COMPREPLY[@]}"'
    )

    assert machine.shell(docs.blocks("commands.md", "sh")[0] + completing).startswith(offered)


def commands_in(parent, words):
    for name in parent.list_commands(click.Context(parent)):
        command = parent.get_command(click.Context(parent), name)
        if isinstance(command, click.Group):
            yield from commands_in(command, f"{words} {name}")
        else:
            yield f"{words} {name}", command


def test_every_command_and_option_is_documented():
    commands = dict(commands_in(group, "`archiver"))
    flags = {flag for c in commands.values() for p in c.params for flag in p.opts if "--" in flag}
    page = text_of("commands.md")

    assert [name for name in commands if name not in page] == []
    assert flags == set(re.findall(r"--[a-z][a-z-]+", page)) - {"--help", "--resume"}


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("settings.md", schema.Settings.__struct_fields__),
        ("settings.md", schema.DestinationSettings.__struct_fields__),
        ("settings.md", schema.Rule.__struct_fields__),
        ("format.md", Manifest.__struct_fields__),
        ("plugins.md agents.md", archiver.__all__),
        ("agents.md", archiver.Row.__struct_fields__),
        ("plugins.md", [name for name in vars(hooks) if name.startswith("archiver_")]),
        ("plugins.md", [name for name in vars(archiver.Storage) if not name.startswith("_")]),
    ],
)
def test_every_name_is_documented(page, names):
    assert names and [n for n in names if not re.search(rf"[`.]{n}\b", text_of(page))] == []


def test_the_architecture_page_has_the_layers_that_are_checked():
    [layers, _] = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"][
        "contracts"
    ]
    folders = [
        name
        for name in re.findall(r"\w+", str(layers["layers"]))
        if (ROOT / "archiver" / name).is_dir()
    ]
    table = text_of("architecture.md").partition("## The code")[2].partition("\n## ")[0]

    assert re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\| (`.*?) \|", table))) == folders


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
