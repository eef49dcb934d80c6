use super::*;

/// Ids count up from 1, as the catalog gives them.
fn schema(columns: &[(&str, Value)]) -> Value {
    let field =
        |((name, kind), id): (&(&str, Value), u32)| json!({"id": id, "name": name, "type": kind, "required": id == 1});
    json!({"type": "struct", "fields": Vec::from_iter(columns.iter().zip(1..).map(field))})
}

fn partitioned_by(terms: &[(u32, &str)]) -> Value {
    let field = |((source, transform), id): (&(u32, &str), u32)| json!({"source-id": source, "field-id": id, "name": format!("part{id}"), "transform": transform});
    json!({"spec-id": 1, "fields": Vec::from_iter(terms.iter().zip(1000..).map(field))})
}

#[test]
fn every_type_and_partition_transform_is_written_as_other_readers_expect() {
    let uuid = "00112233-4455-6677-8899-aabbccddeeff";
    let list = json!({"type": "list", "element-id": 101, "element": "int", "element-required": true});
    let map = json!({"type": "map", "key-id": 102, "key": "string", "value-id": 103, "value": "long", "value-required": false});
    let long_text = "é".repeat(40);
    let cases = [
        ("id", json!("int"), json!(-7), json!(-7)),
        ("price", json!("decimal(9,2)"), json!(-19.9), json!("-19.90")),
        ("name", json!("string"), json!(long_text), json!(long_text)),
        ("day", json!("date"), json!("1969-12-31"), json!("1969-12-31")),
        ("at", json!("timestamptz"), json!("1969-12-31T23:59:59.999999Z"), json!("1969-12-31T23:59:59.999999Z")),
        ("uuid", json!("uuid"), json!(uuid), json!(uuid)),
        ("flag", json!("boolean"), json!(true), json!(true)),
        ("wide", json!("decimal(38,0)"), json!(u64::MAX), json!(u64::MAX.to_string())),
        ("ratio", json!("float"), json!(0.5), json!(0.5)),
        ("code", json!("fixed[2]"), json!("ab"), json!("6162")),
        ("blob", json!("binary"), json!("c"), json!("63")),
        ("clock", json!("time"), json!("04:05:06"), json!("04:05:06")),
        ("list", list, json!([1, 2]), json!([1, 2])),
        ("map", map, json!({"k": 1}), json!({"k": 1})),
    ];
    let terms = [
        (1, "truncate[5]"),
        (2, "identity"),
        (3, "truncate[2]"),
        (4, "month"),
        (5, "hour"),
        (6, "bucket[64]"),
        (7, "identity"),
        (8, "bucket[64]"),
        (9, "void"),
    ];
    let definition = json!({"schema": schema(&cases.clone().map(|case| (case.0, case.1))), "partition-spec": partitioned_by(&terms)});
    let (topic, table) = (Topic::new("types", 1), Table::absent("types").create(definition));
    let full = Value::from_iter(cases.iter().map(|case| (case.0, case.2.clone())));
    topic.produce(records([full, json!({"id": 100}), json!({"name": MARKER})]));
    let before = table.columns();
    assert_mentions(
        &Run::start(&topic.mirror([bounded(), table.sink(json!({}))])).exits(3),
        &["BadRecord", "offset 2", "id"],
    );

    assert_eq!(table.columns(), before);
    let rows = sorted_by("id", table.java_rows());
    assert_eq!(rows[0], Value::from_iter(cases.iter().map(|case| (case.0, case.3.clone()))));
    assert_eq!(
        rows[1],
        Value::from_iter(cases.iter().map(|case| (case.0, if case.0 == "id" { json!(100) } else { json!(null) })))
    );
    let all = format!(
        "id = -7 and price = -19.90 and name = '{long_text}' and day = '1969-12-31' and at = '1969-12-31T23:59:59.999999+00:00' \
         and flag = true and wide = '{}' and ratio = 0.5 and clock = '04:05:06'",
        u64::MAX
    );
    assert_eq!((numbers_in(&table.rows(), "id"), table.rows_where(&all).len()), (vec![100], 1));
    for (filter, files) in [("id < -5", 1), ("ratio > 0.6", 0), ("name < 'a'", 0), ("price is null", 1)] {
        assert_eq!(table.files_where(filter).len(), files, "{filter}");
    }
}

#[test]
fn changes_that_others_make_are_followed_and_their_table_gets_no_upkeep() {
    let columns = [("id", json!("long")), ("old", json!("string")), ("count", json!("int"))];
    let (topic, table) = (Topic::new("follow", 1), Table::absent("follow").create(json!({"schema": schema(&columns)})));
    let run = Run::start(&topic.mirror([brisk(), table.sink(json!({}))]));
    topic.produce(records([json!({"id": 0, "old": "a", "count": 1})]));
    table.await_rows(1);
    let changed =
        schema(&[columns[0].clone(), ("new", json!("string")), columns[2].clone(), ("price", json!("decimal(9,2)"))]);
    table.update(json!([
        {"action": "add-schema", "schema": changed}, {"action": "set-current-schema", "schema-id": -1},
        {"action": "add-spec", "spec": partitioned_by(&[(2, "identity")])},
        {"action": "set-default-spec", "spec-id": -1},
    ]));
    for id in 1..12 {
        topic.produce(records([json!({"id": id, "new": "b", "count": 1_u64 << 40, "price": 0.1})]));
        table.await_rows(id + 1);
    }
    run.stop();
    assert_eq!(table.columns(), ["id long", "new string", "count long", "price decimal(9, 2)"]);
    let first = json!({"id": 0, "new": "a", "count": 1, "price": null});
    assert_eq!(
        sorted_by("id", table.rows())[..2],
        [first, json!({"id": 1, "new": "b", "count": 1_u64 << 40, "price": "0.10"})]
    );
    let files = table.files_where("new = 'b'");
    assert!(files.len() == 11 && files.iter().all(|file| file.contains("/part1000=b/")), "{files:?}");
}
