//! Where variables come from, what a fault says, and what a reload changes.

use std::fs;

use super::*;

#[track_caller]
fn assert_gives(host: &Host, expected: &str) {
    host.run("render").exits(0).says(&[&format!("\n  a: {expected}\n")]);
}

#[test]
fn a_later_source_of_variables_wins() {
    let config = CONFIG.replace("['vars.yaml']", "['vars.yaml', 'later.json']")
        + "[vars]\nc = 3\nD = 3\nday = 2026-01-02";
    let variables = "a: 1\nb: 1\nc: 1\nall: '{{ a }}-{{ b }}-{{ c }}-{{ D }}-{{ e }}-{{ day }}'";
    let host = with_files(Host::new(&config), variables, &map("it", "{{ all }}"));
    host.files.write("later.json", r#"{"b": 2, "c": 2}"#);
    assert_gives(
        &host.with_env("NODESTRAP_VARS__D", "4").with_env("NODESTRAP_VARS__E", "1.20"),
        "1-2-3-4-1.20-2026-01-02",
    );
}

#[test]
fn only_a_step_that_asks_for_it_is_rendered() {
    let host = offline("x: 1", &map("it", "'{{ x }}'"));
    host.configure(CONFIG.replace("template = true", "template = false"));
    host.run("check").exits(2).says(&["its .j2 files need template = true"]);
    host.files.write("manifests/plain.yaml", map("plain", "'{{ x }}'"));
    assert_gives(&host, "'{{ x }}'");
    host.configure(CONFIG);
    host.run("render all").exits(0).says(&["name: it", "name: plain"]).never_says("{{");
    host.run("render other").exits(2).says(&["they are apply.all"]);
}

#[test]
fn a_fault_is_named_with_its_file_and_line() {
    let variables = "x: 1\nvia: '{{ gone }}'\nloop_a: '{{ loop_b }}'\nloop_b: '{{ loop_a }}'\nsealed: !vault |\n  $ANSIBLE_VAULT;1.1\n";
    for (text, cause) in [
        ("{{ gone }}", "it.yaml.j2:6: gone is undefined"),
        ("{% if gone %}{% endif %}", "it.yaml.j2:6: gone is undefined"),
        ("{{ gone.deeper | upper }}", "it.yaml.j2:6: gone.deeper is undefined"),
        (r#"{{ {'a': 1}.a }}{{ x["b"][0].c }}"#, "it.yaml.j2:6: x['b'][0].c is undefined"),
        ("{{ inventory_hostname }}", "it.yaml.j2:6: inventory_hostname is undefined"),
        ("{{ via }}", "it.yaml.j2:6: via is undefined, as at vars.yaml:2: gone is undefined"),
        ("{{ x | shout }}", "it.yaml.j2:6: the filter shout is unknown"),
        ("{{ x is loud }}", "it.yaml.j2:6: the test loud is unknown"),
        ("{{ x | }}", "it.yaml.j2:6: not valid Jinja"),
        ("{{ loop_a }}", "vars.yaml:3: loop_a refers to itself"),
        ("{{ sealed }}", "vars.yaml:5: sealed: only vaults of the formats"),
        ("{{ lookup('file', 'none') }}", "it.yaml.j2:6: cannot look up none"),
        ("{{ lookup('pipe', 'id') }}", "it.yaml.j2:6: only the lookups env, file, template and vars"),
        ("{% include 'part' %}", "part:2: gone is undefined"),
        (
            "{% for n in range(9) %}\n    {{ n }}\n{% endfor %}\n  b: c: d",
            "it.yaml.j2:9: once rendered, not valid YAML",
        ),
    ] {
        let host = offline(variables, &map("it", text));
        host.files.write("manifests/part", "\n{{ gone }}");
        host.run("check").exits(2).says(&[cause]);
    }
}

#[test]
fn what_a_lookup_or_an_unsafe_value_holds_is_never_rendered() {
    let variables =
        "read: \"{{ lookup('file', 'note') }}\"\nagain: '{{ [read] }}'\nraw: !unsafe '{{ 6 * 7 }}'";
    let host = offline(variables, &map("it", "x {{ again[0] }} {{ raw }}"));
    host.files.write("files/note", "{{ 7 * 7 }}\n");
    assert_gives(&host, "x {{ 7 * 7 }} {{ 6 * 7 }}");
}

#[test]
fn work_and_output_past_the_limits_are_refused() {
    let doubling = String::from_iter(
        (1..19).map(|n| format!("v{n}: '{}'\n", format!("{{{{ v{} }}}}", n - 1).repeat(8))),
    );
    for text in [
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        "{% for a in range(9999) %}{{ 'x' * 99999 }}{% endfor %}",
        "{{ 'x' * 99999999999 }}",
        "{{ range(99999999999) | list }}",
        "{{ ([0] * 99999999999) | join }}",
        "{{ 'x' | indent(99999999999, true) }}",
        "{{ '%99999999999s' | format('x') }}",
        "{{ ('x' * 99999) | replace('x', 'y' * 99999) }}",
        "{% set ns = namespace(s='x') %}{% for a in range(99) %}{% set ns.s = ns.s ~ ns.s %}{% endfor %}",
        "{% set ns = namespace(l=[]) %}{% for a in range(99999) %}{% set ns.l = [ns.l] %}{% endfor %}{{ ns.l }}",
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% include 'it.yaml.j2' %}",
        "{{ lookup('template', 'it.yaml.j2') }}",
        "{{ lookup('file', '/dev/zero') }}",
        r"{{ ('a' * 99 ~ 'b') is match('(a|aa)+\\1$') }}",
        "{{ v18 }}",
    ] {
        let run = offline(&format!("v0: x\n{doubling}"), &map("it", text)).run("check");
        assert_eq!(run.code, Some(2), "{text}: {}", run.stderr);
        run.says(&[".yaml"]);
    }
}

#[test]
fn files_as_people_save_them_give_the_same_objects() {
    let (variables, template) = (
        "# é\nsite: Malmö\nlines: |\n  x\n  y\n",
        map("it", "{% if true %}\n    {{ site }}-{{ lines.split('\\n') | join }}\n{% endif %}"),
    );
    let utf16 =
        |text: &str| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    let forms: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.trim_end().into(),
        utf16,
    ];
    for form in forms {
        let host = offline("", "");
        host.files.write("vars.yaml", form(variables));
        host.files.write("manifests/it.yaml.j2", form(&template));
        assert_gives(&host, "Malmö-xy");
    }
    let host = offline("", &template);
    host.files.write("vars.yaml", b"lines: x\nsite: Malm\xf6\n");
    host.run("check").exits(2).says(&["vars.yaml:2: this is not UTF-8"]);
}

