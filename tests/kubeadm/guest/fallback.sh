# shellcheck shell=bash
# An update of an A/B machine that fails. The two images differ in /etc/nodestrap, and share the cluster's data.

install_image_b() {
    cp -a /etc/nodestrap /srv/image-a
    # After the boot, the emulated control plane can take a minute to start the new pod.
    release /etc/nodestrap 7 crash "health.timeout = '2m'" "health.rollback = false"
    echo BOOT_CHECK_TIMEOUT=2m >>/etc/default/nodestrap
}

image_b_fails() {
    check "image B: its files become the site's, and fail" soon history_has \
        '.[-1] | .version == "7" and .origin == "node cp-1" and .active and .outcome == "failed"'
    check "image B: the boot check fails" soon is ActiveState failed nodestrap-boot-check
    check "image B: it is not marked as good" is ActiveState inactive bless-boot
    check "image B: the dependent has not started" is ExecMainStartTimestampMonotonic 0 after-nodestrap
    echo BOOT_CHECK_TIMEOUT=10s >>/etc/default/nodestrap
    check "image B: boot-complete.target still cannot be reached" not systemctl start boot-complete.target
    check "image B: the check gives the cause" soon prints "exit code 3" journalctl --boot --unit nodestrap-boot-check
}

fall_back_to_image_a() {
    rm -r /etc/nodestrap
    mv /srv/image-a /etc/nodestrap
    sed -i /BOOT_CHECK_TIMEOUT/d /etc/default/nodestrap
}

image_a_recovers() {
    dependent_follows
    check "image A: its files are the site's again" history_has '.[-1] | .version == "1" and .active and .outcome == "ready"'
    check "image A: the journal warns of that" prints version journalctl --boot MESSAGE_ID=27b9d4e5c8a04f13b6e0a7f2953c1d68
    check "image A: it is marked as good" soon is ActiveState active bless-boot
    is_truly_ready fallback
}
