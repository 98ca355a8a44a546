#!/bin/sh
# Writes a .deb and an .rpm to target/packages, or to the folder $1.
# Needs dpkg-deb, rpmbuild, and Python 3 to fetch the zig linker. RELEASE is the package's revision.
# ARCH is x86_64 or aarch64. Another than this machine's needs `rustup target add`.
set -eu
umask 022
cd "$(dirname "$0")/.."

out=$(realpath -m "${1:-target/packages}")
release=${RELEASE:-1}
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
arch=${ARCH:-$(uname -m)}
case $arch in
    x86_64) debian_arch=amd64 ;;
    aarch64) debian_arch=arm64 ;;
    *) echo "ARCH must be x86_64 or aarch64." >&2; exit 2 ;;
esac
target=$arch-unknown-linux-gnu
binary=target/$target/release/nodestrap
glibc=2.17
maintainer=${MAINTAINER:-"nodestrap maintainers <maintainers@nodestrap.example>"}
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# zig links against an old glibc. A static build is no way out: it crashes in the host's NSS modules.
build() {
    tools=$PWD/target/tools/zig
    [ -x "$tools/bin/cargo-zigbuild" ] || {
        python3 -m venv "$tools"
        "$tools/bin/pip" install --quiet --requirement packaging/requirements.txt
    }
    # Cargo sees a change to a flag, and none to a file that it names.
    layout=$PWD/target/tools/layout-$(cksum <packaging/layout.ld | cut -d' ' -f1).ld
    cp packaging/layout.ld "$layout"
    PATH=$tools/bin:$PATH cargo-zigbuild rustc --release --locked --target "$target.$glibc" --bin nodestrap \
        -- -C "link-arg=-T$layout"
    needed=$(readelf --version-info --wide "$binary" | sed -n 's/.*GLIBC_\([0-9.]*\).*/\1/p' | sort -V | tail -n 1)
    [ "$(printf '%s\n' "$needed" "$glibc" | sort -V | tail -n 1)" = "$glibc" ] || {
        echo "$binary needs glibc $needed" >&2
        exit 1
    }
    mkdir "$work/manuals"
    if [ "$arch" = "$(uname -m)" ]; then
        "$binary" manuals "$work/manuals"
    else
        # They are the same for every processor, and this build of it is the quickest.
        cargo run --quiet --locked -- manuals "$work/manuals"
    fi
    gzip -9n "$work"/manuals/*.1
}

# The files of both packages, under $1. They differ in where zsh completions ($2) go.
stage() {
    install -Dm755 "$binary" "$1/usr/bin/nodestrap"
    install -d "$1/etc/nodestrap/conf.d"
    install -Dm644 -t "$1/etc/nodestrap" config/config.toml
    install -Dm644 -t "$1/usr/share/nodestrap" config/schema.json
    install -Dm644 -t "$1/usr/lib/systemd/system" systemd/nodestrap.service systemd/nodestrap-boot-check.service
    install -Dm755 -t "$1/usr/share/nodestrap" systemd/greenboot-nodestrap.sh
    install -Dm644 -t "$1/usr/lib/systemd/system-preset" systemd/80-nodestrap.preset
    install -Dm644 -t "$1/usr/lib/systemd/catalog" systemd/nodestrap.catalog
    install -Dm644 -t "$1/usr/share/man/man1" "$work"/manuals/*.1.gz
    install -Dm644 "$work/manuals/nodestrap.bash" "$1/usr/share/bash-completion/completions/nodestrap"
    install -Dm644 -t "$1/usr/share/zsh/$2" "$work/manuals/_nodestrap"
    install -Dm644 -t "$1/usr/share/fish/vendor_completions.d" "$work/manuals/nodestrap.fish"
    install -d "$1/usr/share/doc/nodestrap"
    gzip -9n <CHANGELOG.md >"$1/usr/share/doc/nodestrap/changelog.gz"
    install -Dm644 -t "$1/usr/share/doc/nodestrap/examples" config/rbac.yaml config/alerts.yaml \
        systemd/after-nodestrap.service systemd/join-command.service systemd/kubeconfig-for@.service
}

fill() {
    sed -e "s/@VERSION@/$version/; s/@RELEASE@/$release/; s/@GLIBC@/$glibc/; s|@MAINTAINER@|$maintainer|" \
        -e "s/@DEB_DATE@/$(date -uR -d "@$SOURCE_DATE_EPOCH")/" \
        -e "s/@RPM_DATE@/$(LC_ALL=C date -u -d "@$SOURCE_DATE_EPOCH" '+%a %b %d %Y')/" "$@"
}

deb() {
    root=$work/deb
    stage "$root" vendor-completions
    install -m644 packaging/deb/copyright "$root/usr/share/doc/nodestrap"
    fill packaging/deb/changelog | gzip -9n >"$root/usr/share/doc/nodestrap/changelog.Debian.gz"
    size=$(du -sk "$root" | cut -f1)
    install -Dm755 -t "$root/DEBIAN" packaging/deb/postinst packaging/deb/prerm packaging/deb/postrm
    fill -e "s/@ARCH@/$debian_arch/; s/@SIZE@/$size/" packaging/deb/control >"$root/DEBIAN/control"
    echo /etc/nodestrap/config.toml >"$root/DEBIAN/conffiles"
    (cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
    dpkg-deb --root-owner-group -Zxz --build "$root" "$out"
}

rpm() {
    root=$work/rpm
    stage "$root" site-functions
    install -Dm644 -t "$root/usr/share/licenses/nodestrap" LICENSE
    fill packaging/rpm/nodestrap.spec >"$work/nodestrap.spec"
    rpmbuild -bb --quiet --target "$arch" --define "_topdir $work/top" --define "staged $root" "$work/nodestrap.spec"
    cp "$work"/top/RPMS/*/*.rpm "$out"
}

build
# Only now, or each commit would cost a build of all C code and what uses it.
export SOURCE_DATE_EPOCH
mkdir -p "$out"
rm -f "$out"/nodestrap*_"$debian_arch".deb "$out"/nodestrap*."$arch".rpm
deb
rpm
ls "$out"/nodestrap*
