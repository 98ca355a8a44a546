//! Work that must not hold up the runner's one thread.

use tokio::sync::{Mutex, MutexGuard};

static LARGE_WORK: Mutex<()> = Mutex::const_new(());

/// Parsed JSON takes ten times the memory of its text, and the allocator keeps the peak. So large objects take turns.
pub async fn turn_for_large_work() -> MutexGuard<'static, ()> {
    LARGE_WORK.lock().await
}

/// [`in_background`], in such a turn.
pub async fn large_in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let _turn = turn_for_large_work().await;
    in_background(work).await
}

/// Runs `work` on another thread. It is `None` if the runtime is shutting down.
pub async fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    // A second thread would keep the simulation from replaying a seed.
    #[cfg(test)]
    if crate::clock::SIMULATION_START.get().is_some() {
        return Some(work());
    }
    tokio::task::spawn_blocking(work).await.ok()
}
