//! Tells the runner and the loader that something which a step may have read is no longer as it was.

use std::cell::{Cell, RefCell};
use std::task::Waker;

use tokio::sync::Notify;

#[derive(Default)]
pub struct Wakeup {
    count: Cell<u64>,
    runner: RefCell<Option<Waker>>,
    others: Notify,
}

impl Wakeup {
    pub fn raise(&self) {
        self.count.set(self.count.get() + 1);
        self.runner.take().into_iter().for_each(Waker::wake);
        self.others.notify_waiters();
    }

    /// Returns when it is next raised.
    pub async fn raised(&self) {
        self.others.notified().await;
    }

    /// How often it has been raised.
    pub fn count(&self) -> u64 {
        self.count.get()
    }

    pub fn register(&self, runner: &Waker) {
        self.runner.replace(Some(runner.clone()));
    }
}
