# Sourced by scripts/demo and scripts/test: moves to the project's root and defines `set_up`.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

find_python() {
    local python
    for python in ${PYTHON:-python3 python python3.14 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    echo "streamreg needs Python 3.11 or newer. Install it, or name it in PYTHON." >&2
    return 1
}

# set_up [EXTRA]: make .venv and install the package, unless this pyproject.toml already is.
set_up() {
    local extra=${1:-} python
    local installed=".venv/installed-${extra:-core}.toml"
    if [[ ! -x .venv/bin/python || ! -x .venv/bin/pip ]]; then
        python=$(find_python)
        "$python" -m venv --clear .venv
    fi
    if ! cmp -s pyproject.toml "$installed"; then
        echo "Installing streamreg into .venv" >&2
        .venv/bin/python -m pip install --quiet --disable-pip-version-check \
            --editable ".${extra:+[$extra]}"
        cp pyproject.toml "$installed"
    fi
    export PATH="$PWD/.venv/bin:$PATH"
}
