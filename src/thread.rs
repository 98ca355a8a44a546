//! Work that must not hold up the runner's one thread.

/// Runs `work` on another thread. It is `None` if the runtime is shutting down.
pub async fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    // A second thread would keep the simulation from replaying a seed.
    #[cfg(test)]
    if crate::clock::SIMULATION_START.get().is_some() {
        return Some(work());
    }
    tokio::task::spawn_blocking(work).await.ok()
}
