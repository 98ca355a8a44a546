//! Bad input, secrets, and text from a site.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

#[test]
fn bad_input_for_any_site_changes_none_even_if_that_site_is_offline() {
    let fleet = Fleet::of(3);
    fleet.set_release(2);
    let before = fleet.writes_from_laptop();
    fleet.laptop.files.write("sites/b/site.yaml", "site: [");
    fleet.laptop.files.write("sites/c/site.yaml", "site: c");
    fleet.sites[2].set_offline(true);
    let causes = [
        "b: error: sites/b/site.yaml:",
        "c: error: app.yaml:1: key is undefined",
        "bad for 2 sites, so no site was changed",
    ];
    fleet.run("push").exits(2).says(&causes);
    fleet.laptop.files.write("sites/README.md", "# Our sites");
    for (command, cause) in [
        ("push sites/a sites/README.md", "sites/README.md: it is no folder"),
        ("push sites/a sites/typo", "sites/typo: it does not exist"),
        ("rollback sites/a sites/typo", "sites/typo: it does not exist"),
        ("push sites/a --batch 1,0", "a batch needs at least one site"),
        ("push sites/a --max-failures few", "write a number of sites"),
        ("push --batch 2", "<SITE>"),
    ] {
        fleet.laptop.run(command).exits(2).says(&[cause]);
    }
    assert_eq!(fleet.writes_from_laptop(), before);
}

#[test]
fn an_edit_of_the_files_during_a_push_reaches_no_site() {
    let fleet = Fleet::of(2);
    fleet.set_release(2);
    let files = fleet.laptop.files.clone();
    fleet.sites[0].on_request(move |seen| {
        if seen.is_write() {
            files.write("app.yaml", MAP.replace("{{ release }}", "unchecked"));
        }
        Fault::None
    });
    fleet.run("push").exits(0);
    assert_eq!(fleet.releases(), "2 2");
}

/// All that its Secrets hold, decoded and unpacked.
fn stored_secrets(site: &Site) -> String {
    let secrets = site.list("/api/v1/secrets");
    let values = secrets.iter().flat_map(|secret| secret["data"].as_object().into_iter().flatten());
    let text = |(key, value): (&String, &Value)| {
        let bytes = BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
        if key.ends_with(".gz") {
            std::io::read_to_string(flate2::read::GzDecoder::new(&bytes[..])).unwrap()
        } else {
            String::from_utf8(bytes).unwrap()
        }
    };
    values.map(text).collect()
}

#[test]
fn one_sites_secrets_never_reach_another() {
    let fleet = Fleet::of(3);
    let files = &fleet.laptop.files;
    let token = |site: &str| format!("token-of-site-{site}");
    files.write("password", vault::PASSWORD);
    files.write(
        "app.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {token: '{{ token }}'}}",
    );
    for site in &fleet.sites {
        files.write(
            &format!("sites/{}/site.yaml", site.name),
            vault::encrypt(format!("token: {}", token(site.name))),
        );
    }
    fleet.set_release(2);
    let push = "push --batch 100% --vault-password-file password -vv";

    let before = fleet.writes_from_laptop();
    fleet
        .run(&format!("{push} --kubeconfig sites/a/kubeconfig"))
        .exits(2)
        .says(&["it would send all these sites to one cluster"]);
    let own = std::fs::read(files.path("sites/c/kubeconfig")).unwrap();
    files.write("sites/c/kubeconfig", std::fs::read(fleet.sites[0].file("admin.conf")).unwrap());
    fleet
        .run(push)
        .exits(2)
        .says(&["sites/c/kubeconfig: it leads to the same cluster as sites/a/kubeconfig"]);
    assert_eq!((fleet.writes_from_laptop(), &fleet.sites[0].active()["number"]), (before, &json!(1)));

    files.write("sites/c/kubeconfig", own);
    fleet.run(push).exits(0).never_says("token-of").never_says(&BASE64_STANDARD.encode("token-of-"));
    for site in &fleet.sites {
        let stored = stored_secrets(site);
        for other in &fleet.sites {
            let forms = [token(other.name), BASE64_STANDARD.encode(token(other.name))];
            assert_eq!(forms.map(|form| stored.contains(&form)), [site.name == other.name; 2]);
        }
    }
}

#[test]
fn text_from_a_site_stays_text_in_the_terminal_and_in_the_json() {
    const HOSTILE: &str = "x\u{1b}[2J\u{9b}2J\u{202e}\r\nb: updated\"";
    let mut fleet = Fleet::of(1);
    let site = &mut fleet.sites[0];
    site.agent.take().unwrap().stop();
    let condition = json!({ "type": "Bootstrapped", "status": "False", "reason": "Blocked", "message": format!("apply.app: {HOSTILE}") });
    site.patch(&format!("{NODES}/cp-1/status"), json!({ "status": { "conditions": [condition] } }));
    let failed = json!({ "generation": 1, "version": HOSTILE, "step": HOSTILE, "cause": HOSTILE });
    let report = json!({ "generation": 1, "version": HOSTILE, "origin": HOSTILE, "outdated": [HOSTILE], "failed": failed });
    site.annotate("cp-1", "nodestrap/site", Some(&report.to_string()));
    site.annotate(
        "cp-1",
        "nodestrap/agent",
        Some(&json!({ "version": HOSTILE, "format": 2, "service": true }).to_string()),
    );

    let escaped = json!(HOSTILE).to_string();
    for command in ["push", "fleet", "status", "explain"] {
        for flag in ["", "--json"] {
            let finished = fleet.run(&format!("{command} {flag}")).exits(1).never_says("\nb: updated");
            let all = format!("{}{}", finished.stdout, finished.stderr);
            assert!(
                all.contains("[2J") && all.chars().all(|c| c == '\n' || (' '..='~').contains(&c)),
                "{command}: {all:?}"
            );
            assert!(
                flag.is_empty() || finished.json().to_string().contains(&escaped[1..escaped.len() - 1]),
                "{all}"
            );
        }
    }
}
