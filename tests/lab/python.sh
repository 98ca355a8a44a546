#!/bin/sh
# Prints a folder with the programs of the Python packages $@, installing them once.
# Needs Python 3.11 or later.
set -eu

home=${NODESTRAP_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nodestrap-lab}/python-$(echo "$@" | cksum | cut -d' ' -f1)
if [ ! -f "$home/complete" ]; then
    python3 -m venv --clear "$home"
    "$home/bin/pip" install --quiet --no-compile --disable-pip-version-check "$@" >&2
    touch "$home/complete"
fi
echo "$home/bin"
