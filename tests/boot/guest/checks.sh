# shellcheck shell=bash
# What the scenarios in the guests have in common.
grep -q systemd.firstboot=off /proc/cmdline || { echo "This script is for a test guest only." >&2; exit 1; }

passed=0

finish() {
    echo "$passed passed, $1 failed"
    exit "$1"
}

# check DESCRIPTION COMMAND...
check() {
    if "${@:2}" >/run/check.log 2>&1; then
        passed=$((passed + 1))
        echo "ok ${SECONDS}s $1"
    else
        echo "FAILED ${SECONDS}s $1"
        cat /run/check.log
        systemctl status nodestrap after-nodestrap --no-pager --full --lines=40
        systemctl status --failed --no-pager --full
        journalctl --no-pager --lines=20
        finish 1
    fi
}

soon() {
    local limit=$((SECONDS + ${patience:-240}))
    until "$@"; do
        ((SECONDS < limit)) || return 1
        sleep "${pause:-1}"
    done
}

not() { ! "$@"; }
property() { systemctl show --value --property "$1" "${2:-nodestrap}"; }
is() { [ "$(property "$1" "${3:-nodestrap}")" = "$2" ]; }
says() { property StatusText | grep -F -- "$1"; }
prints() { "${@:2}" | grep -F -- "$1"; }
