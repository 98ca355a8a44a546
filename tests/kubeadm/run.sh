#!/bin/sh
# Boots one image with the .deb and site/ in it, under real cloud-init and a whole `kubeadm init`, in QEMU with no
# network. The guest runs guest/scenario.sh at each boot. It needs two cores to itself.
set -eu
cd "$(dirname "$0")/../.."

work=$PWD/target/kubeadm
# shellcheck source=tests/boot/guest.sh
. tests/boot/guest.sh
first=$(tests/lab/fetch.sh 1.33.4)
next=$(tests/lab/fetch.sh 1.34.3)
unpack_base trixie systemd,systemd-sysv,udev,dbus,linux-image-cloud-amd64,kmod,procps,iproute2,iptables,conntrack,jq,\
cloud-init,containerd,runc,containernetworking-plugins,etcd-server,busybox-static

# What any image for kubeadm has.
cp "$first/kubeadm" "$first/kubectl" "$first/kubelet" "$root/usr/local/bin"
install -D -t "$root/srv/upgrade" "$next/kubeadm" "$next/kubelet"
cp -r --remove-destination tests/kubeadm/machine/. "$root"
tests/kubeadm/images.sh "$root"
useradd --root "$root" --create-home ops
systemctl --root="$root" --quiet enable kubelet registry
systemctl --root="$root" --quiet mask etcd systemd-networkd systemd-networkd-wait-online cni-dhcp

# What nodestrap adds to it.
dpkg --root="$root" --install target/packages/*_amd64.deb
cp -r tests/kubeadm/site/. tests/kubeadm/extra/. tests/boot/guest/values.vault "$root/etc/nodestrap"
cp "$root"/usr/share/doc/nodestrap/examples/*.service tests/boot/guest/bless-boot.service "$root/etc/systemd/system"
systemctl --root="$root" --quiet enable after-nodestrap kubeconfig-for@ops join-command nodestrap-boot-check bless-boot
echo BOOT_CHECK_SETTLE=70s >"$root/etc/default/nodestrap"

# What differs from site to site.
install -Dm644 -t "$root/var/lib/cloud/seed/nocloud" tests/kubeadm/user-data
echo "{instance-id: lyon-3, local-hostname: cp-1}" >"$root/var/lib/cloud/seed/nocloud/meta-data"
firmware=type=11,value=io.systemd.credential:nodestrap-vault-password=boot-test

install -Dm644 -t "$root/srv/test" tests/kubeadm/guest/*.sh tests/boot/guest/checks.sh
systemctl --root="$root" --quiet enable scenario
make_disk
boot=1
while boot_until "^Cut the power after boot $boot" -smbios $firmware; grep -q "^Cut the power after boot $boot" "$work/results"; do
    boot=$((boot + 1))
done
conclude
