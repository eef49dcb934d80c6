//! Requests that a pipeline thread needs made, and cannot wait for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::model::Problem;
use crate::ports::Setback;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// One piece of work at a time.
#[derive(Clone, Default)]
pub(super) struct Background(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_busy: bool,
    failure: Option<(Problem, Instant)>,
}

impl Background {
    /// Starts the work, unless some is under way or has just failed. The answer has the last failure.
    pub(super) fn start(
        &self,
        runtime: &Handle,
        work: impl Future<Output = Result<(), Problem>> + Send + 'static,
    ) -> Setback {
        let (mut state, shared) = (self.0.lock(), Arc::clone(&self.0));
        if !state.is_busy && state.failure.as_ref().is_none_or(|(_, at)| at.elapsed() >= PAUSE_AFTER_FAILURE) {
            state.is_busy = true;
            runtime.spawn(async move {
                let failure = work.await.err().map(|problem| (problem, Instant::now()));
                *shared.lock() = State { is_busy: false, failure };
            });
        }
        Setback::Wait(state.failure.as_ref().map(|(problem, _)| problem.clone()))
    }
}
