use std::collections::HashMap;
use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::Operation;
use serde_json::{Value, json};

use super::data_file::TableFile;
use super::definition;
use super::loaded::{LoadedTable, Names, PlacedMark};
use super::protocol::Mark;
use super::schema::columns_of;
use super::snapshots::{Change, Entry};
use super::upkeep::expiry;
use crate::api::PartitionTerm;
use crate::model::{Column, ColumnType, ShardId, Wish};

const DAY: i64 = 86_400_000;
const UUID: &str = "6f0c1c0e-5a55-4c4e-9d0b-3a1f6f6b2f10";

/// Each snapshot is its id, which is also its sequence number and its day, and its parent.
fn table(snapshots: &[(i64, Option<i64>)], main: Option<i64>, more: Value) -> LoadedTable {
    let snapshot = |(id, parent): &(i64, Option<i64>)| {
        json!({"snapshot-id": id, "parent-snapshot-id": parent, "sequence-number": id, "timestamp-ms": id * DAY,
               "manifest-list": format!("s3://lake/t/metadata/{id}.avro"), "summary": {"operation": "append"}})
    };
    let mut metadata = json!({
        "format-version": 2, "table-uuid": UUID, "location": "s3://lake/warehouse/shop/orders", "last-sequence-number": 99,
        "last-updated-ms": 1, "last-column-id": 7, "current-schema-id": 0,
        "schemas": [{"type": "struct", "schema-id": 0, "identifier-field-ids": [1], "fields": [
            {"id": 1, "name": "id", "required": true, "type": "int", "doc": "Kept"},
            {"id": 2, "name": "tags", "required": false, "type": {"type": "list", "element-id": 5, "element-required": true, "element": "float"}},
        ]}],
        "default-spec-id": 0, "partition-specs": [{"spec-id": 0, "fields": []}], "last-partition-id": 999,
        "default-sort-order-id": 0, "sort-orders": [{"order-id": 0, "fields": []}],
        "current-snapshot-id": main, "snapshots": Vec::from_iter(snapshots.iter().map(snapshot)),
        "properties": more["properties"].as_object().cloned().unwrap_or_default(),
        "refs": more["refs"].as_object().cloned().unwrap_or_default(),
    });
    if let Some(main) = main.filter(|_| metadata["refs"]["main"].is_null()) {
        metadata["refs"]["main"] = json!({"type": "branch", "snapshot-id": main});
    }
    LoadedTable::parse("shop.orders", &Names::new("shop.orders"), &metadata.to_string()).unwrap()
}

fn line(ids: std::ops::RangeInclusive<i64>) -> Vec<(i64, Option<i64>)> {
    ids.map(|id| (id, (id > 1).then_some(id - 1))).collect()
}

#[test]
fn a_rollback_or_replacement_changes_a_tables_id_and_expiry_never_does() {
    let tag = json!({"old": {"type": "tag", "snapshot-id": 3}});
    for (what, snapshots, main, refs, is_changed) in [
        ("later appends", line(1..=5), Some(5), json!({}), false),
        ("expiry", line(5..=6), Some(6), json!({}), false),
        ("expiry that cuts the line", vec![(6, None)], Some(6), json!({}), false),
        ("expiry around a tag", vec![(3, None), (6, None)], Some(6), tag.clone(), false),
        ("a replacement after a tag", [line(1..=3), vec![(4, None)]].concat(), Some(4), tag, true),
        ("a rollback of another's append", line(1..=4), Some(3), json!({}), false),
        ("a rollback", line(1..=3), Some(2), json!({}), true),
        ("a rollback, an append and expiry", vec![(2, Some(1)), (4, Some(2))], Some(4), json!({}), true),
        ("an empty replacement", line(1..=3), None, json!({}), true),
        ("a replacement", [line(1..=3), vec![(4, None)]].concat(), Some(4), json!({}), true),
    ] {
        let table =
            table(&snapshots, main, json!({"refs": refs, "properties": {"penstock.shop.orders.0": "1/1/nonce/3/3"}}));
        assert_eq!(table.id() != UUID, is_changed, "{what}");
        assert!(!is_changed || expiry::due(&table, 99 * DAY).is_empty(), "expiry would hide {what}");
    }
}

#[test]
fn snapshots_expire_by_the_tables_policy_but_none_that_a_tag_or_branch_needs() {
    let due = |more: Value| expiry::due(&table(&line(1..=10), Some(10), more), 10 * DAY);
    assert_eq!(due(json!({})), [1, 2, 3, 4]);
    assert_eq!(due(json!({"properties": {"history.expire.min-snapshots-to-keep": "8"}})), [1, 2]);
    assert_eq!(due(json!({"properties": {"history.expire.max-snapshot-age-ms": "0"}})), Vec::from_iter(1..=9));
    assert_eq!(due(json!({"refs": {"audit": {"type": "tag", "snapshot-id": 2}}})), [1, 3, 4]);
    assert_eq!(due(json!({"refs": {"audit": {"type": "branch", "snapshot-id": 4, "min-snapshots-to-keep": 3}}})), [1]);
    assert_eq!(
        due(json!({"refs": {"main": {"type": "branch", "snapshot-id": 10, "max-snapshot-age-ms": 8 * DAY}}})),
        [1]
    );
    for property in [json!({"gc.enabled": "false"}), json!({"history.expire.max-snapshot-age-ms": "a week"})] {
        assert_eq!(due(json!({"properties": property})), [0; 0]);
    }
}

