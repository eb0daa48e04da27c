"""archiver as users install it, outside the checkout, and plugins installed into that."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import docs
from tests.support.docs import ROOT
from tests.support.servers import program

NEEDED_TO_REACH_THE_INDEX = (
    "PIP_",
    "UV_",
    "SSL_",
    "REQUESTS_CA",
    "HTTP",
    "http",
    "NO_PROXY",
    "no_proxy",
)
TOOLS = Path(sys.executable).parent


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_git_url(folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Add everything"]):
        run(program("git"), *step, cwd=folder, env={"HOME": str(folder)})
    return f"git+file://{folder}"


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    shutil.copytree(
        ROOT, checkout := folder / "checkout", ignore=shutil.ignore_patterns(".*", "__pycache__")
    )
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=checkout)
    return {
        "wheel": next(folder.glob("*.whl")),
        "git": as_git_url(checkout),
        "cache": folder / "cache",
    }


@pytest.fixture
def install(machine, sources):
    machine.env |= {
        name: value
        for name, value in os.environ.items()
        if name.startswith(NEEDED_TO_REACH_THE_INDEX)
    }
    machine.env["XDG_CACHE_HOME"] = str(sources["cache"])

    def install(tool, source):
        folder = machine.home / ".local"
        if tool == "venv":
            run(sys.executable, "-m", "venv", folder)
            command = [folder / "bin" / "pip", "install"]
        else:
            command = [
                TOOLS / tool,
                *["tool"] * (tool == "uv"),
                "install",
                "--python",
                sys.executable,
            ]
        run(*command, sources[source], env=machine.env, cwd=machine.home)
        machine.program = [str(folder / "bin" / "archiver")]

    return install


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("tool", ["venv", "pipx", "uv"])
def test_a_new_plugin_carries_a_session_to_an_empty_home(
    machine, session, install, new_machine, tool, source
):
    install(tool, source)
    machine("plugins", "new", "demo")
    project = machine.project / "archiver-demo"
    ways = {"venv": ["-e", project], "pipx": [project.name]}
    machine("plugins", "install", *(ways.get(tool) or [as_git_url(project)]))
    machine("install", url := f"demo://{machine.home}/archive")
    machine.hook(session)
    machine.settle()

    bob = new_machine("bob")
    bob.program = machine.program
    assert bob.get(session.id, "--from", url) == session.data
    bob("show", "latest", "--from", url, "--html", "page.html")
    machine("plugins", "uninstall", "demo")
    assert "no plugin takes" in bob("list", "--from", url, code=1).err


def test_the_tutorial_works_as_written(machine, session, install):
    install("uv", "wheel")
    machine("save")
    start, use = docs.blocks("plugin-tutorial.md", "sh")
    [code] = docs.blocks("plugin-tutorial.md", "python")

    printed = machine.shell(start)
    assert "0 failed" in printed and " passed in " in printed
    (machine.project / "archiver-shelf" / "archiver_shelf" / "__init__.py").write_text(code)

    assert session.id in machine.shell(use)


def test_the_readmes_plugin_works_as_written(machine, session, install):
    install("uv", "wheel")
    (folder := machine.project / "nas").mkdir()
    for language in ("python", "toml"):
        [text] = docs.blocks("../README.md", language)
        name = text.partition("\n")[0].removeprefix("# ")
        (folder / name).write_text(text.replace("/mnt/nas", str(machine.home)))

    machine("plugins", "install", "./nas")
    machine.hook(session, env={"ARCHIVER_URL": "nas://team", "ARCHIVER_WAIT": "1"})

    assert machine.get(session.id, "--from", machine.home / "team") == session.data


def test_installing_a_plugin_never_replaces_archiver(machine, install, sources):
    install("uv", "wheel")
    before = machine("--version").out
    for name, version, needs in (
        ("archiver", "99", ""),
        ("modest", "1", '"archiver"'),
        ("greedy", "1", '"archiver>=99"'),
    ):
        (project := machine.home / name / name).mkdir(parents=True)
        (project / "__init__.py").touch()
        (project.parent / "pyproject.toml").write_text(
            f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = [{needs}]'
        )
        run(
            sys.executable,
            "-m",
            "hatchling",
            "build",
            "-t",
            "wheel",
            "-d",
            machine.home / "index",
            cwd=project.parent,
        )
    index = {"PIP_FIND_LINKS": str(machine.home / "index"), "PIP_NO_INDEX": "1"}

    machine("plugins", "install", "modest", env=index)
    machine("plugins", "install", "greedy", env=index, code=1)

    assert machine("--version").out == before
    assert "part of archiver" in machine("plugins", "uninstall", "s3", code=1).err
    machine("plugins", "install", ROOT / "plugins" / "sqlite")
    assert "0 failed" in machine("plugins", "check", f"sqlite://{machine.home}/a.db").out


@pytest.mark.parametrize(("python", "oldest_macos"), [("3.14", "13.0"), ("3.15", "15.0")])
@pytest.mark.parametrize(
    "system",
    [
        "aarch64-apple-darwin",
        "x86_64-apple-darwin",
        "x86_64-pc-windows-msvc",
        "x86_64-manylinux_2_28",
        "aarch64-manylinux_2_28",
    ],
)
def test_nothing_has_to_be_compiled(machine, install, system, python, oldest_macos):
    def resolve(*flags):
        target = ["--python-platform", system, "--python-version", python, "--no-header"]
        env = machine.env | {"MACOSX_DEPLOYMENT_TARGET": oldest_macos}
        project = [ROOT / "pyproject.toml", "--all-extras", "--python", sys.executable]
        return run(TOOLS / "uv", "pip", "compile", *project, *target, *flags, env=env)

    assert resolve() == resolve("--only-binary", ":all:")
