"""`install` and `uninstall` change archiver's own entries, and nothing else."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest

THEIRS = {
    "model": "opus",
    "env": {"GREETING": "héllo \ud83d"},
    "hooks": {
        "PreCompact": [{"matcher": "auto", "hooks": [{"type": "command", "command": "say 'hi"}]}],
        "Stop": [{"hooks": [{"type": "command", "command": "ARCHIVER_URL=tmpdir: archiver hook"}]}],
        "PreToolUse": [],
    },
}


@pytest.fixture
def settings(machine):
    machine.claude.mkdir(exist_ok=True)
    return machine.claude / "settings.json"


def ours(path):
    hooks = json.loads(path.read_bytes())["hooks"]
    return {
        event: [group for group in groups if "archiver.__main__" in json.dumps(group)]
        for event, groups in hooks.items()
        if "archiver.__main__" in json.dumps(groups)
    }


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_both_keep_everything_else_follow_a_link_and_can_be_repeated(
    machine, settings, encoding, newline
):
    real = machine.home / "dotfiles.json"
    real.write_text(json.dumps(THEIRS, indent=4), encoding, newline=newline)
    real.chmod(0o640)
    settings.symlink_to(real)

    machine("install")
    once = real.read_bytes()
    machine("install")
    assert real.read_bytes() == once and f'{newline}    "model"'.encode() in once
    assert {event: len(groups) for event, groups in ours(real).items()} == dict.fromkeys(
        ["PreCompact", "SessionEnd", "SessionStart", "Stop", "SubagentStop"], 1
    )

    machine("uninstall")
    assert "is not in" in machine("uninstall").out
    assert json.loads(real.read_bytes()) == THEIRS
    assert settings.is_symlink() and real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{\n "a": 1,\n // note\n}', "line 3"),
        (b'{\n"a": "caf\xe9"}', "line 2"),
        (b"[]", "line 1"),
        (b'{"hooks": {"Stop": {}}}', '"hooks"'),
        (b'{"a": 1, "a": 2}', "twice"),
    ],
)
def test_a_file_that_cannot_be_parsed_is_left_untouched(machine, settings, text, cause):
    settings.write_bytes(text)

    for command in (["install", "tmpdir:"], ["uninstall"]):
        assert cause in machine(*command, code=1).err
    assert settings.read_bytes() == text
    assert not (machine.archiver_home / "config.toml").exists()


def test_trigger_installs_precompact_alone_in_place_of_the_rest(machine, settings):
    settings.write_text("\n")
    machine("install")
    machine("install", "--trigger", "auto")

    assert {
        event: [group["matcher"] for group in groups] for event, groups in ours(settings).items()
    } == {"PreCompact": ["auto"]}


def test_project_scope_writes_local_settings_and_sends_only_that_project(
    machine, session, tmp_path
):
    machine("install", f"file://{tmp_path}/bucket", "--scope", "project")
    machine.hook(machine.session(project=machine.home / "other").says("Not for the team."))
    machine.hook(session)
    machine("push")

    assert ours(machine.project / ".claude" / "settings.local.json")
    assert not (machine.claude / "settings.json").exists()
    assert [
        row["event"] + row["session_id"] for row in machine.json("list", "--from", "bucket")
    ] == ["PreCompact" + session.id]


def test_install_saves_what_is_already_there_but_only_locally(machine, session):
    assert "no safe copy" in machine("install", "tmpdir:").err
    machine("push")

    assert machine.get(session.id) == session.data
    assert machine.json("list", "--from", "tmpdir:") == []
    [folder] = (machine.home / "tmp").iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700


def test_the_command_works_from_a_path_with_spaces_and_never_exits_2(machine, session, settings):
    environment = machine.home / "it's my $env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    link = next(environment.glob("lib/*/site-packages")) / "archiver.pth"
    link.write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    machine.program = [str(environment / "bin" / "python"), "-m", "archiver"]
    machine("install")
    command = ours(settings)["PreCompact"][0]["hooks"][0]["command"]
    (machine.project / "json.py").write_text("raise SystemExit(2)")

    def run_as_the_client_does():
        env = machine.env | {"PATH": os.devnull, "PYTHONPATH": str(machine.project)}
        payload = json.dumps(session.payload()).encode()
        return subprocess.run(
            command, shell=True, input=payload, env=env, cwd=machine.project
        ).returncode

    assert run_as_the_client_does() == 0
    machine.settle()
    assert len(list(machine.store.rglob("*.json"))) == 2
    link.unlink()
    assert run_as_the_client_does() == 1
    (environment / "bin" / "python").unlink()
    assert run_as_the_client_does() == 127


def test_the_shell_completes_commands_and_sessions(machine, session):
    machine("save")

    def complete(*words):
        env = {
            "_ARCHIVER_COMPLETE": "bash_complete",
            "COMP_WORDS": " ".join(["archiver", *words]),
            "COMP_CWORD": str(len(words)),
        }
        return [line.partition(",")[2] for line in machine(env=env).out.split()]

    assert complete("st") == ["status", "stats"]
    assert complete("get", session.id[:4]) == [session.id]
    assert "complete " in machine(env={"_ARCHIVER_COMPLETE": "bash_source"}).out
