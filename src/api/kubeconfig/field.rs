//! One field of a kubeconfig. An error gives its line and its name, and never its value: a slip in the
//! YAML can put a key or a token into any field.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::input::yaml::{Document, POINTER_LIMIT};
use crate::input::{InputError, Place, base64, text};

#[derive(Clone)]
pub struct Field<'a> {
    file: &'a Path,
    document: &'a Document,
    pointer: String,
    name: &'static str,
    pub value: &'a Value,
}

/// A field's content, for use once the file is closed.
#[derive(Clone)]
pub struct Setting<T> {
    pub value: T,
    place: Place,
    name: &'static str,
}

impl<T> Setting<T> {
    /// `cause` follows the field's name.
    pub fn error(&self, cause: impl Display) -> InputError {
        self.place.error(format!("{} {cause}", self.name))
    }

    pub fn with<U>(&self, value: U) -> Setting<U> {
        Setting { value, place: self.place.clone(), name: self.name }
    }
}

impl<'a> Field<'a> {
    pub fn root(file: &'a Path, document: &'a Document) -> Result<Self, InputError> {
        Self { file, document, pointer: String::new(), name: "the file", value: &document.value }.map()
    }

    fn child(&self, step: &dyn Display, name: &'static str, value: &'a Value) -> Self {
        // The outline has no longer pointer, and each item would hold a copy.
        let pointer = format!("{:.POINTER_LIMIT$}/{step}", self.pointer);
        Self { pointer, name, value, ..*self }
    }

    pub fn get(&self, name: &'static str) -> Self {
        self.child(&name, name, self.value.get(name).unwrap_or(&Value::Null))
    }

    /// A field that is absent, or came through an alias, has the line of what holds it.
    pub fn setting<T>(&self, value: T) -> Setting<T> {
        let mut pointers =
            std::iter::successors(Some(&*self.pointer), |inner| Some(inner.rsplit_once('/')?.0));
        let line = pointers.find_map(|pointer| self.document.outline.get(pointer));
        let place = Place::file(self.file).line(line.map_or(self.document.line, |(line, _)| *line));
        Setting { value, place, name: self.name }
    }

    pub fn error(&self, cause: impl Display) -> InputError {
        self.setting(()).error(cause)
    }

    pub fn map(self) -> Result<Self, InputError> {
        match self.value {
            Value::Object(_) | Value::Null => Ok(self),
            _ => Err(self.error("must be a map of keys and values")),
        }
    }

    pub fn items(&self) -> Result<Vec<Self>, InputError> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => {
                Ok(items.iter().enumerate().map(|(at, item)| self.child(&at, self.name, item)).collect())
            }
            _ => Err(self.error("must be a list")),
        }
    }

    /// For a map whose keys the user chose.
    pub fn entries(&self) -> Result<Vec<(String, Self)>, InputError> {
        let entries = self.clone().map()?.value.as_object().into_iter().flatten();
        Ok(entries.map(|(key, value)| (key.clone(), self.child(key, self.name, value))).collect())
    }

    /// A number stays as it was typed.
    pub fn text(&self) -> Result<String, InputError> {
        match self.value {
            Value::Null => Ok(String::new()),
            Value::String(text) => Ok(text.clone()),
            Value::Array(_) | Value::Object(_) => Err(self.error("must be text")),
            other => {
                let typed = self.document.outline.get(&self.pointer).filter(|(_, typed)| !typed.is_empty());
                Ok(typed.map_or_else(|| other.to_string(), |(_, typed)| typed.clone()))
            }
        }
    }

    pub fn texts(&self) -> Result<Vec<String>, InputError> {
        self.items()?.iter().map(Self::text).collect()
    }

    /// To client-go, an empty field is an absent one.
    pub fn given(&self) -> Result<Option<Setting<String>>, InputError> {
        Ok(text::non_empty(self.text()?).map(|text| self.setting(text)))
    }

    pub fn flag(&self) -> Result<bool, InputError> {
        match self.text()?.to_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Ok(true),
            "false" | "no" | "n" | "off" | "" => Ok(false),
            _ => Err(self.error("must be true or false")),
        }
    }

    /// It is relative to the kubeconfig that gives it.
    pub fn path(&self) -> Result<Option<Setting<PathBuf>>, InputError> {
        Ok(self.given()?.map(|path| path.with(self.file.with_file_name("").join(&path.value))))
    }

    pub fn base64(&self) -> Result<Option<Setting<Vec<u8>>>, InputError> {
        let decode = |text: Setting<String>| match base64::decode(text.value.replace(char::is_whitespace, ""))
        {
            Ok(bytes) => Ok(text.with(bytes)),
            Err(_) if text.value.contains("-----BEGIN") => {
                Err(text.error("is PEM, and must be that in base64"))
            }
            Err(_) => Err(text.error("is not base64")),
        };
        self.given()?.map(decode).transpose()
    }
}
