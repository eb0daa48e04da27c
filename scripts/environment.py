"""Shared by the scripts: makes the virtual environment, and runs programs in it."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = Path(os.environ.get("VENV") or ROOT / ".venv").absolute()
PROGRAMS = FOLDER / ("Scripts" if os.name == "nt" else "bin")

# The Windows tests need none of the extras.
_PROJECT = "." if os.name == "nt" else ".[gcs,mcp,parquet,sftp]"
FOR_TESTS = ["--editable", _PROJECT, "--editable", "plugins/sqlite", "--group", "test"]


def prepare(pip_arguments: list[str]) -> None:
    """Install these, once for each state of pyproject.toml."""
    state = (ROOT / "pyproject.toml").read_bytes() + repr((ROOT, pip_arguments)).encode()
    done_before = FOLDER / f"prepared-{hashlib.sha256(state).hexdigest()[:12]}"
    if done_before.exists():
        return
    print(f"Installing into {FOLDER} ...", file=sys.stderr, flush=True)
    if not PROGRAMS.exists():
        venv.create(FOLDER, symlinks=os.name != "nt", with_pip=True)
    run("python", "-m", "pip", "install", "--quiet", "pip>=25.1")  # for --group
    run("python", "-m", "pip", "install", "--quiet", *pip_arguments)
    done_before.touch()


def run(program: str, *arguments: str, cwd: Path = ROOT, stdin: bytes | None = None) -> None:
    """Run one of the environment's programs. If it fails, exit as it did."""
    env = os.environ | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run([PROGRAMS / program, *arguments], cwd=cwd, env=env, input=stdin)
    if done.returncode:
        sys.exit(done.returncode)
