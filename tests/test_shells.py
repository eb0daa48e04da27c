"""The commands that archiver installs and prints, run in the real bash and PowerShell."""

import json
import subprocess
import sys

import pytest

from archiver.system import shells
from tests.support.servers import program

AWKWARD = ["plain", "--from", "a b", "it's", "‘curly’", "$HOME;x", "a,b", "@x", "*", "007", "1e3"]
REPORT = "import json, os, sys; print(json.dumps([os.getcwd(), os.getenv('V'), *sys.argv[1:]]))"


@pytest.fixture(params=["bash", "pwsh"])
def shell(request, machine):
    """A `Shell`, with `run` to try a command in the program that it stands for."""
    shell = shells.Shell() if request.param == "bash" else shells.PowerShell()
    env = machine.env | {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    env["DOTNET_SYSTEM_GLOBALIZATION_INVARIANT"] = "1"
    executable = program(request.param)
    env["DOTNET_ROOT"] = executable.removesuffix("/bin/pwsh") + "/lib/dotnet"
    shell.run = lambda command, stdin="": subprocess.run(
        [executable, "-c", command], env=env, input=stdin, capture_output=True, text=True
    )
    return shell


@pytest.fixture
def python(tmp_path):
    (folder := tmp_path / "Ada's [new] $env").mkdir()
    (folder / "python").symlink_to(sys.executable)
    return folder / "python"


def test_words_folders_and_variables_arrive_as_they_are(shell, python):
    call = shell.call(str(python), "-c", REPORT, *AWKWARD)

    done = shell.run(shell.in_folder(str(python.parent), shell.with_variable("V", "a 'b", call)))

    assert json.loads(done.stdout) == [str(python.parent), "a 'b", *AWKWARD]
    assert shell.run(shell.in_folder("/not/there", call)).stdout == ""


def test_a_silenced_hook_gets_its_payload_and_never_fails(shell, python):
    words = [str(python), "-c", "import sys; print(input()); sys.exit('failed')"]
    command = shell.silenced(shell.call(*words))

    done = shell.run(command, "payload")
    python.unlink()
    gone = shell.run(command)

    assert (done.returncode, done.stdout, done.stderr) == (0, "payload\n", "")
    assert (gone.returncode, gone.stdout, gone.stderr) == (0, "", "")
    assert shells.words_of(command) == words
