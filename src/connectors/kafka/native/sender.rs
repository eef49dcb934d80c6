//! One transactional id's producer: a task that writes sealed batches and commits, and the handle that feeds it.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::client::Client;
use super::coordinator::{Coordinator, Transactions, Trouble};
use super::errors::Failure;
use super::outbox::Outbox;
use crate::model::{Partition, Problem, ProblemReason};

/// A batch, and what the caller wants to know of it if the broker refuses it. The tag is dropped once it is acknowledged.
pub(crate) struct Outgoing<Tag> {
    pub(crate) partition: Partition,
    pub(crate) bytes: Bytes,
    pub(crate) count: u32,
    pub(crate) tag: Tag,
    pub(crate) receipt: Option<Receipt>,
}

/// Called with a batch's first offset once it is acknowledged.
pub(crate) type Receipt = Box<dyn FnOnce(i64) + Send + Sync>;

/// Why a sender takes nothing more. Its transaction is lost.
pub(crate) enum Halt<Tag> {
    Failed(Problem),
    Refused {
        batch: Box<Outgoing<Tag>>,
        code: i16,
        words: String,
        /// The number in the batch of the first record at fault, if the broker names any, and the broker's words.
        guilty: Option<(usize, String)>,
    },
}

enum Command<Tag> {
    Send(Outgoing<Tag>),
    /// Answered with the offset of the last batch to be acknowledged.
    Flush(oneshot::Sender<i64>),
    /// Answered with whether the request was sent more than once.
    Commit(oneshot::Sender<bool>),
}

/// Dropping it leaves its transaction open, for the next producer to fence.
pub(crate) struct Sender<Tag> {
    client: Arc<Client>,
    commands: mpsc::UnboundedSender<Command<Tag>>,
    halt: Arc<OnceLock<Halt<Tag>>>,
    throttled_until: Arc<Mutex<Instant>>,
    trouble: Trouble,
    producer_id: Arc<AtomicI64>,
    /// Transactions v2: a delayed copy of a commit cannot end the next transaction.
    pub(crate) fences_each_commit: bool,
    _task: AbortOnDropHandle<()>,
}

impl<Tag: Send + Sync + 'static> Sender<Tag> {
    /// Returns once the id's earlier producers have been fenced.
    pub(crate) async fn initialise(
        client: &Arc<Client>,
        id: &str,
        transaction_timeout: Duration,
        patience: Duration,
    ) -> Result<Self, Failure> {
        let trouble = Trouble::default();
        let coordinator = timeout(patience, Coordinator::initialise(client, id, transaction_timeout, trouble.clone()));
        let timed_out = |_| Failure::Problem(timed_out(&trouble, &format!("fencing transactional id {id}")));
        let outbox = Outbox::new(client, coordinator.await.map_err(timed_out)??);
        let fences_each_commit = outbox.coordinator.transactions == Transactions::V2;
        let throttled_until = Arc::clone(&outbox.throttled_until);
        let (halt, (commands, received)) = (Arc::new(OnceLock::new()), mpsc::unbounded_channel());
        let producer_id = Arc::new(AtomicI64::new(outbox.coordinator.producer.id));
        let task = AbortOnDropHandle::new(tokio::spawn(Self::serve(
            outbox,
            received,
            Arc::clone(&halt),
            Arc::clone(&producer_id),
        )));
        Ok(Self {
            client: Arc::clone(client),
            commands,
            halt,
            throttled_until,
            trouble,
            producer_id,
            fences_each_commit,
            _task: task,
        })
    }

    /// That of the next transaction. A commit can change it.
    pub(crate) fn producer_id(&self) -> i64 {
        self.producer_id.load(Ordering::Acquire)
    }

    pub(crate) fn halt(&self) -> Option<&Halt<Tag>> {
        self.halt.get()
    }

    /// Counts a batch against what the client may send, as soon as it is made: it may wait for a commit first.
    pub(crate) fn announce(&self, batch: &Outgoing<Tag>) {
        self.client.ramp.lock().note_sent(batch.bytes.len());
    }

    pub(crate) fn send(&self, batch: Outgoing<Tag>) {
        self.commands.send(Command::Send(batch)).ok();
    }

    /// Waits until all is acknowledged, and gives the last batch's offset. After an error, see [`halt`](Self::halt).
    pub(crate) async fn flush(&self, patience: Duration) -> Result<i64, Problem> {
        self.command(Command::Flush, "waiting for acknowledgements", patience).await
    }

    /// Says whether the request was sent more than once. After an error, the outcome is unknown.
    pub(crate) async fn commit(&self, patience: Duration) -> Result<bool, Problem> {
        self.command(Command::Commit, "committing", patience).await
    }

    async fn command<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> Command<Tag>,
        doing: &str,
        patience: Duration,
    ) -> Result<T, Problem> {
        let (reply, mut answer) = oneshot::channel();
        self.commands.send(command(reply)).ok();
        // Time that a quota takes does not count.
        let mut deadline = Instant::now() + patience;
        let answer = loop {
            let answered = timeout_at(deadline, &mut answer).await;
            deadline = *self.throttled_until.lock() + patience;
            if answered.is_ok() || deadline <= Instant::now() {
                break answered;
            }
        };
        match (answer, self.halt()) {
            (Ok(Ok(answer)), _) => Ok(answer),
            (_, Some(Halt::Failed(problem))) => Err(problem.clone()),
            _ => Err(timed_out(&self.trouble, doing)),
        }
    }

    /// The halt is set before any reply is dropped, so that whoever waits finds the cause.
    async fn serve(
        mut outbox: Outbox<Tag>,
        mut commands: mpsc::UnboundedReceiver<Command<Tag>>,
        halt: Arc<OnceLock<Halt<Tag>>>,
        producer_id: Arc<AtomicI64>,
    ) {
        let mut waiting = None;
        let stopped = loop {
            // What follows a flush or a commit waits for it.
            while waiting.is_none() {
                let command = if outbox.is_empty() { commands.recv().await } else { commands.try_recv().ok() };
                match command {
                    Some(Command::Send(batch)) => outbox.push(batch),
                    Some(other) => waiting = Some(other),
                    None if outbox.is_empty() => return,
                    None => break,
                }
            }
            if !outbox.is_empty() {
                match outbox.send_round().await {
                    Ok(()) => continue,
                    Err(stopped) => break stopped,
                }
            }
            match waiting.take() {
                Some(Command::Flush(reply)) => drop(reply.send(outbox.last_offset)),
                Some(Command::Commit(reply)) => match outbox.commit().await {
                    Ok(was_resent) => {
                        producer_id.store(outbox.coordinator.producer.id, Ordering::Release);
                        reply.send(was_resent).ok();
                    }
                    Err(failure) => {
                        waiting = Some(Command::Commit(reply));
                        break Halt::Failed(failure.into_problem());
                    }
                },
                Some(Command::Send(_)) | None => {}
            }
        };
        halt.get_or_init(|| stopped);
        drop(waiting);
    }
}

fn timed_out(trouble: &Trouble, doing: &str) -> Problem {
    trouble.lock().clone().unwrap_or_else(|| Problem::new(ProblemReason::Unreachable, format!("{doing}: it timed out")))
}
