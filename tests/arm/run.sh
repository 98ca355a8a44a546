#!/bin/sh
# Runs the binary of the aarch64 packages under qemu-user, against real control planes. Needs mmdebstrap.
set -eu
cd "$(dirname "$0")/../.."

work=$PWD/target/arm
qemu=$(tests/boot/qemu.sh)/qemu-aarch64
mkdir -p "$work"
if [ ! -d "$work/libraries" ]; then
    rm -rf "$work/draft"
    mmdebstrap --quiet --variant=extract --architectures=arm64 --include=libc6 bookworm "$work/draft"
    mv "$work/draft" "$work/libraries"
fi
dpkg-deb --extract target/packages/*_arm64.deb "$work/package"
binary=$work/package/usr/bin/nodestrap
rpm --query --package --queryformat '%{ARCH} [%{FILEDIGESTS} ]' target/packages/*.aarch64.rpm |
    grep -q "^aarch64 .*$(sha256sum <"$binary" | cut -d' ' -f1)" || { echo "The .rpm has another binary." >&2; exit 1; }
printf '#!/bin/sh\nexec "%s" -L "%s" "%s" "$@"\n' "$qemu" "$work/libraries" "$binary" | install /dev/stdin "$work/nodestrap"
NODESTRAP_LAB_AGENT=$work/nodestrap cargo test --locked --test e2e -- bootstrap:: site:: credentials:: fleet:: metrics::
