#!/bin/bash
# Runs inside the QEMU guest, at each boot. It does what happens to a machine, and never helps nodestrap.
set -u
# shellcheck source=tests/boot/guest/checks.sh
. /srv/test/checks.sh || exit 1
# shellcheck source=tests/kubeadm/guest/readiness.sh
. /srv/test/readiness.sh
# shellcheck source=tests/kubeadm/guest/first-boot.sh
. /srv/test/first-boot.sh
# shellcheck source=tests/kubeadm/guest/pushes.sh
. /srv/test/pushes.sh
# shellcheck source=tests/kubeadm/guest/fallback.sh
. /srv/test/fallback.sh
# shellcheck source=tests/kubeadm/guest/kubeadm.sh
. /srv/test/kubeadm.sh
export KUBECONFIG=/etc/kubernetes/admin.conf HOME=/root
# Each look takes time from the cluster.
patience=900 pause=3
state=/var/lib/scenario
boot=1
[ ! -f $state ] || read -r boot passed cluster <$state

case $boot in
    1)
        first_boot
        example_units
        cluster=$(cluster_id)
        good_push
        missing_image
        crashing_container
        start_a_bad_trial
        ;;
    2)
        finish_the_bad_trial "$cluster"
        start_a_good_trial
        ;;
    3)
        finish_the_good_trial
        install_image_b
        ;;
    4)
        image_b_fails
        fall_back_to_image_a
        ;;
    5)
        image_a_recovers
        upgrade
        renewal
        second_init "$cluster"
        finish 0
        ;;
esac
echo "$((boot + 1)) $passed $cluster" >$state
# nodestrap keeps nothing on the disk. The container runtime does, and is not what is tested here.
sync
echo "Cut the power after boot $boot."
