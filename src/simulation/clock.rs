//! Runs tasks one at a time, in simulated time. A task belongs to a process, which can be paused or ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};

use super::Millis;
use super::world::World;

pub(super) type ProcessId = usize;

enum Event {
    Poll(ProcessId, BoxFuture<'static, ()>),
    Change(Box<dyn FnOnce(&mut World) + Send>),
}

#[derive(Default)]
struct Agenda {
    /// By time, and then in the order of their making.
    events: BTreeMap<(Millis, u64), Event>,
    made: u64,
    /// When the task that is being polled wants to go on.
    wakes_at: Option<Millis>,
}

#[derive(Clone)]
pub(super) struct Sim(Arc<(Mutex<World>, Mutex<Agenda>)>);

impl Sim {
    pub(super) fn new(world: World) -> Self {
        Self(Arc::new((Mutex::new(world), Mutex::default())))
    }

    pub(super) fn world(&self) -> MutexGuard<'_, World> {
        self.0.0.try_lock().expect("the world is never held across a wait, or twice")
    }

    pub(super) fn now(&self) -> Millis {
        self.world().now
    }

    fn add(&self, at: Millis, event: Event) {
        let mut agenda = self.0.1.lock();
        agenda.made += 1;
        let key = (at, agenda.made);
        agenda.events.insert(key, event);
    }

    pub(super) fn spawn(&self, process: ProcessId, task: impl Future<Output = ()> + Send + 'static) {
        self.add(self.now(), Event::Poll(process, Box::pin(task)));
    }

    /// Changes the world later, whatever has become of the process that asked.
    pub(super) fn after(&self, delay: Millis, change: impl FnOnce(&mut World) + Send + 'static) {
        self.add(self.now() + delay, Event::Change(Box::new(change)));
    }

    /// The only way for a task to wait. Where a task waits for several things at once, the earliest counts.
    pub(super) async fn sleep(&self, delay: Millis) {
        let due = self.now() + delay.max(1);
        std::future::poll_fn(|context| {
            if self.now() >= due {
                return Poll::Ready(());
            }
            // A combinator polls only the futures that have been woken.
            context.waker().wake_by_ref();
            let mut agenda = self.0.1.lock();
            agenda.wakes_at = Some(agenda.wakes_at.map_or(due, |other| other.min(due)));
            Poll::Pending
        })
        .await;
    }

    /// Returns at the first violation, or when the world says that it is over.
    pub(super) fn run(&self) {
        while !self.world().is_over() {
            let Some(((at, _), event)) = self.0.1.lock().events.pop_first() else { break };
            self.world().now = at;
            match event {
                Event::Change(change) => change(&mut self.world()),
                Event::Poll(process, task) => self.poll(process, task),
            }
        }
        // Tasks hold the simulation.
        let events = std::mem::take(&mut self.0.1.lock().events);
        drop(events);
    }

    fn poll(&self, process: ProcessId, mut task: BoxFuture<'static, ()>) {
        let Some(runs_from) = self.world().processes[process] else { return };
        if runs_from > self.now() {
            return self.add(runs_from, Event::Poll(process, task));
        }
        if task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            let at = self.0.1.lock().wakes_at.take().unwrap_or_else(|| self.now() + 1);
            self.add(at, Event::Poll(process, task));
        }
        self.0.1.lock().wakes_at = None;
    }
}
