# Sourced by the other scripts: makes .venv if need be, and puts it first on the PATH.
# `prepare [PIP ARGUMENTS]` installs the project there, once for each state of pyproject.toml.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
venv=${VENV:-$PWD/.venv}

prepare() {
  local done_before="$venv/prepared-$({ cat pyproject.toml; echo "$PWD $*"; } | cksum | cut -d' ' -f1)"
  if [ ! -e "$done_before" ]; then
    echo "Installing into $venv ..." >&2
    [ -x "$venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet 'pip>=25.1' # for --group
    "$venv/bin/python" -m pip install --quiet --editable . "$@"
    touch "$done_before"
  fi
  PATH="$venv/bin:$PATH"
}
