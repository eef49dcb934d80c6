use super::*;

fn through(proxy: &StoreProxy) -> Value {
    iceberg(json!({"catalog": {"uri": proxy.endpoint}}))
}

fn earliest() -> Value {
    json!({"action": "Reset", "to": {"position": "Earliest"}})
}

/// Commits ten rows that do not reach the table, which has the ten before them.
fn crash_before_appending(topic: &Topic, table: &Table) -> Value {
    let proxy = StoreProxy::before(&lab("ICEBERG_CATALOG_URL"));
    let spec = topic.mirror([brisk(), table.sink(json!({})), through(&proxy)]);
    topic.feed(1, 0..10);
    let _run = Run::start(&spec);
    table.await_rows(10);
    proxy.when(&["post "], Fate::LoseRequest);
    topic.feed(1, 10..20);
    proxy.await_catch();
    topic.mirror([brisk(), table.sink(json!({}))])
}

#[test]
fn a_table_that_is_dropped_stops_the_pipeline_until_a_reset_writes_it_again() {
    let (topic, table) = (Topic::new("dropped", 1), Table::absent("dropped"));
    let spec = topic.mirror([brisk(), table.sink(json!({}))]);
    topic.feed(1, 0..10);
    let mut run = Run::start(&spec);
    table.await_rows(10);
    table.delete();
    topic.feed(1, 10..20);
    assert_mentions(&run.exits(3), &["TargetChanged", &table.full_name(), "was dropped"]);
    assert_eq!(table.metadata(), Value::Null);
    let _run = Run::start(&Run::answering(&spec, earliest()));
    table.assert_exactly(20);
}

#[test]
fn a_rollback_stops_the_pipeline_until_it_is_undone_or_skipped() {
    let (topic, table) = (Topic::new("rollback", 1), Table::absent("rollback"));
    let spec = topic.mirror([brisk(), table.sink(json!({}))]);
    let mut run = Run::start(&spec);
    let [first, second] = [0, 10].map(|start| {
        topic.feed(1, start..start + 10);
        table.await_rows(start + 10);
        table.metadata()["current-snapshot-id"].take()
    });
    table.set_current(&first);
    topic.feed(1, 20..30);
    assert_mentions(&run.exits(3), &["TargetChanged", "was rolled back"]);
    assert_eq!(table.total("records"), 10);

    table.set_current(&second);
    let run = Run::start(&spec);
    table.assert_exactly(30);
    run.stop();

    table.set_current(&second);
    topic.feed(1, 30..40);
    let skipping = Run::answering(&spec, json!({"action": "Skip"}));
    for end in [40, 50] {
        let run = Run::start(&skipping);
        table.await_rows(end - 10);
        run.stop();
        topic.feed(1, end..end + 10);
    }
    assert!(numbers_in(&table.rows(), "order").into_iter().eq((0..20).chain(30..50)));
}

#[test]
fn a_commit_that_a_crash_left_is_appended_once_also_by_a_reshard() {
    let (topic, table) = (Topic::new("pending", 1), Table::absent("pending"));
    let spec = crash_before_appending(&topic, &table);
    let _run = Run::start(&merged(spec, json!({"shards": 3})));
    table.await_rows(20);
    topic.feed(1, 20..30);
    table.assert_exactly(30);
}

#[test]
fn a_committed_file_that_is_deleted_is_never_appended() {
    let (topic, table) = (Topic::new("lost", 1), Table::absent("lost"));
    let spec = crash_before_appending(&topic, &table);
    let appended = table.files_where("true");
    let pending =
        table.objects().into_iter().find(|key| key.ends_with(".parquet") && !appended[0].ends_with(key)).unwrap();
    warehouse().delete(&pending);
    Run::stopped_by(&spec, &["OutputLost", &pending]);
    let _run = Run::start(&Run::answering(&spec, json!({"action": "Skip"})));
    topic.feed(1, 20..30);
    table.await_rows(20);
    assert!(numbers_in(&table.rows(), "order").into_iter().eq((0..10).chain(20..30)));
}

