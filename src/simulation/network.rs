//! Carries a process's requests. Any of them can be its last, and any can be lost, late or repeated.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Millis;
use super::clock::{ProcessId, Sim};
use super::world::World;
use crate::model::{Problem, ProblemReason};

#[derive(Clone)]
pub(super) struct Link {
    pub(super) sim: Sim,
    pub(super) process: ProcessId,
    pub(super) timeout: Millis,
}

pub(super) fn problem(message: &str) -> Problem {
    Problem::new(ProblemReason::Retrying, message)
}

impl Link {
    /// A request that a client library may send twice without telling its caller.
    pub(super) async fn call<T: Send + 'static>(
        &self,
        serve: impl Fn(&mut World) -> T + Send + Sync + 'static,
    ) -> Result<T, Problem> {
        self.send(true, serve).await
    }

    pub(super) async fn send<T: Send + 'static>(
        &self,
        may_repeat: bool,
        serve: impl Fn(&mut World) -> T + Send + Sync + 'static,
    ) -> Result<T, Problem> {
        self.tempt_fate().await;
        let (arrivals, answered) = self.plan(may_repeat);
        let exchange = Arc::new((serve, Mutex::new(None)));
        for delay in arrivals {
            let exchange = Arc::clone(&exchange);
            self.sim.after(delay, move |world| *exchange.1.lock() = Some(exchange.0(world)));
        }
        // What is served later is never heard of, however long the caller is paused.
        let heard = Arc::new(Mutex::new(None));
        if let Some(delay) = answered {
            let heard = Arc::clone(&heard);
            self.sim.after(delay, move |_| *heard.lock() = exchange.1.lock().take());
        }
        self.sim.sleep(answered.unwrap_or(self.timeout)).await;
        self.tempt_fate().await;
        heard.lock().take().ok_or_else(|| problem("timed out"))
    }

    /// When the request is served, and when its answer comes.
    fn plan(&self, may_repeat: bool) -> (Vec<Millis>, Option<Millis>) {
        let mut world = self.sim.world();
        let (there, back) = (world.dice.u64(1..20), world.dice.u64(1..20));
        if world.is_unlucky() && world.dice.bool() {
            let until = (world.now + world.any_length()).min(world.heals_at);
            world.deaf_until.insert(self.process, until);
        }
        let (fault, arrivals, answered) = if world.deaf_until.get(&self.process) > Some(&world.now) {
            ("answer lost in an outage", vec![there], None)
        } else if world.is_unlucky() {
            ("lost request", vec![], None)
        } else if world.is_unlucky() {
            ("lost answer", vec![there], None)
        } else if world.is_unlucky() {
            ("request served after its timeout", vec![self.timeout + world.any_length()], None)
        } else if world.is_unlucky() {
            ("slow answer", vec![there], Some(there + world.dice.u64(1..self.timeout)))
        } else if may_repeat && world.is_unlucky() {
            ("answer to a repeat", vec![there, 2 * there], Some(2 * there + back))
        } else if may_repeat && world.is_unlucky() {
            ("late repeat", vec![there, there + back + world.any_length()], Some(there + back))
        } else {
            return (vec![there], Some(there + back));
        };
        world.oracle.last_arrival = world.oracle.last_arrival.max(world.now + arrivals.last().unwrap_or(&0));
        world.note(fault, self.process);
        (arrivals, answered)
    }

    async fn tempt_fate(&self) {
        {
            let mut world = self.sim.world();
            if !world.is_unlucky() || world.dice.bool() {
                return;
            }
            if world.dice.bool() { world.crash(self.process) } else { world.pause(self.process) }
        }
        self.sim.sleep(1).await;
    }
}
