//! Awkward secrets go through the usual filters into each kind of refusal, at a first run and at an upgrade.

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;

use super::*;

/// Its parts are made of letters or digits alone, so every encoding but base64 keeps each of them.
struct Secret {
    text: String,
    parts: Vec<String>,
}

impl Secret {
    fn new(rng: &mut Rng, seed: u64) -> Self {
        let (is_number, count) = [(false, 4), (true, 1), (false, 40), (false, 6)][seed as usize % 4];
        let mut letter = |at| {
            if is_number {
                rng.char('1'..='9')
            } else if at % 3 == 1 {
                rng.uppercase()
            } else {
                rng.lowercase()
            }
        };
        let parts = Vec::from_iter((0..count).map(|_| String::from_iter((0..15).map(&mut letter))));
        let marks = ["&", "'", "\"", ", ", ": ", "\\", "<", " ", "=", "é", "%", "\": ", "}: ", "; ", "#"];
        let text = parts
            .iter()
            .skip(1)
            .fold(parts[0].clone(), |text, part| text + rng.choice(marks).unwrap() + part);
        Self { text, parts }
    }

    /// A long number is one in YAML too.
    fn as_yaml(&self) -> String {
        if self.parts.len() == 1 { self.text.clone() } else { json!(self.text).to_string() }
    }

    /// Eight characters of each part, and of its base64 at each offset.
    fn forms(&self) -> Vec<String> {
        let of_part = |part: &String| {
            let encoded = (0..3).map(|offset| BASE64_STANDARD.encode(&part[offset..offset + 6]));
            Vec::from_iter(encoded.chain([part[2..10].into()]).map(|form| form.to_lowercase()))
        };
        self.parts.iter().flat_map(of_part).collect()
    }

    fn is_in(&self, text: &str) -> Option<String> {
        let text = text.to_lowercase();
        let at = self.forms().iter().find_map(|form| text.find(form))?;
        Some(text[text.floor_char_boundary(at.saturating_sub(300))..text.floor_char_boundary(at + 50)].into())
    }
}

/// `V` stands for the secret as quoted text, and `NAME` for the case's name.
struct Case {
    name: &'static str,
    /// What the cluster gets first, with an earlier secret.
    before: Option<String>,
    refused: String,
    /// The message must have each of these.
    parts: [&'static str; 2],
}

fn core(kind: &str, rest: &str) -> String {
    format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: NAME}}, {rest} }}")
}

fn gadget(spec: &str) -> String {
    format!("{{apiVersion: x.test/v1, kind: Gadget, metadata: {{name: NAME}}, spec: {spec} }}")
}

fn cases() -> Vec<Case> {
    let first = |name, refused: String, parts| Case { name, before: None, refused, parts };
    let upgrade =
        |name, before: String, refused: String, parts| Case { name, before: Some(before), refused, parts };
    let (map, frozen) =
        (core("ConfigMap", "data: {a: V }"), core("Secret", "immutable: true, stringData: {a: V }"));
    let label = "{apiVersion: v1, kind: ConfigMap, metadata: {name: NAME, annotations: {a: V }, finalizers: [ V , 'a b'] } }";
    vec![
        first("invalid", label.into(), ["invalid", "metadata.finalizers: Invalid value"]),
        first("type", core("ConfigMap", "data: {a: [ V ] }"), ["configmap", "data"]),
        first("key", core("ConfigMap", "data: {? V : x, 'a b': x }"), ["key", "a valid config key must"]),
        first("required", pod("V").replace("image: i,", ""), ["required", "image: Required value"]),
        first("enum", gadget("{choice: V }"), ["enum", "spec.choice: Unsupported value"]),
        first("pattern", gadget("{word: V }"), ["pattern", "spec.word: Invalid value: should match"]),
        first("denied", core("ConfigMap", "data: {deny: V }"), ["denied", "the policy echo denied"]),
        first(
            "json",
            core("Secret", "type: kubernetes.io/dockercfg, stringData: {.dockercfg: V }"),
            ["json", "dockercfg]: Invalid value"],
        ),
        upgrade("job", job("V"), job("V"), ["job/", "spec.template: Invalid value: field is immutable"]),
        upgrade("pod", pod("V"), pod("V"), ["pod/", "pod updates may not change"]),
        upgrade("plain", pod("V"), pod("x"), ["pod/", "pod updates may not change"]),
        upgrade("frozen", frozen.clone(), frozen, ["secret/", "data: Forbidden: field is immutable"]),
        upgrade(
            "later",
            map.clone(),
            core("ConfigMap", "data: {deny: V }"),
            ["later", "the policy echo denied"],
        ),
        upgrade("old", map, core("ConfigMap", "data: {deny: x }"), ["old", "echo"]),
    ]
}

