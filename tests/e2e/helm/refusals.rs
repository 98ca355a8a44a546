//! What `check` says of a `[helm]` table that cannot work. No cluster is needed.

use super::*;

fn machine(keys: &str) -> Host {
    let host = Host::new(&format!("[helm.shop]\n{keys}")).with_env("PATH", HELM_4.folder());
    host.files.write("c/Chart.yaml", "name: c\nversion: 1.0.0");
    host.files.write("c/empty/README", "This is no chart.");
    host
}

#[test]
fn a_missing_program_chart_or_values_file_is_named() {
    machine("chart = 'c'").run("check").exits(0).says(&["helm.shop"]);
    machine("chart = 'c'")
        .with_env("PATH", "/nowhere")
        .run("check")
        .exits(2)
        .says(&["config.toml:2", "the program helm"]);
    machine("chart = 'c'\nenabled = false").with_env("PATH", "/nowhere").run("check").exits(0);
    for (keys, message) in [
        ("", "config.toml:1: helm.shop needs a chart"),
        ("chart = 'cilium/cilium'", "config.toml:2: cilium/cilium is no archive or folder on this machine"),
        ("chart = 'oci://me:hunter2@registry.test/c'", "config.toml:2: a URL is no archive"),
        ("chart = 'config.toml'", "config.toml: not a chart's archive"),
        ("chart = 'c/empty'", "c/empty: it has no Chart.yaml"),
        ("chart = 'c'\nvalues = ['gone.yaml']", "config.toml:3: gone.yaml: No such file"),
        ("chart = 'c'\nrelease = '--debug'", "config.toml:3: helm.shop.release: bad name"),
        ("chart = 'c'\n[helm.My_Shop]\nchart = 'c'", "config.toml:3: helm.My_Shop needs a release name"),
        (
            "chart = 'c'\n[helm.twin]\nchart = 'c'\nrelease = 'shop'",
            "helm.twin has the release and namespace of another",
        ),
        ("chart = 'c'\ntimeout = '0s'", "needs a timeout of at least 1s"),
    ] {
        machine(keys).run("check").exits(2).says(&[message]).never_says("hunter2");
    }
}

#[test]
fn a_fault_in_the_chart_or_the_values_is_named_with_its_line() {
    for (file, content, message) in [
        ("v.yaml", "# Values.\n- hunter2", "v.yaml:2: Helm needs a map"),
        ("v.yaml", "a: 1\nb: \"hunter2", "v.yaml:2: "),
        ("c/values.yaml", "a: 1\n b: 2", "c/values.yaml:2: "),
        ("c/Chart.yaml", "name: c", "c/Chart.yaml: it needs a name and a version"),
        ("c/requirements.yaml", "dependencies: [{name: d}]", "run helm dependency build"),
        ("c/crds/a.yaml", "", "c/crds/a.yaml: "),
        ("c/.helmignore", "a\n**/b", "c/.helmignore:2: Helm does not support **"),
    ] {
        let host = machine("chart = 'c'\nvalues = ['v.yaml']");
        host.files.write("v.yaml", "\n");
        host.files.write(file, content);
        host.run("check").exits(2).says(&[message]).never_says("hunter2");
    }
}

#[test]
fn a_chart_that_would_never_be_read_to_its_end_is_refused() {
    for (script, message) in [
        ("mkfifo c/pipe", "c/pipe: it is not a regular file"),
        ("ln -s . c/self", "Too many levels of symbolic links"),
        ("truncate -s 1G c/huge", "larger than the limit of 100 MiB"),
        ("truncate -s 101M c/huge && tar czf a c && rm -r c && mv a c", "larger than the limit of 100 MiB"),
    ] {
        let host = machine("chart = 'c'");
        assert!(
            Command::new("sh")
                .args(["-c", script])
                .current_dir(host.files.path(""))
                .status()
                .unwrap()
                .success()
        );
        host.run("check").exits(2).says(&[message]);
    }
}
