#!/bin/sh
# Boots an image with the .deb baked in, for the first time, in QEMU with no network.
# The guest runs guest/scenario.sh, which holds the checks. Needs mmdebstrap and mkfs.ext4.
set -eu
cd "$(dirname "$0")/../.."

work=$PWD/target/boot
# shellcheck source=tests/boot/guest.sh
. tests/boot/guest.sh
kubernetes=1.34.3
programs=$(tests/lab/fetch.sh $kubernetes)
helm=$(tests/lab/fetch.sh helm-4.2.0)/helm
unpack_base bookworm systemd,systemd-sysv,udev,dbus,iproute2,containerd,rpm,jq,linux-image-cloud-amd64

stage=$root/srv/test
mkdir -p "$stage/old"
cp target/packages/*_amd64.deb target/packages/*.x86_64.rpm "$stage/old"
cp "$(tests/lab/released-package.sh 46f0d93)" "$stage/released.deb"
RELEASE=2 packaging/build.sh "$stage/new"
cp -r tests/boot/guest/*.sh tests/boot/guest/values.vault tests/fixtures/shop "$stage"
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
cp tests/boot/guest/*.service systemd/after-nodestrap.service "$root/etc/systemd/system"
systemctl --root="$root" enable cloud-init.service after-nodestrap.service \
    bless-boot.service greenboot.service nodestrap-boot-check.service
echo BOOT_CHECK_SETTLE=2s >>"$root/etc/default/nodestrap"
systemctl --root="$root" mask systemd-networkd-wait-online.service
make_disk
boot_until ""
conclude
