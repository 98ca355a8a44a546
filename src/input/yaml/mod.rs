//! YAML and JSON to values, as kubectl and as Ansible read them. No error quotes the input, which may
//! hold a Secret.

mod dialect;
mod doubt;
mod json;
mod loader;
mod stream;

use serde_json::Value;

use super::{Budget, InputError, Place};
pub use dialect::{Dialect, LARGE, UNSAFE, VAULT};
pub use doubt::OLD_BREAKS;
pub use json::Documents;
pub use loader::POINTER_LIMIT;
pub use stream::Document;
use stream::Stream;

/// A file that a person wrote. Whatever its name, it is JSON if it can be.
pub fn read(text: &str, dialect: Dialect, file: &Place, budget: &Budget) -> Result<Documents, InputError> {
    budget.spend(0, text.len()).map_err(|overdrawn| file.error(overdrawn.cause()))?;
    let spent = budget.clone();
    let mut json_error = None;
    if text.trim_start().starts_with(['{', '[', '"']) {
        match json::documents(text, dialect, file, budget) {
            Err(error) if !budget.is_overdrawn() => json_error = Some(error),
            result => return result,
        }
        budget.rewind(&spent);
    }
    let is_named_json = file.to_string().trim_end_matches(".j2").to_lowercase().ends_with(".json");
    let stream = Stream { dialect, file, budget, is_typed: true, has_outline: false };
    match stream.read(text) {
        Ok(documents) => Ok(numbered(documents)),
        Err(error) if error.cause.contains("no-break space") => Err(error),
        Err(error) => Err(json_error.filter(|_| is_named_json).unwrap_or(error)),
    }
}

/// For Ansible, which takes no second document.
pub fn single_document(
    text: &str,
    dialect: Dialect,
    file: &Place,
    budget: &Budget,
) -> Result<Value, InputError> {
    let mut documents = read(text, dialect, file, budget)?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some((line, _))) => Err(file.line(line).error("Ansible reads only one document from a file")),
        (first, None) => Ok(first.map(|(_, value)| value).unwrap_or_default()),
    }
}

/// What a program wrote, or a publisher: kubectl's reading, with no doubt about its spaces.
pub fn published(text: &str, file: &Place, budget: &Budget) -> Result<Documents, InputError> {
    budget.spend(0, text.len()).map_err(|overdrawn| file.error(overdrawn.cause()))?;
    let stream = Stream { dialect: Dialect::Kubernetes, file, budget, is_typed: false, has_outline: false };
    stream.read(text).map(numbered)
}

/// For a text that we edit and another program reads. Its keys stay as they are written, so `y` is not `true`.
pub fn embedded(text: &str) -> Result<Documents, InputError> {
    let stream = Stream {
        dialect: Dialect::Ansible,
        file: &Place::named(""),
        budget: &Budget::default(),
        is_typed: false,
        has_outline: false,
    };
    stream.read(text).map(numbered)
}

/// For a file whose faults are told by line, as none of its values can be quoted.
pub fn outlined(text: &str, file: &Place) -> Result<Vec<Document>, InputError> {
    let budget = &Budget::default();
    Stream { dialect: Dialect::Kubernetes, file, budget, is_typed: true, has_outline: true }.read(text)
}

/// One JSON value, for a template.
pub fn json_value(text: &str) -> Result<Value, String> {
    let budget = Budget::default();
    match json::documents(text, Dialect::Variables, &Place::named(""), &budget) {
        Ok(mut documents) if documents.len() == 1 => Ok(documents.remove(0).1),
        Err(error) if budget.is_overdrawn() => Err(error.cause),
        _ => Err("the text is not JSON".into()),
    }
}

fn numbered(documents: Vec<Document>) -> Documents {
    documents.into_iter().map(|document| (document.line, document.value)).collect()
}

/// Whether kubectl, and we, read it as text when it has no quotes.
pub fn is_text_to_kubectl(text: &str) -> bool {
    Dialect::Kubernetes.plain(text).is_string() && !text.contains('\u{a0}')
}

#[cfg(test)]
mod tests;
