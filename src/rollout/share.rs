//! A number of sites as a user writes it: `5` or `10%`.

use std::fmt;
use std::str::FromStr;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Share {
    Count(usize),
    Percent(u8),
}

impl Share {
    /// A percentage is rounded down, as in Ansible's `serial`.
    pub fn of(self, sites: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => sites * usize::from(percent) / 100,
        }
    }

    pub fn parse_batch(text: &str) -> Result<Self, String> {
        match text.parse()? {
            Self::Count(0) | Self::Percent(0) => Err("a batch needs at least one site".into()),
            share => Ok(share),
        }
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let share = match text.trim().strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Count),
        };
        share.ok_or_else(|| "write a number of sites such as 5, or a whole percentage such as 10%".into())
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}
