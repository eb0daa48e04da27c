"""config.toml as people write it. A mistake is named, and never switches off a safeguard."""

import json

import pytest

from archiver.settings import projects
from tests.support.machine import manifests_in


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('exlude = ["~/x"]', "did you mean 'exclude'"),
        ('Exclude = ["~/x"]', "did you mean 'exclude'"),
        ('[destination.team]\nurl = "tmpdir:"', "did you mean 'destinations'"),
        ('[destinations.team]\nurl = "tmpdir:"\nmask_secret = true', "did you mean 'mask_secrets'"),
        ('[destinations.team]\nurl = "tmpdir:"\nexclude = ["~/x"]', "top of the file"),
        (
            '[destinations.team]\nurl = "tmpdir:"\n[destinations.team.options]\nprojects = []',
            "among the options",
        ),
        ('[destinations.team]\nurl = "tmpdir:"\nmask_secrets = "no"', "mask_secrets"),
        ('[destinations.team]\nurl = "tmpdir:"\nmask_patterns = ["(?<=a)"]', "not valid RE2"),
        (
            '[destinations.team]\nurl = "tmpdir:"\nrecipients = ["AGE-SECRET-KEY-1ABC"]',
            "public key",
        ),
        ('[destinations.team]\nurl = "bucket/claude"', "scheme"),
        ("[destinations.team]", "url"),
        ('exclude = ["private/*"]', "matches nothing"),
        ("[[rules]]\nmin_usage = 90", "did you mean 'min_usage_percent'"),
        ('[[rules]]\ntrigger = "automatic"', "trigger"),
        ('user = "ada"\nexclude = [', "Invalid value"),
        ("\nuser = “ada”", "line 2"),
    ],
)
def test_a_mistake_is_named(machine, text, message):
    machine.configure(text)

    error = machine("push", code=1).err

    assert message in error and "config.toml" in error and "SECRET-KEY-1" not in error


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-8", "\n")])
def test_a_file_from_any_editor_means_the_same(machine, encoding, newline):
    machine.configure("")
    text = '# réglages\nuser = "Zoë"\nexclude = "~/privé/"\n[[rules]]\ntrigger = "Auto"'
    (machine.archiver_home / "config.toml").write_text(text, encoding, newline=newline)
    machine.hook(machine.session(project=machine.home / "prive\u0301").says("Private."))
    machine.hook(public := machine.session().says("Public."))

    assert [(row["user"], row["session_id"]) for row in machine.json("list")] == [
        ("Zoë", public.id)
    ]
    assert machine.get(f"Zoë/{public.id}") == public.data


def test_with_a_broken_file_the_hook_saves_and_tells_and_uploads_later(machine, session, bucket):
    config = machine.archiver_home / "config.toml"
    good = config.read_text()
    config.write_text('exlude = ["~/private/*"]\n' + good)

    assert machine.hook(session).out == ""
    machine.hook(machine.session(project=machine.home / "private" / "diary").says("Private."))
    machine.settle()

    assert [row["session_id"] for row in machine.json("list")] == [session.id]
    assert manifests_in(bucket) == []
    assert "exlude" in json.loads(machine.hook(session, "SessionStart").out)["systemMessage"]
    assert "exlude" in machine("status", code=1).out
    config.write_text(good)
    machine("push")
    assert [manifest["session_id"] for manifest in manifests_in(bucket)] == [session.id]


def test_editing_destinations_keeps_the_rest_of_the_file(machine, tmp_path):
    original = '# mine\nuser = "ada"  # me\n\n[[rules]]\nwait = false\n'
    machine.configure(original)

    machine("destination", "add", "team", tmp_path / "b", "--projects", "~/work/*")
    assert "~/work/*" in machine("destination", "list").out
    assert "remove it" in machine("destination", "add", "team", "tmpdir:", code=1).err
    assert "cannot be named" in machine("destination", "add", "local", "tmpdir:", code=1).err
    machine("destination", "remove", "team")

    assert (machine.archiver_home / "config.toml").read_text().strip() == original.strip()


@pytest.mark.parametrize(
    ("pattern", "project", "expected"),
    [
        ("/work/*", "/work/shop/api", True),
        ("/work/*", "/work", False),
        ("/work", "/workshop", False),
        ("/work/", "/work/shop", True),
        ("/work/[old] app", "/work/[old] app/src", True),
        ("*/secret", "/any/secret/deeper", True),
        ("/work/*", "/work/../private/x", False),
        ("/work/*", None, False),
    ],
)
def test_project_patterns(pattern, project, expected):
    assert projects.matches(project, [pattern]) is expected


@pytest.mark.posix
def test_a_pattern_sees_through_links(tmp_path):
    (tmp_path / "real" / "app").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real")

    assert projects.matches(f"{tmp_path}/real/app", [f"{tmp_path}/link/*"])
    assert projects.matches(f"{tmp_path}/link/app", [f"{tmp_path}/real/*"])
