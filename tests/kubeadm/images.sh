#!/bin/bash
# images.sh ROOT PROGRAMS COREDNS
# Makes the container images that the guest needs from plain programs, as one archive in ROOT/srv/images.tar.
set -euo pipefail
root=$1 programs=$2 coredns=$3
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

add_from_guest /usr/bin/busybox
seal pause:3.10.1 '"busybox", "sleep", "2147483647"'
add_from_guest /usr/bin/busybox
seal busybox:1 '"busybox"'
add_from_guest /usr/bin/etcd
seal etcd:3.5.16-0 ''
for name in kube-apiserver kube-controller-manager kube-scheduler kube-proxy; do
    add_go "$programs/$name" "/usr/local/bin/$name"
    if [ $name = kube-proxy ]; then
        mapfile -t matches < <(chroot "$root" find /usr/lib/x86_64-linux-gnu/xtables -name '*.so')
        add_from_guest /usr/sbin/ip{,6}tables{,-save,-restore} "${matches[@]}"
    fi
    seal "$name:v1.34.3" ''
done
# It is older than its tag, and runs only once the site's patch has replaced kubeadm's Corefile.
add_go "$coredns" /coredns
seal coredns:v1.12.1 '"/coredns"'

(IFS=,; echo "[${manifests[*]}]") >"$work/archive/manifest.json"
(cd "$work/archive" && tar -cf "$root/srv/images.tar" -- *)
