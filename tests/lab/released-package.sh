#!/bin/sh
# Prints the path of an earlier release's .deb, building it once with that release's own script. $1 is the commit.
set -eu

commit=$1
home=${NODESTRAP_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nodestrap-lab}/released-$commit-package
cd "$(dirname "$0")/../.."

if [ ! -f "$home/nodestrap.deb" ]; then
    git cat-file -e "$commit^{commit}" || { echo "this needs a clone that has the commit $commit" >&2; exit 1; }
    echo "Building the package of $commit into $home" >&2
    draft=$(mktemp -d)
    trap 'rm -rf "$draft"' EXIT
    git archive "$commit" | tar -x -C "$draft"
    "$draft/packaging/build.sh" >&2
    mkdir -p "$home"
    cp "$draft"/target/packages/*.deb "$home/draft.$$"
    mv "$home/draft.$$" "$home/nodestrap.deb"
fi
echo "$home/nodestrap.deb"
