//! Imports point down the list in docs/architecture.md, and no file needs a file that needs it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};

/// From the crate's root, such as `["api", "client"]`.
type ModulePath = Vec<String>;

/// The paths that one file mentions outside its tests.
#[derive(Default)]
struct Mentions {
    paths: Vec<ModulePath>,
    /// What `use` brought into scope, by its new name.
    imported: BTreeMap<String, ModulePath>,
}

impl Mentions {
    fn import(&mut self, mut path: ModulePath, tree: &syn::UseTree) {
        let (item, name) = match tree {
            syn::UseTree::Path(inner) => {
                path.push(inner.ident.to_string());
                return self.import(path, &inner.tree);
            }
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(path.clone(), tree));
            }
            syn::UseTree::Glob(_) => return self.paths.push(path),
            syn::UseTree::Name(name) => (&name.ident, None),
            syn::UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        path.extend((item != "self").then(|| item.to_string()));
        self.imported.insert(name.unwrap_or_else(|| path.last().unwrap().clone()), path.clone());
        self.paths.push(path);
    }

    /// The parser leaves a macro's arguments as tokens.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => colons += 1,
                token => {
                    if std::mem::take(&mut colons) != 2 {
                        self.paths.push(std::mem::take(&mut path));
                    }
                    match token {
                        TokenTree::Ident(ident) => path.push(ident.to_string()),
                        TokenTree::Group(group) => self.scan(group.stream()),
                        _ => {}
                    }
                }
            }
        }
        self.paths.push(path);
    }
}

impl Visit<'_> for Mentions {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        assert!(item.content.is_none() || item.ident == "tests", "give the module {} a file", item.ident);
    }
}

struct Crate(BTreeMap<ModulePath, Mentions>);

impl Crate {
    fn parse<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let read = |(name, source): (&str, &str)| {
            let mut mentions = Mentions::default();
            mentions.visit_file(&syn::parse_file(source).unwrap());
            let parts =
                name.trim_end_matches(".rs").split('/').filter(|part| !["mod", "main"].contains(part));
            (parts.map(str::to_owned).collect(), mentions)
        };
        Self(files.into_iter().filter(|(name, _)| !name.ends_with("tests.rs")).map(read).collect())
    }

    /// The module that defines what `path` names in `from`. Re-exports are followed.
    fn resolve(&self, from: &ModulePath, path: &[String]) -> ModulePath {
        let mut module = from.clone();
        for (at, name) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                _ if self.0.contains_key(&child) => module = child,
                _ => {
                    let import = self.0[&module].imported.get(name).filter(|import| import[0] != *name);
                    return import.map_or(module.clone(), |import| {
                        self.resolve(&module, &[&import[..], &path[at + 1..]].concat())
                    });
                }
            }
        }
        module
    }

    fn imports(&self) -> BTreeSet<(String, String)> {
        let all = self.0.iter().flat_map(|(module, mentions)| {
            mentions.paths.iter().map(move |path| (module.join("/"), self.resolve(module, path).join("/")))
        });
        all.filter(|(from, to)| from != to).collect()
    }

    /// `layers` holds the top-level modules, a row of equals at a time.
    fn faults(&self, layers: &[Vec<&str>]) -> Vec<String> {
        let top = |module: &str| module.split('/').next().unwrap().to_owned();
        let depth = |module: &str| {
            let found = layers.iter().position(|layer| layer.contains(&top(module).as_str()));
            assert!(found.is_some() || module.is_empty(), "{module} is not in the layout");
            found
        };
        let imports = self.imports();
        let upward = imports.iter().filter(|(from, to)| top(from) != top(to) && depth(from) >= depth(to));
        let mut faults: Vec<_> = upward.map(|(from, to)| format!("{from} imports {to}")).collect();
        let graph = DiGraphMap::<_, ()>::from_edges(imports.iter().map(|(from, to)| (&**from, &**to)));
        for mut circle in tarjan_scc(&graph).into_iter().filter(|files| files.len() > 1) {
            circle.sort();
            faults.push(format!("circle: {}", circle.join(", ")));
        }
        faults
    }
}

fn sources(folder: &Path, root: &Path) -> Vec<(String, String)> {
    let read = |entry: std::io::Result<fs::DirEntry>| match entry.unwrap().path() {
        path if path.is_dir() => sources(&path, root),
        path if path.extension().is_none_or(|extension| extension != "rs") => Vec::new(),
        path => {
            vec![(path.strip_prefix(root).unwrap().display().to_string(), fs::read_to_string(path).unwrap())]
        }
    };
    fs::read_dir(folder).unwrap().flat_map(read).collect()
}

fn documented_layers() -> Vec<Vec<&'static str>> {
    let (_, table) = include_str!("../docs/architecture.md").split_once("| in `src/` |").unwrap();
    let rows = table.lines().skip(2).take_while(|row| row.starts_with('|'));
    let names = |row: &'static str| {
        let cell = row.split('|').nth(1).unwrap();
        cell.split(',').map(|name| name.trim_matches([' ', '`', '/']).trim_end_matches(".rs")).collect()
    };
    rows.map(names).collect()
}

#[test]
fn imports_point_down_and_form_no_circle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let sources = sources(&root, &root);
    let ours = Crate::parse(sources.iter().map(|(name, source)| (&**name, &**source)));
    assert!(ours.imports().len() > 200);
    assert_eq!(ours.faults(&documented_layers()), [""; 0]);
}

#[test]
fn each_way_of_breaking_the_layout_is_found() {
    for (file, source, expected) in [
        ("low/b.rs", "pub struct B;", None),
        ("low/b.rs", "use crate::{high::Top};", Some("low/b imports high")),
        ("low/b.rs", "fn f() { crate::high::g() }", Some("low/b imports high")),
        ("low/b.rs", "fn f() { m!(x, [super::super::high::g()]) }", Some("low/b imports high")),
        ("peer.rs", "use crate::high::*;", Some("peer imports high")),
        ("low/b.rs", "use super::A;", Some("circle: low/a, low/b")),
        ("low/b.rs", "use super::Own;", Some("circle: low, low/a, low/b")),
    ] {
        let files = [
            ("main.rs", ""),
            ("high.rs", "pub struct Top;"),
            ("low/mod.rs", "mod a; mod b; pub use a::A; struct Own;"),
            ("low/a.rs", "use super::b::B;"),
            ("low/b.rs", ""),
            (file, source),
        ];
        let faults = Crate::parse(files).faults(&[vec!["high", "peer"], vec!["low"]]);
        assert_eq!(faults, Vec::from_iter(expected), "{source}");
    }
}