#[test]
fn checkpoints_that_are_deleted_or_old_double_no_row_and_a_rewind_appends_again() {
    let (topic, table) = (Topic::new("missing", 1), Table::absent("missing"));
    let spec = topic.mirror([brisk(), table.sink(json!({}))]);
    topic.feed(1, 0..10);
    let run = Run::start(&spec);
    table.await_rows(10);
    run.stop();
    let backup = Vec::from_iter(table.store.keys().into_iter().map(|key| (key.clone(), table.store.get(&key))));
    topic.feed(1, 10..20);
    let run = Run::start(&spec);
    table.await_rows(20);
    run.stop();

    table.store.put_all(backup);
    Run::stopped_by(&spec, &["CheckpointMissing"]);
    table.store.delete_all("_penstock/");
    Run::stopped_by(&spec, &["CheckpointMissing"]);
    let reset = Run::answering(&spec, json!({"action": "Reset", "to": {"position": "Latest"}}));
    Run::finish(&merged(reset.clone(), bounded()));
    table.assert_exactly(20);
    Run::finish(&merged(merged(reset, bounded()), json!({"rewind": {"id": "all", "to": {"position": "Earliest"}}})));
    table.await_rows(40);
}

#[test]
fn answers_that_are_lost_or_say_conflict_after_a_commit_double_no_row() {
    let (topic, table, proxy) =
        (Topic::new("unclear", 4), Table::absent("unclear"), StoreProxy::before(&lab("ICEBERG_CATALOG_URL")));
    proxy.when(&["post ", "/tables/rows"], Fate::Disconnect);
    let flowing = topic.flow_by(4, 40);
    let _run = Run::start(&topic.mirror([brisk(), json!({"shards": 4}), table.sink(json!({})), through(&proxy)]));
    until("many lost answers", || proxy.disturbed(), |count| *count > 12);
    proxy.when(&["post "], Fate::Belie(409));
    until("many false conflicts", || proxy.disturbed(), |count| *count > 12);
    table.assert_exactly(flowing.stop());
}

#[test]
fn a_mark_that_is_removed_is_put_back_and_a_catalog_that_drops_it_is_named() {
    let (topic, table, proxy) =
        (Topic::new("mark", 1), Table::absent("mark"), StoreProxy::before(&lab("ICEBERG_CATALOG_URL")));
    let mark = format!("penstock.{}.0", topic.name);
    topic.feed(1, 0..10);
    let run = Run::start(&topic.mirror([brisk(), table.sink(json!({})), through(&proxy)]));
    table.await_rows(10);
    table.update(json!([{"action": "remove-properties", "removals": [mark]}]));
    topic.feed(1, 10..20);
    table.await_rows(20);
    run.await_log(&[&mark, "has been put back"]);

    let hidden = mark.clone();
    proxy.edit_answers(move |answer| {
        answer.pointer_mut("/metadata/properties").and_then(|all| all.as_object_mut()?.remove(&hidden));
    });
    topic.feed(1, 20..30);
    run.await_log(&["the catalog drops its property", &mark]);
    proxy.edit_answers(|_| {});
    table.assert_exactly(30);
}

#[test]
fn two_names_that_the_catalog_takes_for_one_table_lose_no_row() {
    let (topic, table, proxy) =
        (Topic::new("alias", 2), Table::absent("alias"), StoreProxy::before(&lab("ICEBERG_CATALOG_URL")));
    topic.feed(2, 0..10);
    let by_topic = table.sink(json!({"table": format!("{}.{{topic}}", table.namespace)}));
    let naming = |program: &str| {
        topic.mirror([brisk(), by_topic.clone(), through(&proxy), json!({"transform": {"vrl": program}})])
    };
    let run = Run::start(&naming(r#"%topic = "rows""#));
    table.await_rows(10);
    run.stop();
    proxy.when(&["/tables/rows"], Fate::LowerPath);
    topic.feed(2, 10..30);
    let _run = Run::start(&naming(r#"%topic = if .partition == 0 { "rows" } else { "Rows" }"#));
    table.assert_exactly(30);
}
