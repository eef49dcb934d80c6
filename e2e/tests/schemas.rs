//! `syncSchemas`, and a backup's schemas.

use crate::support::*;

/// Each further field has a default, so any count may follow any other.
fn order(name: &str, fields: usize) -> Value {
    let field = |index: usize| json!({"name": format!("f{index}"), "type": "int", "default": 0});
    json!({"type": "record", "namespace": "shop", "name": name, "fields": Vec::from_iter((0..fields).map(field))})
}

/// An [`order`] of zeros.
fn framed(id: u32, fields: usize) -> Value {
    record(0, [&[0], &id.to_be_bytes()[..], &vec![0; fields]].concat())
}

fn with_a_reference(topic: &Topic, url: &str, numbers: std::ops::Range<u32>) -> Vec<Value> {
    let place = json!({"type": "record", "name": "shop.Place", "fields": [{"name": "city", "type": "string"}]});
    let fields = json!([{"name": "n", "type": "int"}, {"name": "to", "type": "shop.Place"}]);
    let files = json!({"shop.Place": place, "": {"type": "record", "name": "Parcel", "fields": fields}});
    topic.serialize(json!({"url": url, "type": "AVRO", "files": files, "values": parcels(numbers)}))
}

fn parcels(numbers: std::ops::Range<u32>) -> Value {
    numbers.map(|n| json!({"n": n, "to": {"city": "Oslo"}})).collect()
}

fn await_count(topic: &Topic, count: usize) -> Vec<Value> {
    until(
        &format!("{count} records in {}", topic.name),
        || topic.try_to("ends", json!({})).map(|_| topic.read()),
        |read| read.as_ref().is_ok_and(|read| read.len() == count),
    )
    .unwrap()
}

