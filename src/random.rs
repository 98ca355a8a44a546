//! The one place where chance enters. The generator belongs to the thread, so a test can seed it.

#![expect(clippy::disallowed_methods, reason = "everything else gets chance through this file")]

use std::time::Duration;

/// Between half and one and a half times `pause`, so that agents that failed together do not return together.
pub fn jitter(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64())
}

/// Tells one thing from others of its kind. It is no secret.
pub fn token() -> String {
    format!("{:016x}", fastrand::u64(..))
}
