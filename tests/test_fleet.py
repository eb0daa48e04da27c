"""Joining a team, and settings that come from device management."""

import json
import shutil
import tomllib
from pathlib import Path

import pyrage
import pytest

from tests.support import docs
from tests.support.machine import everything_in, manifests_in, sessions_in
from tests.support.servers import program


def public_key():
    return str(pyrage.x25519.Identity.generate().to_public())


def manage(machine, text):
    path = Path(machine.env["ARCHIVER_SYSTEM_CONFIG"])
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def own_settings(machine):
    return tomllib.loads((machine.archiver_home / "config.toml").read_text())


def test_two_people_with_one_stock_login_are_not_merged(new_machine, tmp_path):
    first, second, third = (new_machine("ubuntu") for _ in range(3))
    first("install", bucket := tmp_path / "bucket")
    first("install", bucket)

    assert "--user NAME" in second("install", bucket, code=1).err
    second("install", bucket, "--user", "bob")
    manage(third, f'[destinations.team]\nurl = "{bucket}"')
    for machine in (second, third):
        machine.hook(machine.session().says("Hello."))
        machine.settle()

    assert [manifest["user"] for manifest in manifests_in(bucket)] == ["bob"]
    assert "--user NAME" in third("status", code=1).out
    third("install", "--user", "cy")
    third("push")
    members = first.json("members")
    assert [(each["user"], bool(each["last_upload"])) for each in members] == [
        ("ubuntu", False),
        ("bob", True),
        ("cy", True),
    ]


def test_a_second_machine_under_ones_own_login_is_told_and_joins(machine, new_machine, bucket):
    assert "another machine writes there" in new_machine("ada")("install", bucket).err
    assert machine.json("members")[0]["machines"] == 2


def test_a_recipient_is_added_to_the_others_and_removed_only_by_name(machine, tmp_path):
    one, two, add = public_key(), public_key(), ["destination", "add", "vault", tmp_path / "vault"]
    machine("install", tmp_path / "vault", "--recipient", one)

    machine(*add, "--recipient", two)
    assert own_settings(machine)["destinations"]["vault"]["recipients"] == [one, two]
    machine(*add, "--remove-recipient", one)
    assert own_settings(machine)["destinations"]["vault"]["recipients"] == [two]
    assert "last recipient" in machine(*add, "--remove-recipient", two, code=1).err


def test_the_systems_settings_lie_under_the_users_own(machine, tmp_path):
    [example] = (
        block for block in docs.section("teams.md", "Every laptop") if "recipients" in block
    )
    system = example.replace("s3://acme/claude", str(bucket := tmp_path / "bucket"))
    path = manage(
        machine, "\n".join(line for line in system.split("\n") if "recipients" not in line)
    )
    machine.configure('exclude = ["/diary"]\n[destinations.team]\nmask_patterns = ["OWN-[0-9]+"]')
    shop = machine.session().says("Use ACME-" + "5f" * 16 + " and OWN-123456.")
    for session in (
        shop,
        *(machine.session(project=p).says("No.") for p in ("/diary", machine.home / "hr")),
    ):
        machine.hook(session, env={"ARCHIVER_WAIT": "1"})

    assert sessions_in(bucket) == sessions_in(machine.store) == [shop.id]
    assert "5f5f" not in (sent := everything_in(bucket)) and "123456" not in sent
    machine("install")
    assert own_settings(machine)["destinations"] == {"team": {"mask_patterns": ["OWN-[0-9]+"]}}
    assert str(path) in machine("destination", "remove", "team", code=1).err
    path.write_text("exclud = []")
    assert f"{path}: unknown setting" in machine("status", code=1).out


def test_status_shows_archiver_url(machine):
    env = {"ARCHIVER_URL": "sftp://ada:hunter2@127.0.0.1:9/archive"}

    assert "ARCHIVER_URL: sftp://ada:***@127.0.0.1:9/archive" in machine("status", env=env).out


def test_a_plugin_that_an_upgrade_dropped_is_reported_before_any_upload(machine, plug_in, tmp_path):
    plug_in(
        "own",
        "import archiver\nclass Own(archiver.FolderStorage): pass\n@archiver.hookimpl\n"
        "def archiver_open_storage(url): return Own(url[6:]) if url.startswith('own:') else None",
    )
    machine("install", f"own://{tmp_path}/bucket")
    machine("status")

    shutil.rmtree(machine.env["PYTHONPATH"])

    assert "needs plugin_own" in machine("status", code=1).out
    assert "needs plugin_own" in machine("install").err


@pytest.mark.parametrize("place", [".claude/settings.json", "work/shop/.claude/settings.json"])
def test_hooks_that_are_turned_off_are_noticed(machine, place):
    (path := machine.home / place).parent.mkdir(exist_ok=True)
    path.write_text('{"disableAllHooks": true}')

    assert f"`disableAllHooks` in {path}" in machine("install").err
    assert "disableAllHooks" in machine("status", code=1).out


def test_a_hook_in_a_projects_shared_settings_is_recognised(machine):
    (path := machine.project / ".claude" / "settings.json").parent.mkdir()
    hook = {"type": "command", "command": f"{machine.program[0]} hook"}
    path.write_text(json.dumps({"hooks": {"PreCompact": [{"hooks": [hook]}]}}))

    assert machine.json("status")["installed_in"] == [str(path)]


def test_the_managed_settings_example_archives_the_real_client(machine, client, tmp_path):
    """Both programs see a folder of the test's own as /etc/claude-code."""
    (managed := tmp_path / "managed").mkdir()
    etc = [word for path in Path("/etc").iterdir() if path.exists() and path.name != "claude-code"
           for word in ("--ro-bind", str(path), str(path))]  # fmt: skip
    jail = [program("bwrap"), "--dev-bind", "/", "/", "--tmpfs", "/etc", *etc]
    client.launcher = jail = [*jail, "--bind", str(managed), "/etc/claude-code"]
    [example] = (block for block in docs.section("teams.md", "Every laptop") if '"hooks"' in block)
    example = example.replace("/usr/local/bin/archiver", machine.program[0])
    machine.program = [*jail, *machine.program]

    (managed / "managed-settings.json").write_text('{"allowManagedHooksOnly": true}')
    assert "allowManagedHooksOnly" in machine("install").err
    client.prompt("Unseen.")
    assert machine.json("list") == [] and not machine.json("status", code=1)["ok"]

    settings = json.loads(example) | {"allowManagedHooksOnly": True}
    (managed / "managed-settings.json").write_text(json.dumps(settings))
    session = client.prompt("Seen.")
    assert b"Seen." in machine.get(session)
    assert "already registered" in machine("install").out
    assert machine.json("status")["installed_in"] == ["/etc/claude-code/managed-settings.json"]