#[test]
fn what_render_prints_is_what_is_applied() {
    let lab = site();
    let awkward = "text: [y, '1e3', '0o7', 'on', '', ' a', \"two\\nlines\\n\", \"\\e[2J\", 'é: #']";
    let data = "x\n{% for item in text %}\n  k{{ loop.index }}: {{ item | to_json }}\n{% endfor %}";
    let host = online(&lab, "cp-1", awkward, &map("it", data));
    host.configure(format!("{CONFIG}patch.more = {{ resource = 'cm/it', template = true, patch.data.more = '{{{{ text[0] }}}}' }}"));
    let rendered = host.run("render").exits(0).never_says("\u{1b}").stdout;
    assert_eq!(lab.requests(), [""; 0]);
    host.bootstrap();
    let file = host.files.write("rendered.yaml", rendered);
    let read: serde_json::Value =
        lab.kubectl(&["create", "--dry-run=client", "-ojson", "-f", file.to_str().unwrap()]).parse().unwrap();
    assert_eq!(read["data"], lab.get(&format!("{CONFIGMAPS}/it"))["data"]);
    assert_eq!((&read["data"]["more"], read["data"].as_object().unwrap().len()), (&"y".into(), 11));
}

#[test]
fn a_new_value_and_a_reload_change_exactly_the_objects_that_use_it() {
    let lab = site();
    let maps = [("direct", "{{ x }}"), ("through", "{{ via }}"), ("other", "{{ y }}"), ("fixed", "text")];
    let host = online(
        &lab,
        "cp-1",
        "x: old\ny: same\nvia: '{{ x | upper }}'",
        &maps.map(|(name, text)| map(name, text)).join("---\n"),
    );
    let mut agent = host.serve();
    lab.clear_audit();
    host.files.write("vars.yaml", "x: new\ny: same\nvia: '{{ x | upper }}'\nunused: 1");
    agent.reload();
    agent.await_ready();
    let mut written = Vec::from_iter(
        lab.object_writes().iter().map(|write| write.split(['/', '?']).nth(6).unwrap().to_owned()),
    );
    written.sort();
    assert_eq!(written, ["direct", "through"]);
    assert_eq!(maps.map(|(name, _)| value(&lab, name)), ["new", "NEW", "same", "text"]);
}

#[test]
fn a_failed_render_changes_nothing_and_the_old_configuration_goes_on_guarding() {
    let lab = site();
    let host = online(&lab, "cp-1", "x: old\ny: old", &map("it", "{{ x }}"));
    host.files.write("manifests/last.yaml", map("last", "{{ y }}"));
    let mut agent = host.serve();
    let written = lab.writes();
    host.files.write("vars.yaml", "x: new");
    agent.reload();
    agent.await_log("the old configuration stays in force: manifests/last.yaml:6: y is undefined");
    host.run("run --once").exits(2);
    assert_eq!(lab.writes(), written);
    lab.delete(&format!("{CONFIGMAPS}/it"));
    until("the repair", || lab.exists(&format!("{CONFIGMAPS}/it")));
    assert_eq!(value(&lab, "it"), "old");
}

#[test]
fn a_step_whose_templates_give_nothing_holds_and_deletes_nothing() {
    let lab = site();
    let host =
        online(&lab, "cp-1", "wanted: yes", &format!("{{% if wanted %}}\n{}{{% endif %}}\n", map("it", "b")));
    host.bootstrap();
    fs::write(host.files.path("vars.yaml"), "wanted: no").unwrap();
    host.bootstrap().says(&["apply.all: its template renders no object here"]);
    assert_eq!(value(&lab, "it"), "b");
}
