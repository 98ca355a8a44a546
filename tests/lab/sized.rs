//! Inputs of a given size, and inputs that pass each limit.

use super::Host;

/// Each host has labels of its own.
pub fn inventory(hosts: usize) -> String {
    let line = |n| {
        let labels = format!("{{'example.com/slot': 's{n}', 'topology.kubernetes.io/zone': 'z{}'}}", n % 7);
        format!(
            "node-{n}.rack.example.com node_labels=\"{labels}\" node_taints=\"['slot=s{n}:NoSchedule']\"\n"
        )
    };
    format!("[kube_node]\n{}", String::from_iter((0..hosts).map(line)))
}

/// A third each by name, by selector and for this node.
pub fn rules(count: usize) -> String {
    let rule = |n: usize| {
        let target = [format!("names = ['n{n}']"), format!("selector = 'rack=r{n}'"), String::new()];
        format!("[nodes.r{n}]\n{}\nlabels = {{ site = 'a', l{n} = 'b' }}\n", target[n % 3])
    };
    (0..count).map(rule).collect()
}

pub fn objects(count: usize) -> String {
    let object = |n| {
        format!(
            "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c{n}\n  labels: {{app: a}}\ndata:\n  a: text {n}\n  b: more\n"
        )
    };
    (0..count).map(object).collect()
}

/// Each for an object of its own.
pub fn patches(count: usize) -> String {
    numbered(count, |n| format!("[patch.p{n}]\nresource = 'cm/c{n}'\npatch = 'data: {{c: d}}'\n"))
}

pub struct Oversized {
    pub name: &'static str,
    command: &'static str,
    /// What the refusal says.
    pub cause: &'static str,
    files: fn() -> Vec<(String, String)>,
}

impl Oversized {
    /// A machine with its files, and the command that reads them.
    pub fn prepare(&self) -> (Host, &'static str) {
        let host = Host::new("apply.a.path = 'm'");
        (self.files)().iter().for_each(|(name, content)| drop(host.files.write(name, content)));
        (host, self.command)
    }
}

fn one(name: &str, content: String) -> Vec<(String, String)> {
    vec![(name.into(), content)]
}

fn object(name: usize, spec: &str) -> String {
    format!("apiVersion: a/v1\nkind: A\nmetadata: {{name: a{name}}}\nspec: {spec}\n")
}

fn many(count: usize, spec: &str) -> Vec<(String, String)> {
    (0..count).map(|n| (format!("m/{n}.yaml"), object(n, spec))).collect()
}

fn small_maps(count: usize) -> String {
    format!("[{}0]", "{\"a\": 0},".repeat(count))
}

fn with_config(config: &str, name: &str, content: String) -> Vec<(String, String)> {
    vec![("config.toml".into(), config.into()), (name.into(), content)]
}

fn numbered(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

const VALUES: &str = "limit of 1000000 values";
const CHECK: &str = "check";
const IMPORT: &str = "import hosts";

macro_rules! cases {
    ($($name:literal, $command:expr, $cause:expr, $files:expr;)*) => {
        &[$(Oversized { name: $name, command: $command, cause: $cause, files: || $files }),*]
    };
}

pub const OVERSIZED: &[Oversized] = cases! {
    "a manifest of 17 MiB", CHECK, "limit of 16 MiB", one("m", "#".repeat(17 << 20));
    "14 MiB of small maps", CHECK, VALUES, one("m", object(0, &format!("[{}]", "{a: 0},".repeat(2 << 20))));
    "the same as JSON", CHECK, VALUES, one("m", format!("{{\"spec\": {}}}", small_maps(1_700_000)));
    "maps in maps", CHECK, VALUES, one("m", object(0, &format!("[{}]", format!("{}0{},", "{a: ".repeat(90), "}".repeat(90)).repeat(30_000))));
    "values over many files", CHECK, VALUES, many(30, &small_maps(100_000));
    "text over many files", CHECK, "limit of 64 MiB", many(40, &"a".repeat(2 << 20));
    "empty documents", CHECK, VALUES, one("m", "---\n".repeat(4_000_000));
    "60,000 objects", CHECK, "limit of 50000 objects", one("m", objects(60_000));
    "an object of 4 MiB", CHECK, "m:1: it is larger than the API server's limit of 3 MiB", one("m", object(0, &"a".repeat(4 << 20)));
    "a huge kind for each item of a List", CHECK, "longer than any type's", one("m", format!("kind: {}List\nitems: [{}]", "A".repeat(1 << 20), "{metadata: {name: a}},".repeat(5000)));
    "10,000 patches for one object", CHECK, "limit of 100", one("config.toml", numbered(10_000, |n| format!("patch.p{n} = {{ resource = 'cm/a', patch = 'data: {{a{n}: b}}' }}\n")));
    "deep nesting", CHECK, "limit of 100 levels", one("m", object(0, &"[".repeat(1 << 20)));
    "aliases of aliases", CHECK, "aliases expand past", one("m", format!("k0: &a0 x\n{}", numbered(40, |n| format!("k{0}: &a{0} [*a{n}, *a{n}]\n", n + 1))));
    "comments with no space", CHECK, "put a space before the #", one("m", numbered(500_000, |n| format!("k{n}: \"a\"# c\n")));
    "a template that gives too many values", CHECK, VALUES, with_config("apply.a = { path = 'm', template = true }", "m", object(0, "[{{ '0,' * 1500000 }}]"));
    "variables", CHECK, VALUES, with_config("vars_files = ['v']", "v", format!("a: {}", small_maps(1_700_000)));
    "a configuration of small tables", CHECK, "limit of 1000000 keys and values", one("config.toml", format!("vars.a = [{}]", "{a=0},".repeat(2 << 20)));
    "a configuration of blank lines", CHECK, "limit of 4000000 tokens", one("config.toml", "\n".repeat(15 << 20));
    "many drop-ins", CHECK, "conf.d: its files pass the limit of 16 MiB", (0..20).map(|n| (format!("conf.d/{n}.toml"), "#".repeat(1 << 20))).collect();
    "30,000 hosts", IMPORT, "limit of 20000 hosts", one("hosts", inventory(30_000));
    "a range, again and again", IMPORT, VALUES, one("hosts", "n[1:20000]\n".repeat(100_000));
    "a million groups", IMPORT, "limit of 50000 groups", one("hosts", numbered(1_000_000, |n| format!("[g{n}]\n")));
    "each host in thousands of groups", IMPORT, VALUES, one("hosts", format!("[kube_node]\nn[1:20000]\n{}", numbered(5000, |n| format!("[g{n}:children]\nkube_node\n"))));
    "a huge list on a host line", IMPORT, VALUES, one("hosts", format!("a b=[{}]", "0,".repeat(7 << 20)));
    "many labels for each of many hosts", IMPORT, "limit of 64 MiB", one("hosts", format!("[kube_node]\nn[1:20000]\n[all:vars]\nnode_labels={{{}}}", numbered(5000, |n| format!("'l{n}':'a',"))));
};