#[test]
fn schemas_arrive_with_their_ids_before_their_records_and_a_taken_id_holds_only_its_topic() {
    let ([east, west], topic) = (OwnRegistry::start(), Topic::new("schemas", 1));
    let [evolving, clashing, protobuf, plain] =
        ["evolving", "clashing", "proto", "plain"].map(|stem| Topic::new(stem, 1));
    let subject = |topic: &Topic| format!("{}-value", topic.name);
    let taken = east.register(&subject(&clashing), &order("Clashing", 1));
    assert_eq!(west.register("local-value", &order("Local", 2)), taken);
    clashing.produce([record(0, "text"), framed(taken, 1)]);
    east.register("unrelated-value", &order("Unrelated", 1));
    topic.ask("produce", json!({"records": with_a_reference(&topic, &east.url, 0..300), "compression": "zstd"}));
    let files = json!({"order.proto": r#"syntax = "proto3"; message Order { int32 n = 1; }"#});
    let request =
        json!({"url": east.url, "type": "PROTOBUF", "files": files, "message": "Order", "values": [{"n": 7}]});
    protobuf.produce(protobuf.serialize(request));
    let retired = east.register(&subject(&evolving), &order("Order", 1));
    let current = east.register(&subject(&evolving), &order("Order", 2));
    east.ask("DELETE", (&subject(&evolving), "/versions/1"), None);
    let abandoned = east.register("shop.Abandoned", &order("Abandoned", 1));
    east.ask("DELETE", ("shop.Abandoned", ""), None);
    evolving.produce([framed(retired, 1), framed(abandoned, 1)]);

    let proxy = StoreProxy::before(&west.url);
    let spec = topic.mirror([
        source(json!({
            "topics": [topic.name, evolving.name, clashing.name, protobuf.name, plain.name], "schemaRegistry": {"url": east.url},
        })),
        sink(json!({"syncSchemas": {"interval": "1s"}, "schemaRegistry": {"url": proxy.endpoint}})),
        json!({"shards": 1, "onBadRecord": {"action": "Skip"}, "checkpoint": {"interval": "300ms"}}),
    ]);
    let conflict = format!("has another schema with id {taken}, in subject local-value");
    assert_mentions(&Run::errand(&["check"], &spec, &[], 1), &[&conflict]);
    let run = Run::start(&spec);
    assert_eq!(west.decode("AVRO", &topic.copy(), &await_count(&topic.copy(), 300)), parcels(0..300));
    await_count(&protobuf.copy(), 1);
    let stored = |registry: &OwnRegistry, topic: &Topic| {
        merged(registry.ask("GET", (&subject(topic), "/versions/1"), None), json!({"subject": null, "ts": null}))
    };
    assert_eq!(stored(&west, &protobuf.copy()), stored(&east, &protobuf));
    assert_eq!(west.decode("AVRO", &evolving.copy(), &await_count(&evolving.copy(), 2)), json!([{"f0": 0}, {"f0": 0}]));
    assert_eq!(west.ids(&subject(&evolving.copy())), [current]);
    run.await_log(&["SchemaConflict", &conflict]);
    clashing.copy().await_words("text");

    // Its subject is named after the record, so only the id leads to it.
    proxy.when(&[], Fate::Refuse(503, "Down"));
    let by_name = east.register("shop.Refund", &order("Refund", 3));
    evolving.produce([framed(current, 2), framed(by_name, 3)]);
    run.await_log(&["syncSchemas: schema registry at", "503"]);
    plain.say(0, "goes on");
    plain.copy().await_words("goes on");
    await_count(&evolving.copy(), 3);
    proxy.heal();
    await_count(&evolving.copy(), 4);
    assert_eq!([west.ids("shop.Refund"), west.ids("unrelated-value")], [vec![by_name], vec![]]);

    let unused = east.register(&subject(&evolving), &order("Order", 3));
    until("a schema that no record has", || west.ids(&subject(&evolving.copy())), |ids| *ids == [current, unused]);
    assert_eq!(west.register(&subject(&evolving.copy()), &order("Order", 3)), unused);
    assert!(west.register(&subject(&evolving.copy()), &order("Order", 4)) > unused);

    for rest in ["", "?permanent=true"] {
        west.ask("DELETE", ("local-value", rest), None);
    }
    assert_eq!(west.decode("AVRO", &clashing.copy(), &await_count(&clashing.copy(), 2)[1..]), json!([{"f0": 0}]));
}

#[test]
fn a_cluster_and_its_registry_are_restored_from_the_bucket_alone_and_an_avro_consumer_goes_on() {
    let (topic, bucket, group) = (Topic::new("whole", 1), Bucket::new("whole"), unique("billing"));
    let (lost_registry, [registry]) = (StoreProxy::before(&lab("REGISTRY_URL")), OwnRegistry::start());
    let mut records = with_a_reference(&topic, &lab("REGISTRY_URL"), 0..30);
    topic.ask("produce", json!({"records": records[..5], "transaction": "abort"}));
    let later = records.split_off(10);
    topic.ask("produce", json!({"records": records, "transaction": "commit"}));
    topic.ask("produce", json!({"records": later, "transaction": "commit"}));
    topic.ask("consume", json!({"group": group, "count": 17}));
    let unused = json!({"type": "AVRO", "part": "key", "files": {"": order("Key", 1)}, "values": [{}]});
    topic.serialize(unused);
    let kept = json!({"prefix": "backup", "format": "Envelope", "backup": {"groups": [group], "schemas": true}});
    let backup = topic.mirror([
        bucket.sink(kept),
        source(json!({"schemaRegistry": {"url": lost_registry.endpoint}})),
        bounded(),
    ]);
    assert_mentions(
        &Run::errand(&["check"], &backup, &[], 0),
        &["would copy 2 subjects", "would keep the offsets of consumer"],
    );
    Run::finish(&backup);
    drop(lost_registry);
    topic.ask("delete", json!({}));

    let restored = topic.remote();
    let target =
        json!({"bootstrapServers": [restored.bootstrap], "syncSchemas": {}, "schemaRegistry": {"url": registry.url}});
    let files = json!({"prefix": "backup", "format": "Envelope", "restore": {"groups": [group]}});
    Run::finish(&bucket.backfill(files, [json!({"shards": 2, "sink": {"stdout": null, "kafka": target}})]));
    assert_eq!(registry.ids(&format!("{}-key", topic.name)).len(), 1);
    let read = restored.ask("consume", json!({"group": group, "count": 13}));
    let read = Vec::from_iter(items(&read).map(|value| json!({"value": value})));
    assert_eq!(registry.decode("AVRO", &restored, &read), parcels(17..30));
}
