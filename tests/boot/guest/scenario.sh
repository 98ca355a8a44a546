#!/bin/bash
# Runs inside the QEMU guest, after multi-user.target, in the place of cloud-init.
# Its functions are called through `check`, which shellcheck cannot follow.
# shellcheck disable=SC2317
set -u
# shellcheck source=tests/boot/guest/checks.sh
. /srv/test/checks.sh || exit 1
# shellcheck source=tests/boot/guest/cluster.sh
. /srv/test/cluster.sh
# shellcheck source=tests/boot/guest/upgrade.sh
. /srv/test/upgrade.sh

# Spelled out, because users filter on them: they may never change.
declare -A id=(
    [started]=c9eef0ded2ca4d209af8c8a0e699f276
    [waiting]=04a7c3b81d5b4bdab8fda00a50db4529
    [still_waiting]=43974b2fbbe84d2db7f17036f4bfb7f5
    [satisfied]=a5b927f198c64a1f940059c5d0f3a6f5
    [changed]=5201329f48004f97bfff6474aa509724
    [ready]=ef70205feab54b06b2ee3c7d3f648be4
    [no_longer_ready]=12b33a35e288453c89bb97583a65c943
    [reloaded]=a628f16192c84aca9b50b4a0b0867f06
    [bad_input]=d0e7336d4db745949bde2989de9b6a5e
    [worker]=e74afe5a9e1e439582087c57081df6ac
    [stopping]=3814713eeef04a0bb5a0af5b6c0c6658
)
config=/etc/nodestrap/config.toml

replaced() { ! is MainPID "$1" && ! is MainPID 0; }
# logged KIND [FIELD=VALUE...]
logged() { journalctl --output json "MESSAGE_ID=${id[$1]}" "${@:2}" | grep .; }
explained() { journalctl --catalog "MESSAGE_ID=${id[$1]}" | grep -F "$2"; }
writes() { jq -c 'select((.userAgent | startswith("nodestrap")) and (.verb | test("get|list|watch") | not))' /run/audit.log | wc -l; }

first_boot() {
    check "multi-user.target was reached while nodestrap waits" soon says "admin.conf does not exist yet"
    check "it is activating" is ActiveState activating
    check "status does not say ready" not nodestrap status
    check "greenboot's check has let the first boot go on" is ActiveState active greenboot
    check "the boot check waits" soon is ActiveState activating nodestrap-boot-check
    check "no job was dropped for an ordering cycle" not prints "ordering cycle" journalctl --boot
    start_control_plane
    check "it waits for its rights" soon says "forbidden"
    check "the API is up" soon kubectl get --raw /readyz
    check "the kubelet starts" start_kubelet
    check "it waits for kubeadm's mark" soon says "kubeadm has not marked cp-1"
    check "kubeadm marks the node" mark_node
    check "it waits for a schedulable node" soon says "cp-1 is not Ready"
    check "the dependent has not started" is ExecMainStartTimestampMonotonic 0 after-nodestrap
    check "a wait for the API and the node ends" nodestrap wait api node --timeout 1m
    check "it ends in a unit with a runtime directory of its own too" \
        systemd-run --wait --property RuntimeDirectory=other nodestrap wait api node --timeout 1m
    check "the image is not marked as good yet" is ActiveState inactive bless-boot
    add_network_plugin
    check "it becomes active" soon is ActiveState active
    check "the dependent runs, and finds it ready" soon is ActiveState active after-nodestrap
    check "the image is marked as good" soon is ActiveState active bless-boot
    check "greenboot's check passes" systemctl restart greenboot
    check "the dependent started after that" \
        test "$(property ExecMainStartTimestampMonotonic after-nodestrap)" -ge "$(property ActiveEnterTimestampMonotonic)"
    check "the node is labelled, untainted and Bootstrapped" jq -e '.metadata.labels["node-role.kubernetes.io/infra"] == ""
        and .spec.taints == null and any(.status.conditions[]; .type == "Bootstrapped" and .status == "True")' \
        <(kubectl get node cp-1 --output json)
    check "it has no capabilities" grep -E '^CapEff:\s0+$' "/proc/$(property MainPID)/status"
    check "its system calls are filtered" grep -E '^Seccomp:\s2$' "/proc/$(property MainPID)/status"
    check "its file system is read-only" grep -E '^\S+ / ext4 ro,' "/proc/$(property MainPID)/mounts"
}

