use super::*;

#[test]
fn drifting_json_makes_a_partitioned_table_that_readers_prune_and_nothing_is_lost() {
    for version in [2, 3] {
        let (topic, table) = (Topic::new("drift", 1), Table::absent("drift"));
        let fields =
            json!({"partitionBy": ["day(at)", "shop.country"], "formatVersion": version, "metadataFields": ["offset"]});
        let letters = json!({"onBadRecord": {"action": "DeadLetter", "prefix": "dead/"}});
        let spec = topic.mirror([bounded(), table.sink(fields), letters]);
        topic.produce(records([
            json!({"id": 1, "at": "2026-02-03T23:30:00-01:00", "shop": {"country": "a/b=c"}}),
            json!({"id": 2, "at": "1969-12-31T23:59:59.5Z", "shop": {"country": null}}),
        ]));
        topic.say(0, "{broken");
        Run::finish(&spec);
        topic.produce(records([
            json!({"id": 30, "at": "2026-02-04T01:00:00Z", "shop": {"country": "a/b=c", "open": true}, "items": [{"n": 1.5}]}),
            json!({"id": "many", "at": "soon"}),
        ]));
        let run = Run::start(&merged(
            spec,
            merged(source(json!({"stopAt": null})), json!({"checkpoint": {"interval": "1s"}})),
        ));
        table.await_rows(4);
        run.stop();

        assert_eq!(table.metadata()["format-version"], version);
        let mut columns = table.columns();
        columns.sort();
        let shop = "shop struct<country string, open boolean>";
        assert_eq!(
            columns,
            ["_offset long", "_rescued string", "at timestamptz", "id long", "items list<struct<n double>>", shop]
        );
        // PyIceberg reads a null list of structs as an empty one.
        for (rows, no_items) in [(table.java_rows(), json!(null)), (table.rows(), json!([]))] {
            let seen = sorted_by("_offset", rows)
                .into_iter()
                .map(|row| json!([row["id"], row["shop"], row["items"], row["_rescued"]]));
            let expected = [
                json!([1, {"country": "a/b=c", "open": null}, null, null]),
                json!([2, {"country": null, "open": null}, null, null]),
                json!([30, {"country": "a/b=c", "open": true}, [{"n": 1.5}], null]),
                json!([null, null, no_items, r#"{"id":"many","at":"soon"}"#]),
            ];
            assert_eq!(Vec::from_iter(seen), expected);
        }
        for (filter, ids) in [
            ("at < '1970-01-01T00:00:00+00:00'", vec![2]),
            ("shop.country = 'a/b=c'", vec![1, 30]),
            ("id > 2", vec![30]),
        ] {
            assert_eq!(
                (table.files_where(filter).len(), numbers_in(&table.rows_where(filter), "id")),
                (ids.len(), ids)
            );
        }
        let letters = table.store.lines();
        assert!(letters.len() == 3 && letters[1].contains("broken"), "{letters:?}");
    }
}

fn debezium_envelope(customer: Value) -> Value {
    let named = |kind: &str, name: &str| json!({"type": kind, "connect.name": name});
    let price = json!({
        "type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 4,
        "connect.name": "org.apache.kafka.connect.data.Decimal",
    });
    let row = json!({"type": "record", "name": "Value", "fields": [
        {"name": "id", "type": "int"},
        {"name": "price", "type": price},
        {"name": "day", "type": named("int", "io.debezium.time.Date")},
        {"name": "clock", "type": named("long", "io.debezium.time.MicroTime")},
        {"name": "wall", "type": named("long", "io.debezium.time.MicroTimestamp")},
        {"name": "at", "type": named("string", "io.debezium.time.ZonedTimestamp")},
        {"name": "customer", "type": {"type": "record", "name": "Customer", "fields": customer}},
    ]});
    json!({"type": "record", "name": "Envelope", "fields": [
        {"name": "before", "type": ["null", row], "default": null},
        {"name": "after", "type": ["null", "Value"], "default": null},
        {"name": "op", "type": "string"},
    ]})
}

#[test]
fn a_debezium_topic_that_gains_a_nested_field_lands_with_its_decimals_and_times_exact() {
    let (topic, table) = (Topic::new("debezium", 1), Table::absent("debezium"));
    let produce = |id: u64, fields: Value, customer: Value| {
        let after = json!({
            "id": id, "price": {"$decimal": "-12345678901234567890123456.0001"}, "day": -1, "clock": 14_706_000_001_u64,
            "wall": 1_770_091_506_123_456_u64, "at": "2026-02-03T05:05:06.654321+01:00", "customer": customer,
        });
        let files = json!({"envelope": debezium_envelope(fields)});
        topic
            .produce(topic.serialize(json!({"type": "AVRO", "files": files, "values": [{"after": after, "op": "c"}]})));
    };
    let name = json!({"name": "name", "type": "string"});
    produce(1, json!([name]), json!({"name": "é"}));
    let unwrap = json!({"transform": {"vrl": ". = .after; .cost = del(.price)"}});
    let run = Run::start(&topic.mirror([brisk(), registry(&lab("REGISTRY_URL")), unwrap, table.sink(json!({}))]));
    table.await_rows(1);
    let born = json!({"name": "born", "type": ["null", {"type": "int", "connect.name": "io.debezium.time.Date"}], "default": null});
    produce(2, json!([name, born]), json!({"name": "b", "born": 1}));
    table.await_rows(2);
    run.stop();

    let mut columns = table.columns();
    columns.sort();
    let customer = "customer struct<name string, born date>";
    assert_eq!(
        columns,
        ["at timestamptz", "clock time", "cost decimal(30, 4)", customer, "day date", "id int", "wall timestamp"]
    );
    let row = |id: u64, customer: Value, (wall, at): (&str, &str)| {
        json!({
            "id": id, "cost": "-12345678901234567890123456.0001", "day": "1969-12-31", "clock": "04:05:06.000001",
            "wall": wall, "at": at, "customer": customer,
        })
    };
    for (rows, times) in [
        (table.rows(), ("2026-02-03 04:05:06.123456", "2026-02-03 04:05:06.654321+00:00")),
        (table.java_rows(), ("2026-02-03T04:05:06.123456", "2026-02-03T04:05:06.654321Z")),
    ] {
        let expected = [
            row(1, json!({"name": "é", "born": null}), times),
            row(2, json!({"name": "b", "born": "1970-01-02"}), times),
        ];
        assert_eq!(sorted_by("id", rows), expected);
    }
}

#[test]
fn protobuf_and_json_schema_topics_each_get_a_table_with_their_own_types() {
    let (first, tables) = (Topic::new("typed", 1), Table::absent("typed"));
    let second = first.named(format!("{}.json", first.name)).create(1, json!({}));
    let proto = "syntax = 'proto3'; message Order { int32 id = 1; uint64 big = 2; map<string, float> rates = 3; double odd = 4; }";
    let values = json!([{"id": 1, "big": u64::MAX.to_string(), "rates": {"a": 0.5}, "odd": "NaN"}]);
    first.produce(
        first.serialize(json!({"type": "PROTOBUF", "files": {"o.proto": proto}, "message": "Order", "values": values})),
    );
    let properties = json!({"price": {"type": "number"}, "at": {"type": "string", "format": "date-time"}, "note": {"type": "string"}});
    let schema = json!({"title": "Order", "type": "object", "properties": properties});
    second.produce(second.serialize(
        json!({"type": "JSON", "files": {"o": schema}, "values": [{"price": 2, "at": "2026-02-03T04:05:06Z"}]}),
    ));
    let both = source(json!({"topics": [first.name, second.name]}));
    let by_topic = tables.sink(json!({"table": format!("{}.{{topic}}", tables.namespace)}));
    Run::finish(&first.mirror([bounded(), both, registry(&lab("REGISTRY_URL")), by_topic]));

    let [of_protobuf, of_json] = [&first, &second].map(|topic| tables.named(&topic.name.replace('.', "_")));
    assert_eq!(of_protobuf.columns(), ["id int", "big decimal(20, 0)", "rates map<string, float>", "odd double"]);
    assert_eq!(
        of_protobuf.java_rows(),
        [json!({"id": 1, "big": u64::MAX.to_string(), "rates": {"a": 0.5}, "odd": "NaN"})]
    );
    assert_eq!(peer("table", &["nans", &of_protobuf.full_name()], ""), r#"[{"4": 1}]"#);
    let expected = json!({"price": 2.0, "at": "2026-02-03 04:05:06+00:00", "note": null, "_rescued": null});
    assert_eq!(of_json.rows(), [expected]);
}

#[test]
fn a_bucket_is_loaded_into_a_table_once_though_it_is_run_twice() {
    let (source, table) = (Bucket::new("load"), Table::absent("load"));
    source.put_all((0..5).map(|object| (format!("{object}.gz"), gzip(numbered_lines(object, 100, 0)))));
    for _ in 0..2 {
        Run::finish(&source.backfill(json!({}), [table.sink(json!({})), json!({"shards": 3})]));
    }
    assert!(numbers_in(&table.rows(), "line").into_iter().eq((0..100).flat_map(|line| [line; 5])));
}

#[test]
fn the_shards_of_plain_parquet_agree_on_inferred_columns_and_file_rows_by_a_field() {
    let (topic, bucket) = (Topic::new("inferred", 8), Bucket::new("inferred"));
    let row = |n: i32| {
        let (mixed, country) = (if n % 2 == 0 { json!(true) } else { json!({"n": n}) }, [json!("a/b=c%"), json!(null)]);
        record(n, json!({"n": n, "mixed": mixed, "country": country[n as usize / 4]}).to_string())
    };
    topic.produce((0..8).map(row));
    let fields = json!({"format": "Parquet", "path": "land={.country}/"});
    Run::finish(&topic.mirror([bounded(), json!({"shards": 8}), bucket.sink(fields)]));
    let rows = "read_parquet('**/*.parquet', hive_partitioning = true, union_by_name = true)";
    let counts = bucket
        .query(&format!("select land, count(*), count(mixed), count(_rescued) from {rows} group by 1 order by 1"));
    assert_eq!(counts, json!([["a/b=c%", 4, 2, 2], [null, 4, 2, 2]]));
}

#[test]
fn a_drafted_schema_is_taken_as_it_is_printed() {
    let (topic, table) = (Topic::new("draft", 1), Table::absent("draft"));
    topic.produce(records([json!({"id": 1, "tags": ["a"]}), json!({"id": 2, "price": 0.5})]));
    let spec = topic.mirror([bounded(), table.sink(json!({"unknownFields": "Refuse"}))]);
    let printed = Run::errand(&["schema"], &spec, &[], 0);
    assert_mentions(&Run::errand(&["check"], &spec, &[], 0), &["would create table", &table.full_name()]);
    assert_eq!((table.metadata(), table.store.keys()), (Value::Null, Vec::new()));
    let draft = printed.lines().filter(|line| line.starts_with("schema:") || line.starts_with("  - "));
    let draft: Value = serde_saphyr::from_str(&Vec::from_iter(draft).join("\n")).unwrap();
    Run::finish(&merged(spec, iceberg(draft)));
    assert_eq!(table.columns(), ["id long", "tags list<string>", "price double"]);
}

#[test]
fn a_tombstone_of_an_avro_topic_becomes_a_row_with_no_schema_in_the_spec() {
    let (topic, table, bucket) = (Topic::new("deleted", 1), Table::absent("deleted"), Bucket::new("deleted"));
    let schema = json!({"type": "record", "name": "Row", "fields": [{"name": "id", "type": "int"}]});
    topic.produce(topic.serialize(json!({"type": "AVRO", "files": {"row": schema}, "values": [{"id": 1}]})));
    topic.produce([json!({"partition": 0, "key": bytes("k"), "value": null})]);
    let program = r#"if . == null { %tombstone = false; . = {"deleted": true} }"#;
    for sink in [table.sink(json!({})), bucket.sink(json!({"format": "Parquet"}))] {
        let transform = json!({"transform": {"vrl": program, "runOnTombstones": true}});
        Run::finish(&topic.mirror([bounded(), registry(&lab("REGISTRY_URL")), transform, sink]));
    }
    let rows = sorted_by("id", table.rows()).into_iter().map(|row| json!([row["id"], row["deleted"]]));
    let expected = json!([[null, true], [1, null]]);
    assert_eq!(Value::from_iter(rows), expected);
    assert_eq!(
        bucket.query("select id, deleted from read_parquet('**/*.parquet', union_by_name = true) order by deleted"),
        expected
    );
}
