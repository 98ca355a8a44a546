#!/bin/sh
# Boots one image with the .deb and site/ in it, under real cloud-init and a whole `kubeadm init`, in QEMU with no
# network. The guest runs scenario.sh, which holds the checks. It needs two cores to itself.
set -eu
cd "$(dirname "$0")/../.."

work=$PWD/target/kubeadm
# shellcheck source=tests/boot/guest.sh
. tests/boot/guest.sh
programs=$(tests/lab/fetch.sh 1.34.3)
coredns=$(tests/lab/fetch.sh coredns-1.8.4)/coredns
unpack_base trixie systemd,systemd-sysv,udev,dbus,linux-image-cloud-amd64,kmod,procps,iproute2,iptables,conntrack,jq,\
cloud-init,containerd,runc,containernetworking-plugins,etcd-server,busybox-static

# What any image for kubeadm has.
cp "$programs/kubeadm" "$programs/kubectl" "$programs/kubelet" "$root/usr/local/bin"
cp -r tests/kubeadm/machine/. "$root"
tests/kubeadm/images.sh "$root" "$programs" "$coredns"
systemctl --root="$root" --quiet enable kubelet
systemctl --root="$root" --quiet mask etcd systemd-networkd systemd-networkd-wait-online cni-dhcp

# What nodestrap adds to it.
dpkg --root="$root" --install target/packages/*_amd64.deb
cp -r tests/kubeadm/site/. "$root/etc/nodestrap"
cp systemd/after-nodestrap.service "$root/etc/systemd/system"
systemctl --root="$root" --quiet enable after-nodestrap

# What differs from site to site.
install -Dm644 -t "$root/var/lib/cloud/seed/nocloud" tests/kubeadm/user-data
echo "{instance-id: lyon-3, local-hostname: cp-1}" >"$root/var/lib/cloud/seed/nocloud/meta-data"

install -Dm644 -t "$root/srv/test" tests/kubeadm/scenario.sh tests/boot/guest/checks.sh
systemctl --root="$root" --quiet enable scenario
make_disk
boot_until "^Cut the power"
if grep -q "^Cut the power" "$work/results"; then boot_until ""; fi
conclude