journal() {
    check "started is in the journal" logged started PRIORITY=6
    for step in api node untaint verify infra; do
        check "$step waited" logged waiting STEP=$step PRIORITY=6
        check "$step held" logged satisfied STEP=$step
    done
    check "the untaint is in the journal" logged changed STEP=untaint NODE=cp-1 PRIORITY=5 \
        "REASON=removed taint node-role.kubernetes.io/control-plane:NoSchedule"
    check "the label is in the journal" logged changed STEP=infra NODE=cp-1
    check "ready is in the journal" logged ready STEP=ready NODE=cp-1 PRIORITY=5
}

# A restart, so that both programs run in the service itself, and not only in the check before a reload.
chart_and_overlay() {
    mkdir -p $site/overlay
    echo 'configMapGenerator: [{name: edge, literals: [site=lyon], options: {disableNameSuffixHash: true}}]' \
        >$site/overlay/kustomization.yaml
    # It holds `greeting: bonjour`.
    cp /srv/test/values.vault $site/values.yaml
    install -D -m 600 <(echo boot-test) /etc/credstore/nodestrap-vault-password
    printf '%s\n' '[apply.edge]' 'kustomize = "overlay"' \
        '[helm.shop]' 'chart = "/srv/test/shop"' 'namespace = "shop"' 'values = ["values.yaml"]' \
        '[patch.shop]' 'resource = "deployment/shop"' 'namespace = "shop"' 'patch.spec.replicas = 7' >$site/site.toml
    systemctl restart --no-block nodestrap
    patience=400 check "no controller runs the chart's Deployment, so it is not ready" soon says "health.helm.shop waiting"
    echo BOOT_CHECK_TIMEOUT=20s >>/etc/default/nodestrap
    check "the boot check fails" not systemctl restart nodestrap-boot-check
    check "with the cause" soon prints "deployment/shop/shop" journalctl --unit nodestrap-boot-check
    check "greenboot's check fails" not systemctl restart greenboot
    sed -i '1i health.enabled = false' $site/site.toml
    check "it gets ready with a chart and an overlay" timeout 400 systemctl restart nodestrap
    check "the overlay is applied" prints "site: lyon" kubectl get configmap edge --output yaml
    check "the release is deployed" prints "STATUS: deployed" helm status shop --namespace shop
    check "with its values, from a vault whose password is a credential" prints "greeting: bonjour" kubectl get till shop --namespace shop --output yaml
    check "with its patch" prints "replicas: 7" helm get manifest shop --namespace shop
    check "the install is in the journal" logged changed STEP=helm.shop
    check "a reload works with them" systemctl reload nodestrap
    check "root's own check finds the vault's password" nodestrap check
    check "so does one in a unit with credentials of its own" systemd-run --wait --property SetCredential=other:x nodestrap check
    rm -r /etc/credstore/nodestrap-vault-password $site/site.toml $site/overlay $site/values.yaml
    check "it gets ready without them" timeout 120 systemctl restart nodestrap
}

