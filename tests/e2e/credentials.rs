//! The client certificate's dates.

use crate::lab::*;

const DAY: i64 = 86_400;

#[test]
fn its_end_is_shown_and_warned_of_thirty_days_ahead() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    for (days, warns) in [(31, false), (29, true)] {
        let (kubeconfig, [_, end]) = lab.dated_kubeconfig([-DAY, days * DAY]);
        let host = lab.host("cp-1", QUICK).using(&kubeconfig);
        let (mut agent, warning) = (host.start("run"), format!("the client certificate expires on {end}"));
        assert_eq!(agent.await_ready().contains(&warning), warns);
        assert_eq!(host.run("status --json").exits(0).json()["credentials_expire"], *end);
        host.run("status").says(&[&end]);
        let explained = host.run("explain").exits(warns.into()).stdout;
        assert_eq!(explained.contains("credentials-expiring") && explained.contains(&warning), warns);
        assert_eq!(host.run("fleet").exits(0).stdout.contains(&warning), warns);
        assert_eq!(agent.stop().stderr.matches(&warning).count(), usize::from(warns));
    }
}

#[test]
fn its_expiry_is_named_also_when_the_server_cannot_be_reached() {
    let lab = Lab::prepare(&V1_34);
    let (kubeconfig, [_, end]) = lab.dated_kubeconfig([-2 * DAY, -DAY]);
    let status = lab.host("cp-1", "").using(&kubeconfig).start("run").await_status("api waiting");
    assert_has(&status, &["Connection refused", &format!("the client certificate expired on {end}")]);
}

#[test]
fn once_it_has_passed_or_before_it_has_begun_it_is_the_cause() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    for (seconds, code, words, date) in [
        ([-2 * DAY, -DAY], "credentials-expired", "the client certificate expired on", 1),
        ([DAY, 2 * DAY], "clock-behind", "the client certificate is not valid before", 0),
    ] {
        let (kubeconfig, dates) = lab.dated_kubeconfig(seconds);
        let (host, cause) = (lab.host("cp-1", QUICK).using(&kubeconfig), format!("{words} {}", dates[date]));
        let mut agent = host.start("run");
        // The status line has the cause as a warning even before the server has answered.
        let status = agent.await_status(&format!("Unauthorized, because {cause}"));
        assert_has(&status, &[["a clock is behind", "kubeadm certs renew"][date]]);
        agent.await_log(&cause);
        assert_eq!(host.step("api")["code"], "api-unauthorized");
        let found = host.run("explain --json").exits(1).json();
        assert_eq!(found["findings"][0]["code"], code);
        assert_has(found["findings"][0]["cause"].as_str().unwrap(), &[&cause]);

        std::fs::rename(lab.dated_kubeconfig([-DAY, 90 * DAY]).0, kubeconfig).unwrap();
        assert!(!agent.await_ready().contains("certificate"));
    }
}