#[test]
fn growth_keeps_ids_and_descriptions_and_partitions_by_a_column_that_comes_late() {
    let table = table(&[], None, json!({"properties": {"penstock.shop.orders.created": "true"}}));
    let declared = [
        ("id", ColumnType::Int64),
        ("tags", ColumnType::List(ColumnType::Double.into())),
        ("country", ColumnType::String),
    ];
    let wish = Wish { declared: declared.map(|(name, kind)| Column::new(name, kind)).into(), ..Wish::default() };
    let columns = wish.granted(&columns_of(table.metadata.current_schema().as_struct())).unwrap();
    let terms = ["id", "country", "absent"].map(|term| PartitionTerm::parse(term).unwrap());
    let (_, updates) = definition::growth(&table, &columns, &terms).unwrap();
    let fields = json!([
        {"id": 1, "name": "id", "required": true, "type": "long", "doc": "Kept"},
        {"id": 2, "name": "tags", "required": false, "type": {"type": "list", "element-id": 5, "element-required": true, "element": "double"}},
        {"id": 8, "name": "country", "required": false, "type": "string"},
    ]);
    assert_eq!(
        (&updates[0]["schema"]["fields"], &updates[0]["schema"]["identifier-field-ids"]),
        (&fields, &json!([1]))
    );
    assert_eq!(
        updates[2]["spec"]["fields"],
        json!([{"source-id": 8, "field-id": 1000, "name": "country", "transform": "identity"}])
    );
}

/// The snapshots and the expiry are the sink's own, and the library applies them as a catalog would.
#[test]
fn a_month_of_five_minute_commits_leaves_metadata_under_5_mb() {
    const COMMITS_AT_ONCE: i64 = 48;
    let (mut table, start) = (table(&[], None, json!({})), jiff::Timestamp::now().as_millisecond());
    let mut file = TableFile::default();
    (file.rows, file.bytes) = (1_000_000, 20 << 20);
    let (entries, mut largest) = ([Entry::added(file)], 0);
    for batch in 0..30 * 288 / COMMITS_AT_ONCE {
        let (mut updates, now) = (Vec::new(), start + batch * COMMITS_AT_ONCE * 300_000);
        // Upkeep adds a snapshot to every seven appends.
        for step in 0..COMMITS_AT_ONCE * 8 / 7 + 1 {
            let mut change = Change::new(Operation::Append, &entries);
            let mark = Mark { epoch: 12, number: 100_000, origin: "019b7a0c3f2e7c31a4d5e6f708192a3b".to_owned() };
            let placed = PlacedMark { mark, sequence: 100_000, snapshot: change.snapshot_id };
            change.notes = HashMap::from([(table.names.mark(ShardId(0)), placed.text())]);
            let [added, reference] = change.updates(&table, change.list_location(&table), None, now + step);
            // Each follows the one before, though they are applied together.
            let (mut added, parent) = (json!(added), updates.iter().rfind(|it: &&Value| it["ref-name"] == "main"));
            added["snapshot"]["sequence-number"] = json!(table.metadata.next_sequence_number() + step);
            added["snapshot"]["parent-snapshot-id"] =
                parent.map_or(json!(table.metadata.current_snapshot_id()), |it| it["snapshot-id"].clone());
            updates.extend([added, json!(reference)]);
        }
        updates.push(json!({"action": "remove-snapshots", "snapshot-ids": expiry::due(&table, now)}));
        let apply =
            |builder, update: Value| serde_json::from_value::<TableUpdate>(update).unwrap().apply(builder).unwrap();
        let metadata = updates.into_iter().fold(table.metadata.into_builder(None), apply).build().unwrap().metadata;
        let main = iceberg::spec::SnapshotReference::new(
            metadata.current_snapshot_id().unwrap(),
            iceberg::spec::SnapshotRetention::branch(None, None, None),
        );
        if batch % 12 == 11 {
            largest = largest.max(serde_json::to_vec(&metadata).unwrap().len());
        }
        table = LoadedTable {
            name: table.name,
            names: Arc::clone(&table.names),
            metadata,
            refs: [("main".to_owned(), main)].into(),
        };
    }
    println!("{largest} bytes, {} snapshots", table.metadata.snapshots().len());
    assert!(table.metadata.snapshots().len() > 5 * 288 && largest < 5_000_000, "{largest} bytes");
}
