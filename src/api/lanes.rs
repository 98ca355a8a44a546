//! Each further connection costs both sides a signature, which takes longer than a quick read. So reads
//! queue for a few lanes, and get more only if they are slow.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

const FIRST_LANES: usize = 4;
/// A read that has queued for this long goes ahead, and adds a lane.
const MAX_QUEUE_TIME: Duration = Duration::from_millis(50);

pub struct Lanes(Semaphore);

impl Default for Lanes {
    fn default() -> Self {
        Self(Semaphore::new(FIRST_LANES))
    }
}

impl Lanes {
    /// The client lets only so many reads get here, so the number of lanes stays near that.
    pub async fn enter(&self) -> Option<SemaphorePermit<'_>> {
        let lane = timeout(MAX_QUEUE_TIME, self.0.acquire()).await;
        lane.inspect_err(|_| self.0.add_permits(1)).ok()?.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;
    use crate::clock;

    #[tokio::test(start_paused = true)]
    async fn quick_reads_share_the_lanes_and_slow_ones_hold_none_up() {
        let lanes = Lanes::default();
        let starts = async |millis| {
            let began = clock::now();
            let read = async |_| {
                let _lane = lanes.enter().await;
                let start = clock::since(began);
                tokio::time::sleep(Duration::from_millis(millis)).await;
                start.as_millis()
            };
            join_all((0..6).map(read)).await
        };
        assert_eq!(starts(10).await, [0, 0, 0, 0, 10, 10]);
        assert_eq!(starts(5000).await, [0, 0, 0, 0, 50, 50]);
        // The fifth read has added a lane, which the sixth took.
        assert_eq!(starts(10).await, [0, 0, 0, 0, 0, 10]);
    }
}
