//! Hands output to a thread of its own, so that a full pipe, a stalled journal or a stopped terminal
//! never holds up the runner.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const CAPACITY: usize = 4096;

struct State<T> {
    entries: VecDeque<T>,
    /// An entry has been taken out, and is not written yet.
    is_writing: bool,
    /// A flush has given up, and the writer has not caught up since.
    is_stalled: bool,
    dropped: usize,
}

pub struct Backlog<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

impl<T> Backlog<T> {
    pub const fn new() -> Self {
        let state = State { entries: VecDeque::new(), is_writing: false, is_stalled: false, dropped: 0 };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// When it is full the oldest entry goes, as the last words matter most.
    pub fn push(&self, entry: T) {
        let mut state = self.lock();
        if state.entries.len() == CAPACITY {
            state.entries.pop_front();
            state.dropped += 1;
        }
        state.entries.push_back(entry);
        drop(state);
        self.changed.notify_all();
    }

    pub fn discard(&self, is_obsolete: impl Fn(&T) -> bool) {
        self.lock().entries.retain(|entry| !is_obsolete(entry));
    }

    /// For the writer, once it has written the last one: waits for the next entry, and returns it with
    /// the number that were dropped before it.
    pub fn next(&self) -> (T, usize) {
        let mut state = self.lock();
        loop {
            let entry = state.entries.pop_front();
            state.is_writing = entry.is_some();
            if let Some(entry) = entry {
                return (entry, std::mem::take(&mut state.dropped));
            }
            state.is_stalled = false;
            self.changed.notify_all();
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Waits up to `limit` for everything to be written. A stalled writer is waited for only if `insist`.
    pub fn flush(&self, limit: Duration, insist: bool) {
        let is_behind = |state: &mut State<T>| {
            (state.is_writing || !state.entries.is_empty()) && (insist || !state.is_stalled)
        };
        let woken = self.changed.wait_timeout_while(self.lock(), limit, is_behind);
        let (mut state, wait) = woken.unwrap_or_else(PoisonError::into_inner);
        state.is_stalled |= wait.timed_out();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_backlog_drops_its_oldest_entries_and_counts_them() {
        let backlog = Backlog::new();
        (0..CAPACITY + 2).for_each(|number| backlog.push(number));
        assert_eq!([backlog.next(), backlog.next()], [(2, 2), (3, 0)]);
    }

    #[test]
    fn a_stalled_writer_is_waited_for_once() {
        let backlog = Backlog::new();
        backlog.push(());
        backlog.flush(Duration::ZERO, false);
        backlog.flush(Duration::from_secs(86_400), false);
        assert!(backlog.lock().is_stalled);
    }
}
