//! Work that outlasts a request. Its caller asks again and again, and it ends when nobody does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use uuid::Uuid;

use super::verify::Progress;
use crate::model::Problem;

const ANSWER_WITHIN: Duration = Duration::from_millis(if cfg!(test) { 20 } else { 2000 });
const ABANDONED_AFTER: Duration = ANSWER_WITHIN.saturating_mul(30);

type Outcome = Result<Value, Problem>;

#[derive(Clone)]
struct Job {
    outcome: Shared<BoxFuture<'static, Outcome>>,
    progress: Arc<Progress>,
    asked: Arc<Notify>,
}

#[derive(Default)]
pub(super) struct Jobs(Arc<Mutex<BTreeMap<Uuid, Job>>>);

impl Jobs {
    /// Begins the work if the ticket is new. Gives its outcome, or else its progress.
    pub(super) async fn follow<Work: Future<Output = Outcome> + Send + 'static>(
        &self,
        ticket: Uuid,
        work: impl FnOnce(Arc<Progress>) -> Work,
    ) -> Result<Outcome, String> {
        let job = self.0.lock().entry(ticket).or_insert_with(|| self.begin(ticket, work)).clone();
        job.asked.notify_one();
        tokio::time::timeout(ANSWER_WITHIN, job.outcome).await.map_err(|_| job.progress.to_string())
    }

    fn begin<Work: Future<Output = Outcome> + Send + 'static>(
        &self,
        ticket: Uuid,
        work: impl FnOnce(Arc<Progress>) -> Work,
    ) -> Job {
        let progress = Arc::<Progress>::default();
        let job = Job { outcome: work(Arc::clone(&progress)).boxed().shared(), progress, asked: Arc::default() };
        let (jobs, asked, running) = (Arc::clone(&self.0), Arc::clone(&job.asked), tokio::spawn(job.outcome.clone()));
        tokio::spawn(async move {
            while tokio::time::timeout(ABANDONED_AFTER, asked.notified()).await.is_ok() {}
            running.abort();
            jobs.lock().remove(&ticket);
        });
        job
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn work_is_begun_once_for_a_ticket_and_dropped_when_nobody_asks() {
        let (jobs, ticket) = (Jobs::default(), Uuid::from_u128);
        let [(finish, finished), (mut abandoned, never)] = [(); 2].map(|()| tokio::sync::oneshot::channel::<u8>());
        let until = |end: tokio::sync::oneshot::Receiver<u8>| |_| async { Ok(end.await.unwrap().into()) };
        assert!(jobs.follow(ticket(1), until(finished)).await.unwrap_err().contains("0 of 0 partitions"));
        finish.send(7).unwrap();
        assert_eq!(jobs.follow(ticket(1), |_| async { Ok(0.into()) }).await, Ok(Ok(7.into())));
        assert!(jobs.follow(ticket(2), until(never)).await.is_err());
        tokio::time::timeout(Duration::from_secs(30), abandoned.closed()).await.unwrap();
    }
}
