//! Lets callers who ask about topics at the same time share one request. A description lists every partition, and each
//! shard wants one for each commit.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

struct Round<Answer> {
    topics: Mutex<BTreeSet<String>>,
    answer: OnceCell<Answer>,
}

pub(super) struct Rounds<Answer> {
    /// The round whose request has not been sent yet.
    next: Mutex<Option<Arc<Round<Answer>>>>,
    turn: tokio::sync::Mutex<()>,
}

impl<Answer> Rounds<Answer> {
    pub(super) fn new() -> Self {
        Self { next: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }

    /// The request covers `topics`, and is sent after this was called, so its answer is as fresh as one's own.
    pub(super) async fn join<Asked: Future<Output = Answer>, Part>(
        &self,
        topics: &BTreeSet<String>,
        ask: impl FnOnce(BTreeSet<String>) -> Asked,
        own_part: impl FnOnce(&Answer) -> Part,
    ) -> Part {
        let round = {
            let mut next = self.next.lock();
            let round = next.get_or_insert_with(|| Round { topics: Mutex::default(), answer: OnceCell::new() }.into());
            round.topics.lock().extend(topics.iter().cloned());
            Arc::clone(round)
        };
        let send = async {
            let _turn = self.turn.lock().await;
            self.next.lock().take_if(|next| Arc::ptr_eq(next, &round));
            let all = round.topics.lock().clone();
            ask(all).await
        };
        own_part(round.answer.get_or_init(|| send).await)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::sync::Semaphore;

    use super::*;

    #[tokio::test]
    async fn those_who_wait_share_a_later_request_even_if_its_sender_gives_up() {
        let (rounds, answers, sent) = (Rounds::new(), Semaphore::new(0), Mutex::new(Vec::new()));
        let join = async |topic: &str| {
            let ask = async |all: BTreeSet<String>| {
                let all = String::from_iter(all);
                sent.lock().push(all.clone());
                answers.acquire().await.unwrap().forget();
                all
            };
            rounds.join(&[topic.to_owned()].into(), ask, String::clone).await
        };
        let mut callers = ["a", "b", "c", "d"].map(|topic| Box::pin(join(topic)));
        assert!(callers.iter_mut().all(|caller| caller.now_or_never().is_none()));
        let [first, quitter, third, fourth] = callers;
        drop(quitter);
        answers.add_permits(2);
        assert_eq!(tokio::join!(first, third, fourth), ("a".to_owned(), "bcd".to_owned(), "bcd".to_owned()));
        assert_eq!(*sent.lock(), ["a", "bcd"]);
    }
}