watchdog_and_reload() {
    local pid before
    pid=$(property MainPID) before=$(writes)
    check "the audit log shows the bootstrap's writes" test "$before" -ge 3
    kill -STOP "$pid"
    check "status notices a frozen service" soon not nodestrap status
    check "the watchdog restarts it" soon replaced "$pid"
    check "it was the watchdog" prints "Watchdog timeout" journalctl --unit nodestrap
    check "it is ready again" soon is ActiveState active
    check "the restart wrote nothing" test "$(writes)" = "$before"

    pid=$(property MainPID)
    echo 'infra.count = "many"' >/etc/nodestrap/conf.d/test.toml
    check "a bad reload fails" not systemctl reload nodestrap
    check "the catalog explains it" soon explained bad_input "Nothing in the cluster was changed"
    check "the old configuration stays" nodestrap status
    echo 'infra.labels = { region = "infra" }' >/etc/nodestrap/conf.d/test.toml
    check "a good reload works" systemctl reload nodestrap
    check "it takes effect" soon prints "region=infra is on cp-1" nodestrap status
    check "the reload is in the journal" logged reloaded
    check "it is the same process" is MainPID "$pid"

    systemctl stop kubelet kube-controller-manager kube-apiserver etcd containerd
    check "losing the API is in the journal" soon logged no_longer_ready PRIORITY=4
    check "a long wait is repeated as a warning" soon logged still_waiting PRIORITY=4
}

refusals() {
    systemctl stop nodestrap
    check "stopping is in the journal" soon logged stopping
    echo 'nonsense' >/etc/nodestrap/conf.d/test.toml
    check "bad configuration fails the start" not timeout 60 systemctl start nodestrap
    check "with no restart" soon is SubState failed
    check "and the dependent does not run" is ActiveState inactive after-nodestrap
    rm /etc/nodestrap/conf.d/test.toml /etc/kubernetes/admin.conf
    check "a worker fails the start" not timeout 60 systemctl start nodestrap
    check "with no restart" soon is SubState failed
    check "and says why" soon explained worker "nothing to do on a worker"
    check "the boot check passes on a worker" systemctl restart nodestrap-boot-check
    check "so does greenboot's" systemctl restart greenboot
    check "and the dependent does not run" is ActiveState inactive after-nodestrap
    rm -r /etc/kubernetes
    systemctl reset-failed
}

# lifecycle KIND INSTALL UPGRADE REMOVE
lifecycle() {
    local pid install upgrade remove
    read -ra install <<<"$2"
    read -ra upgrade <<<"$3"
    read -ra remove <<<"$4"
    check "$1: install" "${install[@]}" /srv/test/old/*."$1"
    check "$1: it is enabled" is UnitFileState enabled
    check "$1: the boot check is not" is UnitFileState disabled nodestrap-boot-check
    check "$1: it is not started" is ActiveState inactive
    systemctl start --no-block nodestrap
    check "$1: it waits" soon says "does not exist yet"
    pid=$(property MainPID)
    if [ "$1" = deb ]; then
        printf '#!/bin/sh\nexit 101\n' | install /dev/stdin /usr/sbin/policy-rc.d
        check "deb: an upgrade under policy-rc.d" timeout 120 "${upgrade[@]}" /srv/test/new/*.deb
        check "deb: it queues no restart" not prints restart systemctl list-jobs nodestrap.service
        check "deb: and leaves the process" is MainPID "$pid"
        rm /usr/sbin/policy-rc.d
    fi
    echo "# edited" >>$config
    check "$1: an upgrade does not block" timeout 120 "${upgrade[@]}" /srv/test/new/*."$1"
    check "$1: it restarts the waiting service" soon replaced "$pid"
    check "$1: it keeps the edit" grep "^# edited" $config
    pid=$(property MainPID)
    check "$1: remove" timeout 120 "${remove[@]}" nodestrap
    check "$1: that stops it" not kill -0 "$pid"
    check "$1: and leaves no unit" is LoadState not-found
    check "$1: and no link to one" not test -L /etc/systemd/system/multi-user.target.wants/nodestrap.service
}

first_boot
journal
package_upgrade
chart_and_overlay
watchdog_and_reload
refusals
systemctl disable --quiet after-nodestrap nodestrap-boot-check
check "the baked package is purged" dpkg --purge nodestrap
lifecycle deb "dpkg --install" "dpkg --install" "dpkg --purge"
lifecycle rpm "rpm --install --nodeps" "rpm --upgrade --nodeps" "rpm --erase"
finish 0
