#!/bin/sh
# Prints a folder with qemu-system-x86_64 and qemu-aarch64, unpacking Debian 13's once. Needs mmdebstrap.
# Under Debian 12's own QEMU, a whole control plane is too slow to turn healthy.
set -eu

home=${NODESTRAP_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nodestrap-lab}/qemu-trixie
tree=$home/tree
libraries=$tree/usr/lib/$(uname -m)-linux-gnu
if [ ! -x "$home/qemu-system-x86_64" ]; then
    rm -rf "$home"
    mkdir -p "$home"
    mmdebstrap --quiet --variant=extract --include=qemu-system-x86,qemu-user trixie "$tree" >&2
    ln -s "$tree/usr/bin/qemu-aarch64" "$home"
    install /dev/stdin "$home/qemu-system-x86_64" <<END
#!/bin/sh
QEMU_MODULE_DIR='$libraries/qemu' exec '$libraries'/ld-linux-*.so.? --library-path '$libraries' \\
    '$tree/usr/bin/qemu-system-x86_64' -L '$tree/usr/share/qemu' -L '$tree/usr/share/seabios' "\$@"
END
fi
echo "$home"
