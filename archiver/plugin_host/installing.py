"""Installing and removing packages in the environment that archiver itself runs in."""

import subprocess
import sys
import tempfile
from importlib.metadata import entry_points, requires, version
from importlib.util import find_spec
from pathlib import Path
from typing import TextIO

from packaging.requirements import Requirement

from archiver.errors import ArchiverError
from archiver.plugin_host.hooks import GROUP
from archiver.plugin_host.registry import OWN_PACKAGE
from archiver.system import shells


def install(arguments: list[str]) -> None:
    # The name on PyPI is a stranger's. Pinned to what is installed, pip has no cause to fetch it.
    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder, "constraints.txt")
        constraints.write_text(f"{OWN_PACKAGE}=={version(OWN_PACKAGE)}\n")
        _pip("install", "--constraint", str(constraints), *arguments)


def run_tests(project: str, stdout: TextIO) -> int:
    """Run pytest where archiver is, which `uv tool` and pipx keep off the PATH."""
    if not find_spec("pytest"):
        install(["pytest"])
    pytest = [sys.executable, "-P", "-m", "pytest", project]
    return subprocess.run(pytest, stdout=stdout, check=False).returncode


def require_extra(extra: str, module: str) -> None:
    """If an extra's module is missing, say how to add it, however archiver was installed."""
    if not find_spec(module):
        requirements = map(Requirement, requires(OWN_PACKAGE) or [])
        wanted = [f"{each.name}{each.specifier}" for each in requirements if _is_in(each, extra)]
        command = shells.of_user().join(["archiver", "plugins", "install", *wanted])
        raise ArchiverError(f"this needs the extra `{extra}`; add it with `{command}`")


def _is_in(requirement: Requirement, extra: str) -> bool:
    marker = requirement.marker
    return bool(marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}))


def uninstall(name: str) -> str:
    """Remove the package that has this name, or a plugin of this name. Return the package's."""
    installed = [(point.name, point.dist.name) for point in entry_points(group=GROUP) if point.dist]
    wanted = _normal(name)
    packages = {
        package for plugin, package in installed if wanted in (_normal(plugin), _normal(package))
    }
    if packages == {OWN_PACKAGE}:
        raise ArchiverError(f"{name} is part of archiver, and cannot be removed on its own")
    if len(packages := packages - {OWN_PACKAGE}) != 1:
        choices = ", ".join(
            sorted(packages or {package for _, package in installed} - {OWN_PACKAGE})
        )
        raise ArchiverError(
            f"{name!r} is not one installed plugin's name; there is: {choices or 'none'}"
        )
    _pip("uninstall", "--yes", package := packages.pop())
    return package


def _normal(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")


def _pip(command: str, *arguments: str) -> None:
    pip = [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "--quiet", command]
    if subprocess.run([*pip, *arguments], check=False).returncode:
        raise ArchiverError(f"pip could not {command} that; its reason is above")
