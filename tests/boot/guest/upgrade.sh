# shellcheck shell=bash
# The last release's package runs a site, and is upgraded to this one.

site=/etc/nodestrap/conf.d

config_map() { printf '%s\n' --- "{apiVersion: v1, kind: ConfigMap, metadata: {name: $1}, data: {a: b}}"; }
site_objects() { kubectl get configmaps kept dropped charted theirs --output 'jsonpath={.items[*].metadata.resourceVersion}'; }
is_version() { prints "nodestrap $1" "/proc/$(property MainPID)/exe" --version; }

write_released_site() {
    mkdir -p $site/chart/templates
    echo '{apiVersion: v2, name: chart, version: 1.0.0}' >$site/chart/Chart.yaml
    config_map charted >$site/chart/templates/map.yaml
    { config_map kept; config_map dropped; } >$site/maps.yaml
    printf '%s\n' 'apply.maps = { path = "maps.yaml", prune = true }' 'helm.small.chart = "chart"' \
        'patch.theirs = { resource = "configmap/theirs", patch.data.a = "ours" }' 'nodes.edge.labels = "edge=yes"' >$site/site.toml
}

package_upgrade() {
    local pid before
    # These are the changelog's steps for going back.
    systemctl stop nodestrap
    kubectl annotate node cp-1 nodestrap/agent- >/dev/null
    check "the last release is installed" dpkg --install /srv/test/released.deb
    kubectl create configmap theirs --from-literal a=b >/dev/null
    write_released_site
    check "it gets ready with a site" timeout 400 systemctl start nodestrap
    check "it is the last release that runs" is_version 0.1.0
    check "it has stored its records" prints nodestrap/record kubectl --namespace kube-system get secrets
    pid=$(property MainPID) before=$(site_objects)

    check "the package is upgraded" timeout 120 dpkg --install /srv/test/old/*.deb
    check "that restarts the service" soon replaced "$pid"
    check "it gets ready by itself" nodestrap wait --timeout 4m
    check "it is this release that runs" not is_version 0.1.0
    check "the site is generation 1" jq -e '.site.generation == 1 and .site.outdated == []' <(nodestrap status --json)
    check "no object was written" test "$(site_objects)" = "${before:?}"
    check "the release has no new revision" not kubectl get secret sh.helm.release.v1.small.v2
    check "someone deletes an object of the chart" kubectl delete configmap charted
    check "it comes back" soon kubectl get configmap charted
    config_map kept >$site/maps.yaml
    check "a manifest is dropped" systemctl reload nodestrap
    check "what the last release applied is pruned" soon not kubectl get configmap dropped
    check "the node keeps its label" prints cp-1 kubectl get nodes --selector edge=yes
    rm -r $site/site.toml $site/maps.yaml $site/chart
}
