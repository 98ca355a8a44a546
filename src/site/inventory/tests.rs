use super::*;

fn key(number: usize) -> Key {
    format!("/ConfigMap/default/{number:0>253}").try_into().unwrap()
}

fn entry(step: &str) -> Entry {
    Entry { step: step.into(), ..Entry::default() }
}

fn stored(pages: BTreeMap<usize, Page>) -> Inventory {
    let secret = |(number, page)| SiteSecret {
        name: store::page_address(number).name,
        preconditions: None,
        content: Ok(Stored::page(page)),
    };
    Inventory::of_secrets(Vec::from_iter(pages.into_iter().map(secret)).iter()).unwrap()
}

fn page(entries: &[(usize, &str)]) -> Page {
    Page { objects: entries.iter().map(|(number, step)| (key(*number), entry(step))).collect() }
}

#[test]
fn the_largest_entries_are_spread_over_pages_that_each_fit_a_secret() {
    let digest = text::fingerprint("");
    let step = format!("apply.{}", "s".repeat(63));
    let largest = Entry {
        api: "v1alpha1".into(),
        marks: vec![digest.clone(); 3],
        uid: "u".repeat(36),
        applied: true,
        stamp: Some(crate::manifests::Stamp(digest.clone(), 999_999)),
        end: Some("Complete".into()),
        completed_in: step.clone(),
        digest,
        ..entry(&step)
    };
    let entries = Entries::from_iter((0..3000).map(|number| (key(number), largest.clone())));
    let pages = Inventory::default().edited_pages(&Edit::between(&Entries::new(), &entries));
    assert!(
        pages.len() < 10 && pages.values().all(|page| serde_json::to_vec(page).unwrap().len() <= PAGE_SIZE)
    );
    assert!(stored(pages).of_steps(|_| true) == entries);
}

#[test]
fn an_edit_is_left_out_if_its_entry_has_changed_since_it_was_read() {
    let inventory = stored([(0, page(&[(1, "theirs"), (2, "old"), (3, "old")]))].into());
    let read = page(&[(1, "old"), (2, "old"), (3, "old")]).objects;
    let edits = Edit::between(&read, &page(&[(1, "new"), (2, "new"), (4, "new")]).objects);
    assert_eq!(inventory.edited_pages(&edits), [(0, page(&[(1, "theirs"), (2, "new"), (4, "new")]))].into());
}

#[test]
fn of_an_entry_on_two_pages_the_lower_counts_and_the_next_edit_removes_the_other() {
    let inventory = stored([(0, page(&[(1, "low")])), (1, page(&[(1, "high")]))].into());
    assert!(inventory.of_steps(|step| step == "high").is_empty());
    let edits = Edit::between(&inventory.of_steps(|_| true), &page(&[(1, "new")]).objects);
    assert_eq!(inventory.edited_pages(&edits), [(0, page(&[(1, "new")])), (1, page(&[]))].into());
}