fn define_gadgets(lab: &Lab) {
    lab.define("x.test", "v1", "Gadget", "Namespaced");
    let fields = json!({
        "choice": { "type": "string", "enum": ["a"] }, "word": { "type": "string", "pattern": "^a$" }, "text": { "type": "string" },
    });
    let schema =
        json!({ "type": "object", "properties": { "spec": { "type": "object", "properties": fields } } });
    let version =
        json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema } });
    lab.patch(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gadgets.x.test",
        json!({ "spec": { "versions": [version] } }),
    );
    let probe = json!({ "apiVersion": "x.test/v1", "kind": "Gadget", "metadata": { "name": "a" }, "spec": { "word": "b" } });
    until("the schema", || {
        lab.call("POST", "/apis/x.test/v1/namespaces/default/gadgets?dryRun=All", &probe).0 == 422
    });
}

/// Runs the cases' first objects with one secret, and then all that is refused with another.
/// `write` puts a case's text in place, and returns its step's name and its table.
fn provoke(
    lab: &Lab,
    host: &Host,
    seed: u64,
    cases: &[Case],
    write: impl Fn(&mut Rng, &str, &str) -> (String, String),
) {
    let mut rng = Rng::with_seed(seed);
    let secrets = [Secret::new(&mut rng, seed), Secret::new(&mut rng, seed)];
    // The first step that is blocked is the one that the Node condition names.
    let mut numbers = Vec::from_iter(10..10 + cases.len());
    rng.shuffle(&mut numbers);
    let mut configure = |secret: &Secret, text: &dyn Fn(&Case) -> Option<&String>| {
        let named = cases
            .iter()
            .zip(&numbers)
            .filter_map(|(case, number)| Some((format!("s{seed}-{number}-{}", case.name), text(case)?)));
        let (steps, tables): (Vec<_>, Vec<_>) =
            named.map(|(name, text)| write(&mut rng, &name, &text.replace("NAME", &name))).unzip();
        host.files.write("secret.yaml", format!("password: {}", secret.as_yaml()));
        host.configure(format!("vars_files = ['secret.yaml']\n{QUICK}{}", tables.join("\n")));
        steps
    };
    configure(&secrets[0], &|case| case.before.as_ref());
    let first = host.bootstrap();
    let steps = configure(&secrets[1], &|case| Some(&case.refused));
    let (status, mut shown) = shown_by_service(lab, host, &steps);
    shown += &first.stderr;
    let plan = host.run("plan --json").json();
    for step in plan["steps"].as_array().unwrap() {
        // A plan shows the values of objects other than Secrets, as it is meant to.
        for change in ["changes", "held_up", "drift"].iter().flat_map(|list| step[list].as_array().unwrap()) {
            let may_show_values = !change["object"].as_str().unwrap().starts_with("secret/")
                && !step["name"].as_str().unwrap().starts_with("helm.");
            shown += &(if may_show_values { &change["warning"] } else { change }).to_string();
        }
        shown += &format!("{}{}", step["reason"], step["messages"]);
    }
    for secret in &secrets {
        assert_eq!(secret.is_in(&shown), None, "seed {seed}");
    }
    let revealed = host.run("plan --show-secrets").stdout;
    for (case, step) in cases.iter().zip(&steps) {
        let reason = row(&status, step)["reason"].as_str().unwrap().to_owned();
        // A release has the case's name too, so it does not count.
        let cause = reason.split_once(" tried again ").map_or(&*reason, |(_, cause)| cause);
        assert!(
            case.parts.iter().all(|part| cause.contains(part)),
            "seed {seed}: {step} lacks {:?}: {cause}\n{revealed}",
            case.parts
        );
    }
    // The same search does find them where they may be shown.
    assert!(secrets[1].is_in(&revealed).is_some(), "seed {seed}: {revealed}");
}

