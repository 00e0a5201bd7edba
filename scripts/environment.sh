#!/usr/bin/env bash
# Usage: environment.sh FOLDER PYTHON_VERSION PROJECT [PACKAGE...]
# Make a virtual environment, and install the project into it at the tested versions:
# those in $CONSTRAINTS, by default constraints/pythonVERSION.txt.
set -euo pipefail
folder=$1 version=$2 project=$3
shift 3

uv=.tools/bin/uv
if [ ! -x $uv ]; then
    python3 -m venv .tools
    .tools/bin/pip install --quiet --disable-pip-version-check uv
fi

interpreter() {
    # pyenv's shims fail until their version is selected, so its folders are searched directly.
    for candidate in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}"/versions/"$version".*/bin/python; do
        "$candidate" -c "import sys; print(sys.executable)" 2>/dev/null && return
    done
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$PWD/.tools/python$version" -c conda-forge "python=$version" >&2
        echo "$PWD/.tools/python$version/bin/python"
    else
        echo "$version" # uv downloads it.
    fi
}

echo "Setting up $folder (Python $version). The first time, torch makes this a download of several GB."
[ -x "$folder/bin/python" ] || $uv venv --quiet --python "$(interpreter)" "$folder"
$uv pip install --quiet --python "$folder" --constraint "${CONSTRAINTS:-constraints/python$version.txt}" --editable "$project" "$@"
