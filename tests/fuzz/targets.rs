//! Each parser with its samples, and what must hold for whatever it takes. What fuzzing has found is among the samples.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::api::wire::object::Object;
use crate::config::field::Ignore;
use crate::config::{Config, JsonPath};
use crate::input::yaml::{self, Dialect};
use crate::input::{Budget, Place};
use crate::scheduling::label::Labels;
use crate::scheduling::machineset::MachineSet;
use crate::scheduling::owned::Owned;
use crate::scheduling::selector::Selector;
use crate::scheduling::taint::{Taint, TaintPattern};
use crate::site::migration::RecordSecret;
use crate::site::store::{self, SiteSecret};
use crate::{ansible, template};

/// What the parser made of the text, or its refusal.
type Outcome = Result<String, String>;

pub struct Target {
    pub samples: &'static [&'static str],
    pub words: &'static [&'static str],
    pub check: fn(&str) -> Outcome,
}

/// What is printed reads back as the same.
fn round_trip<T: FromStr<Err = String> + Display + PartialEq + Debug>(text: &str) -> Result<T, String> {
    let parsed: T = text.parse()?;
    assert_eq!(parsed.to_string().parse().as_ref(), Ok(&parsed));
    Ok(parsed)
}

pub static YAML: Target = Target {
    samples: &[
        "a: &x {k: 0644, y: [1.5, -, \"hunter2\"]}# c\nb:\n  <<: *x\n  ? c\n  : - !!binary aGk=\n    - 'hunter2'\n",
        "%YAML 1.1\n---\n- |+2\n    hunter2\n\n- >-\n  a\n  b\n- !vault x\n- !unsafe \"\\u00e9\\n\"\n...\n---\n1:30: 0x1F",
        "{\"a\": [1e3, 18446744073709551606, 18446744073709551616, \"hunter2\", null]}\n{\"b\": {}}",
        "a: \"b\\Lc\\_\"\n\"\\_\": \"\\N\\n\"",
    ],
    words: &[
        ": ", ":", "- ", "-", "? ", "[", "]", "{", "}", ",", "&x ", "*x", "<<: ", "|", ">", "!", "!!int ",
        "!!float ", "\n---\n", "\n...\n", "\n  ", "%TAG ! a", "~", "yes", ".5", "_", "e", "0b", "\\x", "\\U",
        "\\_", "\\L", "\\t", "\\r", ".inf",
    ],
    check: |text| {
        let file = Place::named("");
        let read = |text, dialect| yaml::read(text, dialect, &file, &Budget::default());
        let results =
            [Dialect::Ansible, Dialect::Variables, Dialect::Kubernetes].map(|dialect| read(text, dialect));
        for error in results
            .iter()
            .filter_map(|result| result.as_ref().err())
            .chain(&yaml::outlined(text, &file).err())
        {
            assert!(!error.cause.contains("hunter2") && error.place.line_number().is_some(), "{error}");
        }
        let [.., documents] = results;
        let values =
            Vec::from_iter(documents.map_err(|error| error.cause)?.into_iter().map(|(_, value)| value));
        let object = json!({ "a": values });
        // It refuses what lies too deep.
        if let Ok(rendered) = template::to_yaml(&object) {
            match yaml::read(&rendered, Dialect::Kubernetes, &file, &Budget::default()) {
                Ok(again) => assert_eq!(again, [(1, object.clone())]),
                Err(error) => assert!(error.cause.contains("limit"), "{error} in {rendered}"),
            }
        }
        Ok(object.to_string())
    },
};

