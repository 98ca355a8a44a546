#!/bin/sh
# Lints the packages in target/packages and the units in them, without booting anything.
set -eu
cd "$(dirname "$0")/.."

lintian --fail-on error target/packages/*.deb
rpmlint --rpmlintrc packaging/rpm/rpmlintrc target/packages/*.rpm

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
dpkg-deb --extract target/packages/*_"$(dpkg --print-architecture)".deb "$work"
# Debian 13 takes a file under /lib for an error, which an older lintian does not know.
[ ! -e "$work/lib" ] || { echo "The .deb has files under /lib." >&2; exit 1; }
for unit in systemd/*.service; do
    sed "s|=/usr/bin/nodestrap|=$work/usr/bin/nodestrap|" "$unit" >"$work/$(basename "$unit")"
done
# Without --recursive-errors a misspelled key passes.
systemd-analyze verify --man=no --recursive-errors=no "$work"/*.service
systemd-analyze security --offline=true --threshold=20 "$work/nodestrap.service" >"$work/rating" || {
    cat "$work/rating"
    exit 1
}
tail -n 1 "$work/rating"
