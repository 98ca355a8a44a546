//! Work that must not hold up the runner's one thread.

use std::io;
use std::sync::{LazyLock, OnceLock};

use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::JoinHandle;

/// For each thread that reads input. The limits on a template's depth are set to fit this.
pub const STACK_BYTES: usize = 16 << 20;

static LARGE_WORK: Mutex<()> = Mutex::const_new(());
/// The allocator keeps a peak for each thread, so large work gets only one.
static LARGE_WORK_THREAD: LazyLock<io::Result<Runtime>> = LazyLock::new(|| pool_of(1));
static WORK_THREADS: OnceLock<io::Result<Runtime>> = OnceLock::new();

fn pool_of(threads: usize) -> io::Result<Runtime> {
    Builder::new_current_thread().max_blocking_threads(threads).thread_stack_size(STACK_BYTES).build()
}

/// From now on, [`spawn`] uses only this many threads.
///
/// A command that asks hundreds of sites has as many threads for kubeconfigs and name lookups. If work ran on any of
/// them, the allocator would keep a peak for each.
pub fn limit_work_to(threads: usize) {
    WORK_THREADS.get_or_init(|| pool_of(threads));
}

pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    match WORK_THREADS.get() {
        Some(Ok(pool)) => pool.spawn_blocking(work),
        _ => tokio::task::spawn_blocking(work),
    }
}

/// Parsed JSON takes ten times the memory of its text, and the allocator keeps the peak. So large objects take turns.
pub async fn turn_for_large_work() -> MutexGuard<'static, ()> {
    LARGE_WORK.lock().await
}

/// Runs `work` on another thread, in such a turn.
pub async fn large_in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let _turn = turn_for_large_work().await;
    LARGE_WORK_THREAD.as_ref().ok()?.spawn_blocking(work).await.ok()
}

/// Runs `work` on another thread. It is `None` if the runtime is shutting down.
pub async fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    // A second thread would keep the simulation from replaying a seed.
    #[cfg(test)]
    if crate::clock::SIMULATION_START.get().is_some() {
        return Some(work());
    }
    spawn(work).await.ok()
}
