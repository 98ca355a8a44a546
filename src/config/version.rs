//! The top-level `version` of a site.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::scheduling::{deserialize_from_str, serialize_as_text};

const LENGTH_LIMIT: usize = 63;

/// Whole numbers with dots, compared part by part. A missing part counts as 0, so `1.2` equals `1.2.0`.
#[derive(Debug, Clone)]
pub struct Version {
    written: String,
    /// It does not end with a 0.
    parts: Vec<u64>,
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number =
            |part: &str| part.parse().ok().filter(|_| part.bytes().all(|byte| byte.is_ascii_digit()));
        let parts: Option<Vec<u64>> = text.split('.').map(number).collect();
        let Some(mut parts) = parts.filter(|_| text.len() <= LENGTH_LIMIT) else {
            return Err(format!(
                "bad version {text:?}: write whole numbers with dots, such as \"2027.1.3\", in at most {LENGTH_LIMIT} characters"
            ));
        };
        while parts.pop_if(|last| *last == 0).is_some() {}
        Ok(Self { written: text.into(), parts })
    }
}
deserialize_from_str!(Version, "a version in quotes, such as \"2027.1.3\"");
serialize_as_text!(Version);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.parts.cmp(&other.parts)
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.parts == other.parts
    }
}

impl Eq for Version {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_numbers_part_by_part() {
        let version = |text: &str| text.parse::<Version>().unwrap();
        assert!(
            ["0", "0.1", "1", "1.0.1", "1.9", "1.10", "2027.01.3"].map(version).is_sorted_by(|a, b| a < b)
        );
        assert_eq!(version("1.02.0"), version("1.2"));
        assert_eq!(version("1.02.0").to_string(), "1.02.0");
    }

    #[test]
    fn anything_but_numbers_and_dots_is_refused() {
        for text in
            ["", "v1", "1.", ".1", "1..2", "+1", "1.2-rc1", "1 ", "99999999999999999999", &"1.".repeat(40)]
        {
            assert!(text.parse::<Version>().is_err(), "{text:?}");
        }
    }
}
