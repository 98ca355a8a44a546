#!/bin/sh
# A check for greenboot: it fails if the cluster does not come up, and greenboot then falls back to the other image.
# To use it, link it into /etc/greenboot/check/required.d.

# greenboot holds up multi-user.target, and cloud-init runs kubeadm only after that. So a first boot passes at once.
[ -e /etc/kubernetes/kubelet.conf ] || exit 0

# nodestrap-boot-check.service has the reasons for these two values. For others, set the variables in greenboot's unit.
exec nodestrap wait --allow-worker --timeout "${BOOT_CHECK_TIMEOUT:-20m}" --settle "${BOOT_CHECK_SETTLE:-3m}"
