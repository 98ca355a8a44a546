//! Work that can block for good, such as reading a pipe or running a credential plugin.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use super::retry::{Backoff, Policy};
use crate::clock;

const DEADLINE: Duration = Duration::from_secs(10);
/// A thread that hangs cannot be ended. So each is waited for twice as long as the last, before another is started.
const AFTER_HANG: Policy = Policy::new(DEADLINE, 2.0, Duration::from_secs(3600));

struct Job<T> {
    result: JoinHandle<T>,
    backoff: Backoff,
}

pub struct Background<T>(Mutex<Option<Job<T>>>);

impl<T: Send + 'static> Background<T> {
    pub fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// `None` if it has not ended within ten seconds. The next call may then go on waiting for it.
    pub async fn run(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let mut slot = self.0.lock().await;
        let now = clock::now();
        let abandoned = slot.take_if(|job| job.result.is_finished() || now >= job.backoff.until);
        let job = slot.get_or_insert_with(|| {
            let mut backoff = abandoned.map_or_else(|| Backoff::new(AFTER_HANG, now), |job| job.backoff);
            backoff.pause(now);
            Job { result: spawn_blocking(work), backoff }
        });
        let result = timeout(DEADLINE, &mut job.result).await.ok()?;
        *slot = None;
        result.ok()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, RwLock};

    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_that_hangs_is_started_ever_more_rarely() {
        let background = Background::new();
        let lock = Arc::new(RwLock::new(()));
        let _hang = lock.try_write();
        for _ in 0..360 {
            let lock = lock.clone();
            assert_eq!(background.run(move || drop(lock.read())).now_or_never(), None);
            tokio::time::advance(DEADLINE).await;
        }
        // Each job holds the lock's Arc. They began after 0, 10, 30, 70 and so on to 2,550 seconds.
        assert_eq!(Arc::strong_count(&lock) - 1, 9);
    }
}