#[test]
fn no_form_of_a_variable_reaches_a_message_of_an_apply_or_a_patch() {
    let lab = site().without_health();
    define_gadgets(&lab);
    // A webhook's denial is quoted as it is, so this one quotes all that was sent.
    let proxy = Proxy::start(&lab, |seen| match seen.method == "PATCH" && seen.path.contains("-hooked") {
        true => {
            Fault::Refusal(400, format!("admission webhook \"echo.test\" denied the request: {}", seen.body))
        }
        false => Fault::None,
    });
    let mut cases = cases();
    let case = |name, refused: String, parts| Case { name, before: None, refused, parts };
    cases.extend([
        case("hooked", core("Secret", "stringData: {a: V }"), ["secret/", "the webhook echo.test denied"]),
        case("unknown", core("ConfigMap", "? V : 1"), ["configmap/", "field not declared in schema"]),
        case(
            "quantity",
            pod("x").replace("image: i", "image: i, resources: {limits: {cpu: V , memory: x} }"),
            ["pod/", "no quantity"],
        ),
        Case {
            before: Some(gadget("{text: V }")),
            ..case("patch-unknown", "{spec: {typo: V } }".into(), ["gadget/", "spec.typo: unknown field"])
        },
        Case {
            before: Some(gadget("{text: V }")),
            ..case("patch-plain", "{spec: {word: b} }".into(), ["gadget/", "spec.word: Invalid value"])
        },
    ]);
    for seed in 0..8 {
        let host = lab.host("cp-1", "").using(&proxy.kubeconfig);
        provoke(&lab, &host, seed, &cases, |rng, name, text| {
            let filters = [
                "",
                "| upper",
                "| lower",
                "| b64encode",
                "| to_json",
                "| quote",
                "| urlencode",
                "| to_yaml | trim",
            ];
            let value = format!("{{{{ password | string {} | to_json }}}}", rng.choice(filters).unwrap());
            let filled = text.replace(" V ", &format!(" {value} "));
            host.files.write(&format!("{name}.yaml"), &filled);
            let keys = format!("path = '{name}.yaml'\ntemplate = {}", filled != text);
            match text.contains("apiVersion") {
                true => (format!("apply.{name}"), format!("[apply.{name}]\n{keys}")),
                false => {
                    (format!("patch.{name}"), format!("[patch.{name}]\nresource = 'gadget/{name}'\n{keys}"))
                }
            }
        });
    }
}

#[test]
fn no_form_of_a_charts_value_reaches_a_message_of_helm() {
    let lab = site().without_health();
    define_gadgets(&lab);
    let mut cases = cases();
    let case = |name, refused: &str, cause| Case {
        name,
        before: None,
        refused: refused.into(),
        parts: ["c/templates/t.yaml", cause],
    };
    cases.extend([
        case("fail", "{{ fail (print \"too weak: \" .Values.password) }}", "too weak"),
        case("tpl", "{{ tpl (print (toYaml .Values) \"{{ .typo }\") . }}", "cannot parse template"),
        case("yaml", "a: *{{ .Values.password }}", "no valid YAML"),
    ]);
    for seed in 100..104 {
        let host = lab.host("cp-1", "").with_env("PATH", [&HELM_3, &HELM_4][seed as usize / 2 % 2].folder());
        provoke(&lab, &host, seed, &cases, |rng, name, text| {
            let filters = ["", "| upper", "| b64enc", "| toJson", "| squote", "| urlquery", "| toYaml"];
            let value =
                format!("{{{{ .Values.password | toString {} | toJson }}}}", rng.choice(filters).unwrap());
            write_chart(&host, name, &text.replace(" V ", &format!(" {value} ")));
            (format!("helm.{name}"), format!("[helm.{name}]\nchart = '{name}'\nvalues = ['secret.yaml']"))
        });
    }
}
