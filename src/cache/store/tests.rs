use super::*;
use crate::api::resource::Meta;
use crate::scheduling::node::Node;

fn read(words: &str, version: u64) -> Decoded<Node> {
    let item = Node::sketch(words);
    let meta = Meta { name: item.name.clone(), resource_version: version.to_string(), ..Meta::default() };
    Decoded { kind: None, meta, item }
}

fn list(store: &Store<Node>, mark: Mark, version: u64, nodes: &[(&str, u64)]) -> Result<(), Error> {
    store.accept_revision(&version.to_string(), mark)?;
    nodes.iter().try_for_each(|&(words, version)| store.accept_listed(read(words, version), mark))?;
    store.finish_list(&version.to_string(), mark);
    Ok(())
}

/// `a` at revision 5 and `b` at 6, listed at 10.
fn listed() -> Store<Node> {
    let store = Store::new(&Rc::default());
    list(&store, store.mark(), 10, &[("a", 5), ("b", 6)]).unwrap();
    store
}

fn contents(store: &Store<Node>) -> Vec<String> {
    store.entries.borrow().iter().map(|((_, name), entry)| format!("{name}@{}", entry.version)).collect()
}

#[test]
fn a_read_that_a_deletion_overtook_brings_nothing_back() {
    let store = listed();
    let mark = store.mark();
    store.observe(read("a", 12), true);
    store.accept(read("a", 11), mark).unwrap();
    list(&store, mark, 11, &[("a", 11), ("b", 6)]).unwrap();
    assert_eq!(contents(&store), ["b@6"]);
}

#[test]
fn a_late_watch_undoes_no_read_and_no_list() {
    let store = listed();
    store.accept(read("a", 14), store.mark()).unwrap();
    store.observe(read("a", 11), true);
    list(&store, store.mark(), 15, &[("a", 14)]).unwrap();
    store.observe(read("b", 12), false);
    assert_eq!(contents(&store), ["a@14"]);
}

#[test]
fn a_list_keeps_what_is_newer_than_itself() {
    let store = listed();
    let mark = store.mark();
    store.observe(read("c", 21), false);
    list(&store, mark, 20, &[("a", 5)]).unwrap();
    assert_eq!(contents(&store), ["a@5", "c@21"]);
}

#[test]
fn an_answer_from_another_history_is_refused() {
    for (version, nodes, is_ours) in [
        (10, [("a", 5), ("b", 6)], true),
        (20, [("a cordoned", 11), ("c", 12)], true),
        (9, [("a", 5), ("b", 6)], false),
        (20, [("a", 4), ("b", 6)], false),
        (20, [("a", 7), ("b", 6)], false),
        (20, [("a cordoned", 5), ("b", 6)], false),
        (20, [("a", 5), ("c", 8)], false),
    ] {
        let store = listed();
        assert_eq!(list(&store, store.mark(), version, &nodes).is_ok(), is_ours, "{nodes:?} at {version}");
    }
}

#[test]
fn a_reader_wakes_only_for_a_real_change_to_its_own_items() {
    for (words, deleted, wakes) in
        [("a", false, false), ("b cordoned", false, false), ("a cordoned", false, true), ("a", true, true)]
    {
        let store = listed();
        let interest = store.subscribe(|node| node.name == "a" && !node.cordoned);
        store.observe(read(words, 11), deleted);
        assert_eq!((interest.outdated_by().is_some(), store.wakeup.count() > 0), (wakes, wakes), "{words}");
    }
}

#[test]
fn other_content_at_a_known_version_replaces_the_item_and_a_missing_type_does_not() {
    let object = |fields: serde_json::Value| {
        let mut object =
            serde_json::json!({ "metadata": { "name": "a", "uid": "u", "resourceVersion": "5" } });
        json_patch::merge(&mut object, &fields);
        crate::api::wire::object::Object::unpack(object).unwrap()
    };
    let store = Store::new(&Rc::default());
    store.accept(object(serde_json::json!({ "kind": "ConfigMap", "data": "old" })), store.mark()).unwrap();
    let interest = store.subscribe(|_| true);
    store.accept(object(serde_json::json!({ "data": "old" })), store.mark()).unwrap();
    assert!(interest.outdated_by().is_none());
    store.accept(object(serde_json::json!({ "data": "restored" })), store.mark()).unwrap();
    assert!(interest.outdated_by().is_some());
    assert_eq!(store.get("", "a").unwrap().0.text("/data"), "restored");
}
