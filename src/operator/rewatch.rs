//! How long a broken watch waits before it starts again.

use std::time::Duration;

use kube::runtime::utils::Backoff;

/// One to three seconds, however long the API server was away. kube's default grows to a minute, and the controller
/// waits it out once for each of its watches, in which time no change to a Pipeline is seen.
pub(super) struct Rewatch;

impl Iterator for Rewatch {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(Duration::from_millis(fastrand::u64(1000..3000)))
    }
}

impl Backoff for Rewatch {
    fn reset(&mut self) {}
}
