#!/bin/sh
# Boots an image with the .deb baked in, for the first time, in QEMU with no network.
# The guest runs guest/scenario.sh, which holds the checks. Needs mmdebstrap, mkfs.ext4 and QEMU.
set -eu
cd "$(dirname "$0")/../.."

work=$PWD/target/boot
root=$work/root
kubernetes=1.34.3
programs=$(tests/lab/fetch.sh $kubernetes)
helm=$(tests/lab/fetch.sh helm-4.2.0)/helm
[ "$(id -u)" = 0 ] || { echo "Building the image needs root." >&2; exit 1; }

mkdir -p "$work"
if [ ! -f "$work/base.tar" ]; then
    mmdebstrap --variant=apt --format=tar bookworm "$work/base.draft" \
        --include=systemd,systemd-sysv,udev,dbus,iproute2,containerd,rpm,jq,linux-image-cloud-amd64
    mv "$work/base.draft" "$work/base.tar"
fi
rm -rf "$root" "$work/disk" "$work/results"
trap 'rm -rf "$root" "$work/disk"' EXIT
mkdir "$root"
tar -xf "$work/base.tar" -C "$root"

stage=$root/srv/test
mkdir -p "$stage/old"
cp target/packages/nodestrap* "$stage/old"
RELEASE=2 packaging/build.sh "$stage/new"
cp -r tests/boot/guest/*.sh tests/fixtures/shop "$stage"
cp "$helm" "$root/usr/local/bin"
for program in etcd kube-apiserver kube-controller-manager kubeadm kubectl kubelet; do
    cp "$programs/$program" "$root/usr/local/bin"
done

# Making keys is slow under emulation, so kubeadm does it here. The guest puts them in place late.
for phase in "certs all" "kubeconfig all --kubeconfig-dir=$stage/kubernetes --node-name=cp-1"; do
    # shellcheck disable=SC2086
    "$programs/kubeadm" init phase $phase --cert-dir="$stage/kubernetes/pki" --kubernetes-version=$kubernetes \
        --apiserver-advertise-address=192.0.2.1 --control-plane-endpoint=127.0.0.1:6443 >/dev/null
done
sed -i 's|server: .*|server: https://127.0.0.1:6443|' "$stage"/kubernetes/*.conf

# Baked in as an operator would do it: installed and enabled, with nothing running.
dpkg --root="$root" --install "$stage"/old/*.deb
cp tests/boot/guest/cloud-init.service systemd/after-nodestrap.service "$root/etc/systemd/system"
systemctl --root="$root" enable cloud-init.service after-nodestrap.service
systemctl --root="$root" mask systemd-networkd-wait-online.service
echo uninitialized >"$root/etc/machine-id"
echo cp-1 >"$root/etc/hostname"
echo "127.0.0.1 localhost cp-1" >"$root/etc/hosts"
mkfs.ext4 -q -d "$root" "$work/disk" 4G

timeout 1200 qemu-system-x86_64 -accel tcg,thread=multi -cpu max -smp 2 -m 4096 -nic none -no-reboot \
    -display none -monitor none -serial "file:$work/console" -serial "file:$work/results" \
    -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
    -kernel "$root"/boot/vmlinuz-* -initrd "$root"/boot/initrd.img-* \
    -append "root=/dev/vda rw console=ttyS0 quiet systemd.firstboot=off panic=-1" </dev/null ||
    echo "QEMU failed or ran out of time; see $work/console" >&2
cat "$work/results"
grep -q '^[1-9][0-9]* passed, 0 failed' "$work/results"
