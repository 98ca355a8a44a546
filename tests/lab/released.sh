#!/bin/sh
# Prints the path of an earlier release's binary, building it once from this repository's history.
# Its journal catalog lies beside it. $1 is the commit, and $2 the cargo profile: dev, or release for the benchmark.
set -eu

commit=$1
profile=$2
home=${NODESTRAP_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nodestrap-lab}/released-$commit-$profile
cd "$(dirname "$0")/../.."

if [ ! -x "$home/nodestrap" ]; then
    git cat-file -e "$commit^{commit}" || { echo "this needs a clone that has the commit $commit" >&2; exit 1; }
    echo "Building $commit into $home" >&2
    draft=$(mktemp -d)
    trap 'rm -rf "$draft"' EXIT
    git archive "$commit" | tar -x -C "$draft"
    cargo install --quiet --locked --profile "$profile" --path "$draft" --root "$draft/root" --target-dir "$draft/target" >&2
    mkdir -p "$home"
    cp "$draft/systemd/nodestrap.catalog" "$home"
    cp "$draft/root/bin/nodestrap" "$home/draft.$$"
    mv "$home/draft.$$" "$home/nodestrap"
fi
echo "$home/nodestrap"