pub static INVENTORIES: Target = Target {
    samples: &[
        "[kube_control_plane]\na[01:03] node_labels=\"{'a': 'b'}\"\n[kube_node:children]\nkube_control_plane\n[all:vars]\nnode_taints=['t:NoSchedule']",
        "[masters]\nm:22 openshift_schedulable=True\n[nodes]\nm\n[a:c] openshift_node_group_name=node-config-infra-crio # c",
        "[nodes]\na openshift_node_labels='{\"region\": \"infra\"}' openshift_hostname=A.b\n[nodes:vars]\nopenshift_release=3.9",
        "a kubernetes_role=master kubernetes_allow_pods_on_master=no\nb kubernetes_role=node",
        "all:\n  vars: {nvidia_gpu_nodes: [a], nvidia_accelerator_enabled: yes}\n  children:\n    kube_node:\n      hosts:\n        a: {node_labels: {x: 1}}\n    calico_rr: {hosts: b}",
        "{\"_meta\": {\"hostvars\": {\"a\": {\"node_taints\": [\"a=b:NoExecute\"]}}}, \"kube_node\": {\"hosts\": [\"a\"]}}",
    ],
    words: &[
        "[",
        "]",
        ":",
        "=",
        ",",
        "{",
        "}",
        "(",
        ")",
        "[0:9]",
        "[a:c:2]",
        ":vars]",
        ":children]",
        "\n[all]\n",
        "\n[ungrouped]\n",
        "{{ a }}",
        "!vault ",
        "None",
        "True",
        ".",
        "-",
        "/",
        "kube_node",
        " ansible_group_priority=",
        " kube_override_hostname=",
        " node_labels=",
        " openshift_node_groups=",
        " openshift_hosted_infra_selector=",
        "node-role.kubernetes.io/master",
        "node-role.kubernetes.io/infra",
    ],
    check: |text| {
        let config = ansible::import_text(text).map_err(|error| error.cause)?;
        // Two hosts with one node name can contradict each other. Nothing else may keep it from loading.
        if let Err(error) = Config::parse(&config, &Place::named("")) {
            assert!(
                error.cause.starts_with("nodes.") && error.cause.contains(", which "),
                "{error} in {config}"
            );
        }
        Ok(config.lines().filter(|line| !line.starts_with('#')).rev().collect())
    },
};

pub static SELECTORS: Target = Target {
    samples: &["zone in (a, b),!spot", "x.io/a!=b,c>3,d<4", "a==b,e,f notin (g)", "a=b, c="],
    words: &[",", "=", "==", "!=", "!", "<", ">", "(", ")", " in ", " notin ", "/", ".", "a"],
    check: |text| {
        let labels = round_trip::<Labels>(text);
        let selector = round_trip::<Selector>(text)?;
        for requirement in &selector.0 {
            requirement.admits(requirement.example().as_deref());
        }
        assert!(labels.is_err() || labels.is_ok_and(|labels| selector.matches(&labels)));
        Ok(selector.to_string())
    },
};

pub static TAINTS: Target = Target {
    samples: &["a=b:NoSchedule", "x.io/a:NoExecute", "a=", "a=c:NoSchedule,b:PreferNoSchedule, c:NoExecute"],
    words: &["=", ":", ",", "/", ".", "-", "NoSchedule", ":NoExecute", "a"],
    check: |text| {
        let spec = json!([{ "key": "a", "value": "b", "effect": "NoSchedule" }]);
        let set = |entries: &[String], owned| MachineSet::new(Some(&spec), Some(&entries.join(",")), owned);
        let given = set(&[text.into()], Owned::default());
        if let Some((entries, owned)) = given.mirrored("cp-1") {
            assert_eq!(set(&entries, owned).mirrored("cp-1"), None);
        }
        let repaired = set(&given.repaired(), Owned::default());
        assert!(
            repaired.missing().count() == 0
                && !repaired.entries.iter().any(|entry| repaired.is_at_odds(entry))
        );

        let pattern = round_trip::<TaintPattern>(text)?;
        assert_eq!(
            round_trip::<Taint>(text).is_ok_and(|taint| pattern.matches(&taint)),
            pattern.effect.is_some()
        );
        Ok(pattern.to_string())
    },
};

