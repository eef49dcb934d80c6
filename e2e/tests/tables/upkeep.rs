use super::*;

/// Commits a file of ten rows for each number.
fn trickle(topic: &Topic, table: &Table, commits: std::ops::Range<u64>) {
    for start in commits.map(|commit| commit * 10) {
        topic.feed(1, start..start + 10);
        table.await_rows(start + 10);
    }
}

#[track_caller]
fn await_files_below(table: &Table, count: u64) {
    until("small files to be joined", || table.total("data-files"), |files| *files < count);
}

#[test]
fn small_files_are_joined_and_snapshots_expire_but_for_what_a_tag_needs_and_row_ids_stay() {
    let (topic, table) = (Topic::new("upkeep", 1), Table::absent("upkeep"));
    let run = Run::start(&topic.mirror([brisk(), table.sink(json!({"formatVersion": 3}))]));
    trickle(&topic, &table, 0..2);
    let (tagged, tagged_files) = (table.metadata()["current-snapshot-id"].take(), table.files_where("true"));
    table.update(json!([{"action": "set-snapshot-ref", "ref-name": "audit", "type": "tag", "snapshot-id": tagged}]));
    trickle(&topic, &table, 2..7);
    let mut lineage = table.in_java("lineage");
    trickle(&topic, &table, 7..8);
    await_files_below(&table, 2);
    let now = table.in_java("lineage");
    lineage.retain(|row| !now.contains(row));
    assert_eq!(lineage, [""; 0], "a row's id or sequence number has changed");
    assert_eq!(items(&table.metadata()["snapshots"]).count(), 9);

    table.update(json!([{"action": "set-properties", "updates": {"history.expire.max-snapshot-age-ms": "1"}}]));
    trickle(&topic, &table, 8..9);
    until("snapshots to expire", || items(&table.metadata()["snapshots"]).count(), |count| *count == 2);
    let stored = || Vec::from_iter(table.objects().into_iter().filter(|key| key.ends_with(".parquet")));
    until("the joined files to be deleted", stored, |files| files.len() == tagged_files.len() + 2);
    trickle(&topic, &table, 9..10);
    run.stop();
    table.assert_exactly(100);
    table.set_current(&tagged);
    table.assert_exactly(20);
}

#[test]
fn a_file_with_deletes_against_it_is_left_alone() {
    let (topic, table) = (Topic::new("deletes", 1), Table::absent("deletes"));
    let _run = Run::start(&topic.mirror([brisk(), table.sink(json!({}))]));
    trickle(&topic, &table, 0..1);
    let shielded = table.in_java("delete").remove(0);
    trickle(&topic, &table, 1..8);
    await_files_below(&table, 3);
    assert!(table.files_where("true").contains(&shielded));
    for rows in [table.rows(), table.java_rows()] {
        assert!(numbers_in(&rows, "order").into_iter().eq(1..80));
    }
}
