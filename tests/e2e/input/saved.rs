//! Each format that we read, as editors save it and as people type it.

use crate::configuration::as_saved;
use crate::lab::*;

struct Format {
    file: &'static str,
    /// It has `TRUE` where a boolean stands, and a `~` for each space that a person may get wrong.
    text: &'static str,
    command: &'static str,
    /// The spellings of true that its own tool takes. The first is the clean one.
    spellings: &'static [&'static str],
}

const CONFIG: &str = "vars_files = ['vars.yaml']\napply.a = { path = 'm', template = true }\napply.b.path = 'plain'\n\
    patch.p = { resource = 'deployment/a', path = 'patch.yaml' }\n";
const YAML: &[&str] = &["true", "True", "TRUE", "yes", "On"];

const FORMATS: [Format; 8] = [
    Format {
        file: "conf.d/site.toml",
        text: "[vars]\ncity~=~'Besançon'\n~~is_edge = TRUE~# é\n",
        command: "render",
        spellings: &["true"],
    },
    Format {
        file: "vars.yaml",
        text: "site:\n~~name:~Łódź\n  is_open: TRUE~# é\n",
        command: "render",
        spellings: YAML,
    },
    Format {
        file: "m/a.yaml.j2",
        text: "apiVersion: v1\nkind:~ConfigMap\nmetadata: {name: a}\nimmutable: TRUE\ndata:\n{%~if site.is_open and is_edge~%}\n\
            ~~a: é {{~city }} {{ site.name }}\n{% endif %}\n  b: |\n    one\n    two\n",
        command: "render",
        spellings: YAML,
    },
    Format {
        file: "plain/b.yaml",
        text: "apiVersion: v1\nkind: ConfigMap\nmetadata:\n~~name:~b\n  finalizers:\n  -~a/b\nimmutable: TRUE~\ndata:\n  a: |\n    é\n    b\n",
        command: "render",
        spellings: YAML,
    },
    Format {
        file: "plain/c.json",
        text: "{\"apiVersion\":~\"v1\", \"kind\": \"ConfigMap\",\n~~\"metadata\": {\"name\": \"c\"}, \"immutable\": TRUE, \"data\": {\"a\": \"é\"}}",
        command: "render",
        spellings: YAML,
    },
    Format {
        file: "patch.yaml",
        text: "spec:\n~~paused:~TRUE\n  a: é\n",
        command: "render patch.p",
        spellings: YAML,
    },
    Format {
        file: "hosts.ini",
        text: "[masters]~\na\n[nodes]\n~a~openshift_schedulable=TRUE~owner=Zoë\n",
        command: "import hosts.ini",
        spellings: &["true", "True", "YES", "on", "1"],
    },
    Format {
        file: "host_vars/a.yml",
        text: "owner: Zoë\nopenshift_node_labels:\n~~a:~b\nopenshift_schedulable: TRUE~\n",
        command: "import hosts.ini",
        spellings: YAML,
    },
];

fn clean(format: &Format) -> String {
    format.text.replace('~', " ").replace("TRUE", "true")
}

/// Runs `check` on each format, with the result of the clean files and a way to try another content.
fn for_each_format(check: impl Fn(&Format, &str, &dyn Fn(&[u8]) -> Finished)) {
    let host = Host::new(CONFIG);
    for format in &FORMATS {
        FORMATS.iter().for_each(|format| drop(host.files.write(format.file, clean(format))));
        let run = |content: &[u8]| {
            host.files.write(format.file, content);
            let mut finished = host.run(format.command);
            finished.stdout = finished.stdout.lines().filter(|line| !line.starts_with('#')).collect();
            finished
        };
        check(format, &run(clean(format).as_bytes()).exits(0).stdout, &run);
    }
}

#[test]
fn a_byte_order_mark_crlf_and_accents_change_nothing() {
    for_each_format(|format, expected, run| {
        for saved in as_saved(&clean(format)) {
            assert_eq!(run(&saved).exits(0).stdout, expected, "{}", format.file);
        }
    });
}

#[test]
fn a_byte_that_is_not_utf_8_is_named_with_its_line() {
    for_each_format(|format, _, run| {
        let saved = [b"\n# caf\xe9 in Latin-1\n", clean(format).as_bytes()].concat();
        run(&saved).exits(2).says(&[&format!("{}:2: this is not UTF-8", format.file)]);
    });
}

#[test]
fn each_spelling_of_true_counts_or_is_named() {
    for_each_format(|format, expected, run| {
        let spelt = |word| run(format.text.replace('~', " ").replace("TRUE", word).as_bytes());
        for word in format.spellings {
            assert_eq!(spelt(word).exits(0).stdout, expected, "{} with {word}", format.file);
        }
        for word in YAML.iter().filter(|_| format.spellings == ["true"]).skip(1) {
            spelt(word).exits(2).says(&["site.toml:3: for is_edge, write true or false"]);
        }
    });
}

#[test]
fn a_tab_or_a_no_break_space_changes_nothing_or_is_named_with_its_line() {
    for_each_format(|format, expected, run| {
        for (odd, name) in [("\t", "tab"), ("\u{a0}", "no-break space")] {
            for (at, _) in format.text.match_indices('~') {
                let (before, after) = (&format.text[..at], &format.text[at + 1..]);
                let text = format!("{before}{odd}{after}").replace('~', " ").replace("TRUE", "true");
                let (finished, line) = (run(text.as_bytes()), before.matches('\n').count() + 1);
                let is_named = finished.stderr.contains(&format!("{}:{line}", format.file))
                    && finished.stderr.contains(name);
                assert!(
                    is_named || finished.stdout == expected,
                    "{text:?}: {}{}",
                    finished.stdout,
                    finished.stderr
                );
            }
        }
    });
}

#[test]
fn an_accent_in_latin_1_is_named_where_it_would_reach_the_cluster() {
    for_each_format(|format, expected, run| {
        let latin = Vec::from_iter(clean(format).chars().map(|c| u8::try_from(c).unwrap_or(b'\xe9')));
        let finished = run(&latin);
        let is_named = finished.stderr.contains(format.file) && finished.stderr.contains("not UTF-8");
        assert!(
            is_named || finished.stdout == expected,
            "{}: {}{}",
            format.file,
            finished.stdout,
            finished.stderr
        );
    });
}
