# The files come ready-made from build.sh. The scriptlets are written out, so that the package can
# be built where systemd's macros are not defined.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.xzdio

Name: nodestrap
Version: @VERSION@
Release: @RELEASE@
Summary: Bootstrap agent for Kubernetes control-plane nodes
License: Apache-2.0
Group: System Environment/Daemons
Packager: @MAINTAINER@
Requires: systemd >= 239
Suggests: helm
Suggests: kubectl

%description
After kubeadm init, nodestrap removes the control-plane taint, proves that
by reading the node again, labels infra nodes that are schedulable and
reports readiness to systemd. Then it keeps all of that true.

%install
cp -a %{staged}/. %{buildroot}

%post
# Enabled for the next boot, and never started: the cluster may be live.
if [ "$1" -eq 1 ]; then
    systemctl --no-reload preset nodestrap.service || :
fi
journalctl --update-catalog || :
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%preun
if [ "$1" -eq 0 ]; then
    systemctl --no-reload disable nodestrap.service nodestrap-boot-check.service || :
    if [ -d /run/systemd/system ]; then
        systemctl stop nodestrap.service || :
    fi
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    # A start lasts until the cluster is ready, so a blocking restart could hang rpm.
    # try-restart would skip a service that is still waiting.
    case $(systemctl is-active nodestrap.service) in
        active | activating | reloading) systemctl --no-block restart nodestrap.service || : ;;
    esac
fi

%files
/usr/bin/nodestrap
%dir /etc/nodestrap
%dir /etc/nodestrap/conf.d
%config(noreplace) /etc/nodestrap/config.toml
/usr/lib/systemd/system/nodestrap.service
/usr/lib/systemd/system/nodestrap-boot-check.service
/usr/lib/systemd/system-preset/80-nodestrap.preset
/usr/lib/systemd/catalog/nodestrap.catalog
/usr/share/nodestrap
/usr/share/bash-completion/completions/nodestrap
/usr/share/zsh/site-functions/_nodestrap
/usr/share/fish/vendor_completions.d/nodestrap.fish
%doc /usr/share/man/man1/nodestrap*.1.gz
%doc /usr/share/doc/nodestrap
%license /usr/share/licenses/nodestrap

%changelog
* @RPM_DATE@ @MAINTAINER@ - @VERSION@-@RELEASE@
- Package nodestrap @VERSION@.
