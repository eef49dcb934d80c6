use crate::support::*;

/// Waits until every shard has checkpointed again, which shows that records flow through all of them.
fn await_progress(namespace: &Namespace) -> Snapshot {
    let checkpoints = |seen: &Snapshot| {
        items(&seen.status()["shards"]).map(|shard| shard["checkpointId"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    let before = checkpoints(&namespace.settled());
    namespace.until("every shard to checkpoint", |seen| {
        seen.reason() == "Running" && checkpoints(seen).iter().zip(&before).all(|(now, before)| now > before)
    })
}

fn await_spread(namespace: &Namespace, counts: &[usize]) -> Vec<String> {
    let is_spread = |seen: &Snapshot| seen.reason() == "Running" && seen.spread().values().eq(counts);
    namespace.until(&format!("shards to be spread as {counts:?}"), is_spread).spread().into_keys().collect()
}

#[test]
fn every_record_arrives_once_through_scaling_a_kill_a_freeze_and_the_loss_of_the_operator() {
    let (namespace, topic) = (Namespace::with_the_operator_to_itself("main"), Topic::new("orders", 12));
    let flowing = topic.flow(12);
    namespace.apply(&topic.mirror([json!({"shards": null})]));
    await_spread(&namespace, &[12]);
    await_progress(&namespace);

    namespace.scale(4);
    await_spread(&namespace, &[3, 3, 3, 3]);
    namespace.scale(2);
    let pods = await_spread(&namespace, &[6, 6]);
    assert_eq!(namespace.snapshot().status()["lastFailedCheckpoint"], Value::Null, "planned moves cost no transaction");
    assert_eq!(namespace.events("Starting").lines().count(), 1, "the pipeline stays ready through planned moves");

    namespace.signal(&pods[0], "KILL");
    until("the killed worker to restart", || namespace.restarts(), |restarts| *restarts == 1);
    await_spread(&namespace, &[6, 6]);
    await_progress(&namespace);

    namespace.signal(&pods[1], "STOP");
    namespace.until("the frozen worker's shards to move", |seen| seen.spread().get(&pods[0]) == Some(&12));
    namespace.signal(&pods[1], "CONT");
    await_spread(&namespace, &[6, 6]);
    assert_eq!(namespace.restarts(), 1, "the frozen process itself was thawed");

    let epochs = |seen: Snapshot| {
        items(&seen.status()["shards"]).map(|shard| (shard["pod"].clone(), shard["epoch"].clone())).collect::<Vec<_>>()
    };
    let before = epochs(await_progress(&namespace));
    let operator = |arguments: &[&str]| command("kubectl", &[&["-n", OPERATOR_NAMESPACE], arguments].concat());
    let deployment = operator(&["get", "deployment/penstock", "-o", "json"]);
    operator(&["delete", "deployment/penstock", "--cascade=foreground"]);
    let committed = || topic.ask("committed", json!({"group": format!("penstock.{}", topic.name)}));
    let alone = committed();
    until("records to flow with no operator", committed, |now| {
        items(now).zip(items(&alone)).all(|(now, alone)| now.as_i64() > alone.as_i64())
    });
    let fresh = json!({"metadata": {"resourceVersion": null, "uid": null, "managedFields": null}});
    let restore = ["apply", "--server-side", "--field-manager=helm", "-f", "-"];
    attempt("kubectl", &restore, merged(serde_json::from_str(&deployment).unwrap(), fresh).to_string().as_bytes())
        .unwrap();
    assert_eq!(epochs(await_progress(&namespace)), before, "a new operator moves nothing");

    let total = flowing.stop();
    topic.copy().assert_exactly(total);
    namespace.scale(0);
    namespace.until("the pods to go", |seen| seen.is("Suspended"));
    topic.copy().assert_exactly(total);
}
