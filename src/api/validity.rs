//! When the client certificate is good, and what to say when it is not, or soon will not be.

use std::fmt;
use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds as date;

const WARNING_PERIOD: Duration = Duration::from_hours(30 * 24);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Validity {
    pub start: SystemTime,
    pub end: SystemTime,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lapse {
    Expiring(SystemTime),
    Expired(SystemTime),
    /// It starts then, and so the clock that judged it is behind.
    Early(SystemTime),
}

impl Validity {
    pub fn of(certificate: &[u8]) -> Option<Self> {
        // Dates are shown from 1970 to 9999, and a certificate can have earlier ones.
        let time = |stamp: i64| {
            SystemTime::UNIX_EPOCH + Duration::from_secs(stamp.clamp(0, 253_402_300_799).unsigned_abs())
        };
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let dates = parsed.validity();
        Some(Self { start: time(dates.not_before.timestamp()), end: time(dates.not_after.timestamp()) })
    }

    pub fn lapse(&self, now: SystemTime) -> Option<Lapse> {
        if now > self.end {
            Some(Lapse::Expired(self.end))
        } else if now < self.start {
            Some(Lapse::Early(self.start))
        } else {
            (now + WARNING_PERIOD > self.end).then_some(Lapse::Expiring(self.end))
        }
    }
}

impl Lapse {
    pub fn cause(self) -> String {
        match self {
            Self::Expiring(end) => format!("the client certificate expires on {}", date(end)),
            Self::Expired(end) => format!("the client certificate expired on {}", date(end)),
            Self::Early(start) => {
                format!("the client certificate is not valid before {}, so a clock is behind", date(start))
            }
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Expiring(_) | Self::Expired(_) => "renew it, as `kubeadm certs renew all` does",
            Self::Early(_) => "set the time here and on the API server's machine",
        }
    }
}

impl fmt::Display for Lapse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.cause(), self.remedy())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warning_begins_thirty_days_ahead() {
        let day = |number: u64| SystemTime::UNIX_EPOCH + Duration::from_hours(24 * number);
        let start = day(10);
        let end = day(100);
        let second = Duration::from_secs(1);
        assert_eq!(
            [start - second, start, day(70), day(70) + second, end, end + second].map(|now| Validity {
                start,
                end
            }
            .lapse(now)),
            [
                Some(Lapse::Early(start)),
                None,
                None,
                Some(Lapse::Expiring(end)),
                Some(Lapse::Expiring(end)),
                Some(Lapse::Expired(end))
            ]
        );
    }
}
