# shellcheck shell=sh
# Building and booting a guest. The caller sets $work, a folder for its files.
: "${work:?}"
root=$work/root
[ "$(id -u)" = 0 ] || { echo "Building the image needs root." >&2; exit 1; }
qemu=$(tests/boot/qemu.sh)/qemu-system-x86_64
guest=

# To the guest, this is a power cut.
end_guest() {
    [ -z "$guest" ] || { kill -KILL "$guest" 2>/dev/null || true; wait "$guest" 2>/dev/null || true; }
    guest=
}
trap 'end_guest; rm -rf "$root" "$work/disk"' EXIT
trap 'exit 1' INT TERM

# unpack_base SUITE PACKAGES: fills $root with a Debian system, which is downloaded once.
unpack_base() {
    base=$work/base-$(echo "$@" | cksum | cut -d' ' -f1).tar
    mkdir -p "$work"
    if [ ! -f "$base" ]; then
        mmdebstrap --quiet --variant=apt --format=tar --include="$2" "$1" "$work/draft"
        mv "$work/draft" "$base"
    fi
    rm -rf "$root" "$work/disk"
    mkdir "$root"
    tar -xf "$base" -C "$root"
    : >"$work/results"
    : >"$work/console"
}

make_disk() {
    echo uninitialized >"$root/etc/machine-id"
    echo cp-1 >"$root/etc/hostname"
    echo "127.0.0.1 localhost cp-1" >"$root/etc/hosts"
    install -Dm644 -t "$root/etc/systemd/system.conf.d" tests/boot/guest/emulation.conf
    mkfs.ext4 -q -d "$root" "$work/disk" 8G
}

# boot_until PATTERN [QEMU_ARGUMENT...]: boots with no network, and cuts the power once the guest has written such a
# line, or its last. An empty pattern waits for the last.
boot_until() {
    pattern=$1
    shift
    # An old processor, fixed addresses and few switches between tasks let QEMU reuse more of its translations.
    haste="mitigations=off norandmaps highres=off preempt=none init_on_alloc=0 audit=0 apparmor=0"
    "$qemu" -accel tcg,thread=multi -cpu Nehalem -smp 2 -m 4096 -nic none -no-reboot -display none -vga none -monitor none \
        -chardev "file,id=console,path=$work/console,append=on" -serial chardev:console \
        -chardev "file,id=results,path=$work/results,append=on" -serial chardev:results \
        -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
        -kernel "$root"/boot/vmlinuz-* -initrd "$root"/boot/initrd.img-* "$@" \
        -append "root=/dev/vda rw console=ttyS0 quiet systemd.firstboot=off panic=-1 $haste" </dev/null &
    guest=$!
    limit=$(($(date +%s) + 2400))
    until grep -Eq "${pattern:+$pattern|}^[0-9]+ passed, [0-9]+ failed" "$work/results"; do
        if ! kill -0 "$guest" 2>/dev/null || [ "$(date +%s)" -gt $limit ]; then
            echo "QEMU has ended, or run out of time; see $work/console" >&2
            break
        fi
        sleep 1
    done
    end_guest
}

conclude() {
    cat "$work/results"
    grep -q '^[1-9][0-9]* passed, 0 failed' "$work/results"
}
