//! Templates that would give a wrong answer, overflow the stack or use up the memory.

use super::*;

fn elifs(count: usize) -> String {
    format!("{{% if false %}}{}{{% else %}}7{{% endif %}}x", "{% elif false %}".repeat(count))
}

fn chain(first: &str, link: &str, count: usize) -> String {
    format!("{{{{ {first}{} }}}}x", link.repeat(count))
}

#[test]
fn values_of_different_types_have_no_order() {
    for expression in ["5 <= '1'", "mtu > 1500", "1 < 2 < mtu", "none < 1", "1 in mtu", "mtu + 1"] {
        let host = offline("mtu: 9000", &map("it", &format!("x{{{{ {expression} }}}}")));
        host.with_env("NODESTRAP_VARS__MTU", "1400").run("check").exits(2).says(&["it.yaml.j2:6: "]);
    }
    let host = offline("", &map("it", "x{{ mtu | int > 1500 }}")).with_env("NODESTRAP_VARS__MTU", "1400");
    host.run("render").exits(0).says(&["a: xFalse"]);
}

#[test]
fn check_a_start_and_a_reload_agree_on_a_long_chain() {
    let lab = site();
    let host = online(&lab, "cp-1", "a: {}", &map("it", "x"));
    let mut agent = host.serve();
    for (text, rendered) in [
        (elifs(1000), Some("7x")),
        (chain("1", " + 1", 990), Some("991x")),
        (chain("(a", ".b", 980).replace(" }}", ") | default(3) }}"), Some("3x")),
        (elifs(2000), None),
        (chain("1", " + 1", 10_000), None),
        (chain("a", ".b", 10_000), None),
        (chain("a", " | string", 10_000), None),
        (chain("1", " if 0 else 1", 10_000), None),
        (chain("", "not ", 10_000).replace(" }}", "1 }}"), None),
        (chain("", "- ", 10_000).replace(" }}", "1 }}"), None),
    ] {
        host.files.write("manifests/it.yaml.j2", map("it", &text));
        agent.reload();
        let log = agent.log();
        let last = log.lines().rfind(|line| line.contains("reloaded")).unwrap();
        let runs = ["check", "run --once"].map(|command| host.run(command));
        match rendered {
            Some(rendered) => {
                runs.into_iter().for_each(|run| drop(run.exits(0)));
                assert_eq!((last, &*value(&lab, "it")), ("reloaded the configuration", rendered));
            }
            None => {
                let cause = ["it.yaml.j2:6: ", "the limit of 1000"];
                runs.into_iter().for_each(|run| drop(run.exits(2).says(&cause)));
                assert_has(last, &cause);
            }
        }
    }
}

#[test]
fn a_huge_list_is_refused_under_a_cap_of_512_mib() {
    let hundred = |name: &str| format!("[{}]", format!("{name},").repeat(100));
    let huge = format!(
        "{{% set s = 'x' * 8000000 %}}{{% set a = {} %}}{{% set b = {} %}}",
        hundred("s"),
        hundred("a")
    );
    for expression in [
        "b ~ ''",
        "'' ~ a",
        "([0] * 2000000000) ~ ''",
        "([s] * 1000) | length",
        "'{}'.format(b)",
        "'{:>2000000000}'.format(1)",
        "'%s' | format(b)",
        "b | join",
        "'-'.join(a)",
        "a | unique | length",
    ] {
        let host = offline(
            "",
            &format!("{huge}{}", map("it", &format!("{{{{ ({expression}) | string | length }}}}x"))),
        );
        let output = host.capped("check").output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && said.contains("limit"), "{expression}: {said}");
    }
}

#[test]
fn a_fault_that_no_sample_causes_is_an_error_after_a_use_of_the_facts_too() {
    for (text, cause) in [
        ("{{ cluster.dns_domain }}-{{ gone }}", "gone is undefined"),
        ("{{ domain }}-{{ site.gone }}", "site.gone is undefined"),
        ("{{ cluster.dns_domain | nosuch }}", "nosuch"),
        ("{{ broken }}", "gone is undefined"),
        ("{{ cluster.dns_domain }}\n  b: {{ 1 + 'a' }}", "+ cannot take a number and text"),
        ("{{ cluster.dns_domain }}\n  b: c: d", "once rendered"),
        ("{{ cluster.dns_domain }}\n---\nkind: ConfigMap", "apiVersion is missing"),
    ] {
        let variables =
            "{site: {}, domain: '{{ cluster.dns_domain }}', broken: '{{ cluster.version }}{{ gone }}'}";
        let host = offline(variables, &map("it", text));
        host.run("check").exits(2).says(&[cause]);
        host.run("run --once --timeout 5s").exits(2).says(&[cause]);
    }
    let branch = "{% if cluster.dns_domain == 'cluster.local' %}{{ gone }}{% endif %}";
    offline("", &map("it", branch)).run("check").exits(0).says(&["Warning: with those samples"]);
}

#[test]
fn a_replacement_character_in_a_valid_file_is_read() {
    let config = "vars.c = '\u{fffd}'\nvars_files = ['vars.yaml']\napply.all = { path = 'manifests', template = true }";
    let host = with_files(
        Host::new(config),
        "v: \u{fffd}",
        &map("it", "\u{fffd}{{ v }}{{ c }}{{ lookup('file', 'f') }}"),
    );
    host.files.write("f", "\u{fffd}");
    host.run("render").exits(0).says(&[&"\u{fffd}".repeat(4)]);
}
