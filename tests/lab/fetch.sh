#!/bin/sh
# Prints a folder that holds etcd and the Kubernetes binaries of version $1, fetching them once.
set -eu

version=$1
etcd=3.4.16
programs="kube-apiserver kube-controller-manager kube-scheduler kubeadm kubectl kubelet"
cache=${NODESTRAP_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nodestrap-lab}
home=$cache/$version

stocked() {
    for program in etcd $programs; do
        [ -x "$1/$program" ] || return 1
    done
}

from_conda() {
    for tool in micromamba conda; do
        command -v "$tool" >/dev/null || continue
        if "$tool" create --quiet --yes --prefix "$draft/env" --override-channels --channel conda-forge \
            "kubernetes-server=$version" "kubernetes-client=$version" "etcd=$etcd"; then
            for program in etcd $programs; do
                cp -L "$draft/env/bin/$program" "$draft/bin/" || return 1
            done
            return 0
        fi
    done
    return 1
}

download() {
    curl --fail --silent --show-error --location --retry 3 --output "$2" "$1"
}

verify() {
    [ "$(sha256sum <"$1" | cut -d' ' -f1)" = "$2" ] && return 0
    echo "$(basename "$1") does not match its published checksum" >&2
    exit 1
}

from_releases() {
    case $(uname -m) in
        x86_64) arch=amd64 ;;
        aarch64) arch=arm64 ;;
        *) arch=$(uname -m) ;;
    esac
    base=${NODESTRAP_LAB_KUBERNETES_URL:-https://dl.k8s.io/release}/v$version/bin/linux/$arch
    for program in $programs; do
        download "$base/$program" "$draft/bin/$program"
        download "$base/$program.sha256" "$draft/sum"
        verify "$draft/bin/$program" "$(cut -d' ' -f1 "$draft/sum")"
    done
    base=${NODESTRAP_LAB_ETCD_URL:-https://github.com/etcd-io/etcd/releases/download}/v$etcd
    name=etcd-v$etcd-linux-$arch
    download "$base/$name.tar.gz" "$draft/$name.tar.gz"
    download "$base/SHA256SUMS" "$draft/sum"
    verify "$draft/$name.tar.gz" "$(grep " $name.tar.gz\$" "$draft/sum" | cut -d' ' -f1)"
    tar -xzf "$draft/$name.tar.gz" -C "$draft/bin" --strip-components=1 --no-same-owner "$name/etcd"
    chmod +x "$draft"/bin/*
}

if [ -n "${NODESTRAP_LAB_BIN:-}" ]; then
    home=$NODESTRAP_LAB_BIN/$version
elif ! stocked "$home"; then
    echo "Fetching Kubernetes $version into $home" >&2
    mkdir -p "$cache"
    draft=$(mktemp -d "$cache/draft.XXXXXX")
    trap 'rm -rf "$draft"' EXIT
    mkdir "$draft/bin"
    if ! from_conda >&2; then
        from_releases >&2
    fi
    # Another run may have won the race, with the same files.
    stocked "$home" || { rm -rf "$home" && mv -T "$draft/bin" "$home"; }
fi
stocked "$home" || { echo "$home must hold etcd $programs" >&2; exit 1; }
echo "$home"
