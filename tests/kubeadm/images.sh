#!/bin/bash
# images.sh ROOT
# Makes the container images that the guest needs from plain programs. Those for the first boot go into
# ROOT/srv/images.tar, and those for the upgrade into ROOT/srv/upgrade/images.tar.
set -euo pipefail
root=$1
coredns=$(tests/lab/fetch.sh coredns-1.8.4)/coredns
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/archive"
manifests=()

add() { install -D "$1" "$work/layer$2"; }

# Programs of the guest, and the libraries that they load.
add_from_guest() {
    local file
    for file in "$@" $(chroot "$root" ldd "$@" 2>/dev/null | grep -oP '\s\K/\S+' | sort -u); do
        add "$root$(chroot "$root" realpath "$file")" "$file"
    done
}

# Go programs that name the loader, though they load nothing.
add_go() {
    add "$1" "$2"
    add_from_guest /lib64/ld-linux-x86-64.so.2
}

# seal NAME ENTRYPOINT
seal() {
    local id=${#manifests[@]} digest
    tar -C "$work/layer" -cf "$work/archive/$id.tar" .
    rm -r "$work/layer"
    digest=$(sha256sum "$work/archive/$id.tar")
    cat >"$work/archive/$id.json" <<END
{"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": ["sha256:${digest%% *}"]},
 "config": {"Entrypoint": [$2],
            "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "GOMAXPROCS=1", "GOGC=400", "GODEBUG=asyncpreemptoff=1"]}}
END
    manifests+=("{\"RepoTags\": [\"images.test/$1\"], \"Config\": \"$id.json\", \"Layers\": [\"$id.tar\"]}")
}

# pack ARCHIVE: holds the images that were sealed since the last one.
pack() {
    (IFS=,; echo "[${manifests[*]}]") >"$work/archive/manifest.json"
    (cd "$work/archive" && tar --remove-files -cf "$1" -- *)
    manifests=()
}

# script NAME SCRIPT
script() {
    add_from_guest /usr/bin/busybox
    seal "$1" "\"busybox\", \"sh\", \"-c\", \"$2\""
}

# kubernetes VERSION PAUSE_TAG COREDNS_TAG
kubernetes() {
    local programs name matches
    programs=$(tests/lab/fetch.sh "$1")
    for name in kube-apiserver kube-controller-manager kube-scheduler kube-proxy; do
        add_go "$programs/$name" "/usr/local/bin/$name"
        if [ $name = kube-proxy ]; then
            mapfile -t matches < <(chroot "$root" find /usr/lib/x86_64-linux-gnu/xtables -name '*.so')
            add_from_guest /usr/sbin/ip{,6}tables{,-save,-restore} "${matches[@]}"
        fi
        seal "$name:v$1" ''
    done
    add_from_guest /usr/bin/busybox
    seal "pause:$2" '"busybox", "sleep", "2147483647"'
    add_go "$coredns" /coredns
    seal "coredns:$3" '"/coredns"'
}

add_from_guest /usr/bin/busybox
seal busybox:1 '"busybox"'
add_from_guest /usr/bin/etcd
seal etcd:3.5.16-0 ''
serve='>/index.html; exec busybox httpd -f -h /'
script shop:1 "echo shop 1 \$GREETING $serve"
script shop:2 "echo shop 2 \$GREETING $serve"
script shop:slow "busybox sleep 45; echo shop slow \$GREETING $serve"
script shop:crash "busybox sleep 3; exit 3"
kubernetes 1.33.4 3.10 v1.12.0
pack "$root/srv/images.tar"

kubernetes 1.34.3 3.10.1 v1.12.1
pack "$root/srv/upgrade/images.tar"
