#!/bin/sh
# Prints a folder that holds etcd and the Kubernetes binaries of version $1, fetching them once.
# For helm-VERSION it holds helm, for coredns-VERSION coredns, for etcd-VERSION etcd, and for prometheus-VERSION promtool.
set -eu

name=$1
version=${name#*-}
etcd=3.4.16
kubernetes="kube-apiserver kube-controller-manager kube-proxy kube-scheduler kubeadm kubectl kubelet"
if [ "$name" = "$version" ]; then
    product=Kubernetes programs="etcd $kubernetes"
    set -- "kubernetes-server=$version" "kubernetes-client=$version" "etcd=$etcd"
elif [ "$name" = "coredns-$version" ]; then
    product=CoreDNS programs=coredns
    set -- "coredns=$version"
elif [ "$name" = "etcd-$version" ]; then
    product=etcd programs=etcd etcd=$version kubernetes=
elif [ "$name" = "prometheus-$version" ]; then
    product=Prometheus programs=promtool
else
    product=Helm programs=helm
    set -- "kubernetes-helm=$version"
fi
cache=${NODESTRAP_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nodestrap-lab}
home=$cache/$name
case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64) arch=arm64 ;;
    *) arch=$(uname -m) ;;
esac

stocked() {
    for program in $programs; do
        [ -x "$1/$program" ] || return 1
    done
}

from_conda() {
    for tool in micromamba conda; do
        command -v "$tool" >/dev/null || continue
        if "$tool" create --quiet --yes --prefix "$draft/env" --override-channels --channel conda-forge "$@"; then
            for program in $programs; do
                cp -L "$draft/env/bin/$program" "$draft/bin/" || return 1
            done
            return 0
        fi
    done
    return 1
}

# conda-forge has no promtool. Debian 12 has it in prometheus, and later ones in a package of its own.
from_debian() {
    (cd "$draft" && { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; }) &&
        dpkg-deb --extract "$draft"/*.deb "$draft/env" && cp "$draft/env/usr/bin/promtool" "$draft/bin/"
}

# conda-forge has no etcd 3.5, and Debian 13 does.
from_trixie() {
    mmdebstrap --quiet --variant=extract --format=tar --include=etcd-server trixie "$draft/tree.tar" &&
        tar -xf "$draft/tree.tar" -C "$draft/bin" --strip-components=3 --no-same-owner ./usr/bin/etcd
}

from_packages() {
    case $product in
        Prometheus) from_debian ;;
        etcd) from_trixie ;;
        *) from_conda "$@" ;;
    esac
}

download() {
    curl --fail --silent --show-error --location --retry 3 --output "$2" "$1"
}

verify() {
    [ "$(sha256sum <"$1" | cut -d' ' -f1)" = "$2" ] && return 0
    echo "$(basename "$1") does not match its published checksum" >&2
    exit 1
}

# from_archive BASE ARCHIVE CHECKSUMS MEMBER
from_archive() {
    download "$1/$2" "$draft/$2"
    download "$1/$3" "$draft/sum"
    verify "$draft/$2" "$(grep " $2\$" "$draft/sum" | cut -d' ' -f1)"
    tar -xzf "$draft/$2" -C "$draft/bin" --strip-components=1 --no-same-owner "$4"
}

from_releases() {
    [ $product != CoreDNS ] || { echo "CoreDNS comes only from conda-forge." >&2; exit 1; }
    if [ $product = Helm ]; then
        archive=helm-v$version-linux-$arch.tar.gz
        from_archive "${NODESTRAP_LAB_HELM_URL:-https://get.helm.sh}" "$archive" "$archive.sha256sum" "linux-$arch/helm"
        return
    fi
    if [ $product = Prometheus ]; then
        folder=prometheus-$version.linux-$arch
        base=${NODESTRAP_LAB_PROMETHEUS_URL:-https://github.com/prometheus/prometheus/releases/download}/v$version
        from_archive "$base" "$folder.tar.gz" sha256sums.txt "$folder/promtool"
        return
    fi
    base=${NODESTRAP_LAB_KUBERNETES_URL:-https://dl.k8s.io/release}/v$version/bin/linux/$arch
    for program in $kubernetes; do
        download "$base/$program" "$draft/bin/$program"
        download "$base/$program.sha256" "$draft/sum"
        verify "$draft/bin/$program" "$(cut -d' ' -f1 "$draft/sum")"
    done
    base=${NODESTRAP_LAB_ETCD_URL:-https://github.com/etcd-io/etcd/releases/download}/v$etcd
    from_archive "$base" "etcd-v$etcd-linux-$arch.tar.gz" SHA256SUMS "etcd-v$etcd-linux-$arch/etcd"
}

if [ -n "${NODESTRAP_LAB_BIN:-}" ]; then
    home=$NODESTRAP_LAB_BIN/$name
elif ! stocked "$home"; then
    echo "Fetching $product $version into $home" >&2
    mkdir -p "$cache"
    draft=$(mktemp -d "$cache/draft.XXXXXX")
    trap 'rm -rf "$draft"' EXIT
    mkdir "$draft/bin"
    if ! from_packages "$@" >&2; then
        from_releases >&2
    fi
    chmod +x "$draft"/bin/*
    # Another run may have won the race, with the same files.
    stocked "$home" || { rm -rf "$home" && mv -T "$draft/bin" "$home"; }
fi
stocked "$home" || { echo "$home must hold $programs" >&2; exit 1; }
echo "$home"