/// JSONPath, and the paths of `ignore`.
pub static PATHS: Target = Target {
    samples: &[
        "{.a[?(@.b==\"c\")].d}=e",
        "jsonpath='{.a[-1].x\\.y[*]}'",
        ".a[0]['b'].*",
        "deployment/web:spec.containers[name=web,port=\"a b\"].env[*]",
        "data[\"a.b\"][3]",
        "a[x=1,\"b c\"=2]",
    ],
    words: &[
        "{",
        "}",
        ".",
        "[",
        "]",
        "[?(@",
        ")]",
        "==",
        "=",
        "*",
        ",",
        ":",
        "/",
        "a",
        "-9223372036854775808",
        "\\u00e9",
    ],
    check: |text| {
        let field = text.parse::<Ignore>().map(|ignore| {
            assert_eq!(
                ignore.path.to_string().parse::<Ignore>().map(|again| again.path),
                Ok(ignore.path.clone())
            );
            ignore.path.to_string()
        });
        let object = json!({ "a": [{ "b": "c", "d": "e" }, { "b": { "c": 1 }, "x.y": [null, 1.5] }] });
        text.parse::<JsonPath>().map(|path| format!("{:?} {}", path.check(&object), path.path)).or(field)
    },
};

/// `nodestrap/owned`, `nodestrap/replaced` the site's head, a page of its inventory, and a record of format 1.
pub static RECORDS: Target = Target {
    samples: &[
        r#"{"version":1,"claims":[{"step":"infra","agent":"a","labels":{"b":"c"},"taints":["a=b:NoSchedule"],"policy":"0"}]}"#,
        r#"{"version":1,"labels":{"pool":{"was":"db","now":"gpu"}},"taints":{"a:NoSchedule":{"was":"","now":"b"}}}"#,
        r#"{"format":1,"version":"a","revision":0,"agent":"a","complete":true,"everComplete":true,"superseded":["b"],"carried":{"a":"a"},"mayPrune":{"b":["a"]},"objects":{"apps/Deployment/a/b":{"api":"v1","marks":["c"],"stamp":["d",1],"gone":5}},"adopted":{"uid":"a","chart":"b"}}"#,
        r#"{"format":2,"generations":[{"number":1,"digest":"a","version":"1.2","origin":"node a","time":"t","facts":{"all":{"a":"b"},"used":{"a":null}},"wasReady":true,"parts":{"prefix":"p","count":1,"checksum":"c"}}],"seen":["a"],"failed":{},"highestVersion":"2","revisions":{"apply.a":1},"factSets":[],"machines":{"m":{"digest":"a","source":null,"isBlocked":false,"process":"p","serial":1}}}"#,
        r#"{"format":2,"objects":{"apps/Deployment/a/b":{"step":"apply.a","api":"v1","marks":["c"],"stamp":["d",1],"gone":5}}}"#,
    ],
    words: &[
        "{",
        "}",
        "[",
        "]",
        ",",
        ":",
        "/",
        "null",
        "true",
        "\"a\":1,",
        "\"version\":2,",
        "\\u0000",
        "\\ud800",
        "a",
    ],
    check: |text| {
        let owned = [Owned::parse(Some(text)), Owned::default().with_replaced(Some(text))];
        let readable = Vec::from_iter(owned.iter().filter(|owned| owned.unreadable.is_none()));
        for owned in &readable {
            let again =
                Owned::parse(owned.render().as_deref()).with_replaced(owned.replaced.render().as_deref());
            assert_eq!(again, **owned);
        }
        let secret =
            json!({ "type": "nodestrap/record", "data": { "record.json": BASE64_STANDARD.encode(text) } });
        for name in ["nodestrap.site", "nodestrap.inventory.0"] {
            let data = json!({ "content.json": BASE64_STANDARD.encode(text) });
            let secret = json!({ "metadata": { "name": name }, "type": "nodestrap/site", "data": data });
            if let Ok(content) = SiteSecret::of(&Object(secret)).content {
                assert!(
                    SiteSecret::of(&Object(content.to_secret(&store::address(name)))).content == Ok(content)
                );
                return Ok(text.into());
            }
        }
        match RecordSecret::of(&Object(secret)).record {
            Ok(record) => Ok(format!("{record:?}")),
            Err(cause) if readable.is_empty() => Err(cause.to_string()),
            Err(_) => Ok(format!("{readable:?}")),
        }
    },
};
