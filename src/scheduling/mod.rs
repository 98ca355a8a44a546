//! Kubernetes' scheduling rules and our own choices, as pure functions with no I/O.

pub mod edit;
pub mod fit;
pub mod infra;
pub mod label;
mod label_map;
pub mod machineset;
pub mod node;
pub mod owned;
pub mod pending;
pub mod replaced;
pub mod report;
pub mod rules;
pub mod selector;
pub mod taint;
pub mod toleration;

/// Lets serde read a type through its `FromStr`. The error is raised inside the visitor, where the
/// parser still knows the position of the string.
macro_rules! deserialize_from_str {
    ($type:ty, $expecting:literal) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                struct Text;
                impl serde::de::Visitor<'_> for Text {
                    type Value = $type;

                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str($expecting)
                    }

                    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<$type, E> {
                        text.parse().map_err(E::custom)
                    }
                }
                input.deserialize_str(Text)
            }
        }
    };
}
pub(crate) use deserialize_from_str;

/// Lets serde write a type through its `Display`, which its `FromStr` must read back.
macro_rules! serialize_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                output.collect_str(self)
            }
        }
    };
}
pub(crate) use serialize_as_text;

/// Declares a string that has passed `$check`.
macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $expecting:literal, $check:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(String);

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $check(text).map(|()| Self(text.to_owned()))
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }

        $crate::scheduling::deserialize_from_str!($name, $expecting);
        $crate::scheduling::serialize_as_text!($name);
    };
}
pub(crate) use checked_string;
