use crate::support::*;

fn recovers_from(loss: Loss, visible_meanwhile: &str) {
    let (namespace, topic, proxy) = (Namespace::new("doubt"), Topic::new("doubt", 1), KafkaProxy::start());
    topic.say(0, "a");
    namespace.apply(&topic.mirror([sink(json!({"bootstrapServers": [proxy.address]}))]));
    let group = json!({"group": format!("penstock.{}", topic.name)});
    until("the first commit's answer", || topic.ask("committed", group.clone()), |offsets| *offsets == json!([1]));

    proxy.lose(loss);
    topic.say(0, "b");
    let doubting = namespace.until("the doubt to show", |seen| seen.is("RecoveryRequired"));
    assert!(
        proxy.lost() > 0 && doubting.is("Reconciling") && !doubting.is("Ready") && !doubting.is("Stalled"),
        "{doubting:?}"
    );
    assert_eq!(doubting.condition("RecoveryRequired")["reason"], "CommitInDoubt");
    assert_eq!(doubting.status()["lastFailedCheckpoint"]["failureDisposition"], "RequiresRecovery");
    topic.say(0, "c");
    assert_eq!(topic.copy().words(), visible_meanwhile);
    assert_eq!(topic.ask("committed", group), json!([1]), "nothing is acknowledged while in doubt");

    proxy.heal();
    assert!(!namespace.settled().is("RecoveryRequired"));
    topic.copy().await_words("a b c");
    namespace.await_event("CommitInDoubt");
}

#[test]
fn a_commit_that_happened_unheard_is_not_repeated() {
    recovers_from(Loss::CommitAnswers, "a b");
}

#[test]
fn a_commit_that_never_arrived_is_repeated() {
    recovers_from(Loss::Commits, "a");
}
