mod iceberg;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::api::{PipelineSpec, parse_manifest};
use crate::fuzz::{each_seed, mutated};
use crate::model::Partition;

/// Every secret in these has `hunter2` in it.
const MM2: &str = include_str!("../../e2e/fixtures/import/mm2.properties");
const V1BETA2: &str = include_str!("../../e2e/fixtures/import/strimzi-v1beta2.yaml");
const V1: &str = include_str!("../../e2e/fixtures/import/strimzi-v1.yaml");
const S3: &str = include_str!("../../e2e/fixtures/import/s3-sink.json");
const CONNECT: &str = include_str!("../../e2e/fixtures/import/strimzi-connect.yaml");

const PAIR: &str = "clusters=a,b\na.bootstrap.servers=a:1\nb.bootstrap.servers=b:1\na->b.enabled=true\n";
const SINK: &str = "name=lake\nconnector.class=S3SinkConnector\ntopics=t\ns3.bucket.name=b\nformat.class=a.JsonFormat\n\
                    value.converter=a.JsonConverter\nconsumer.override.bootstrap.servers=a:1\n";

fn try_import(text: impl AsRef<[u8]>) -> Outcome<Import> {
    Import::new(&[("in".to_owned(), text.as_ref().to_vec())], None)
}

fn import(text: impl AsRef<[u8]>) -> Import {
    try_import(text).unwrap_or_else(|fault| panic!("{fault}"))
}

/// The specs that a reader of the output gets.
fn specs(import: &Import) -> Vec<PipelineSpec> {
    let yaml = import.yaml().unwrap();
    assert!(!yaml.contains("hunter2"), "{yaml}");
    let specs = Vec::from_iter(parse_manifest(yaml.as_bytes()).unwrap().into_iter().map(|pipeline| pipeline.spec));
    assert_eq!(specs, Vec::from_iter(import.drafts.iter().map(|draft| draft.spec().unwrap())));
    specs.iter().for_each(|spec| crate::testing::compile_transform(spec).unwrap());
    specs
}

fn spec(import: &Import, index: usize) -> Value {
    json!(specs(import)[index])
}

/// Those of the space-separated topics that a Pipeline reads.
fn read(import: &Import, index: usize, topics: &str) -> String {
    let selection = specs(import)[index].source.kafka.as_ref().unwrap().selection().unwrap();
    Vec::from_iter(topics.split(' ').filter(|topic| selection.includes(topic))).join(" ")
}

fn not_carried(import: &Import) -> Vec<&str> {
    import.not_carried.iter().map(|line| line.split(": ").nth(1).unwrap()).collect()
}

fn secret(name: &str, key: &str) -> Value {
    json!({"secretKeyRef": {"name": name, "key": key}})
}

#[track_caller]
fn assert_refused<T>(outcome: Outcome<T>, cause: &str) {
    let fault = outcome.err().unwrap_or_else(|| panic!("wanted `{cause}`"));
    assert!(fault.contains(cause) && !fault.contains("hunter2"), "wanted `{cause}`, got `{fault}`");
}

#[test]
fn each_enabled_flow_gets_its_clusters_and_its_own_overrides() {
    let import = import(MM2);
    assert_eq!(Vec::from_iter(import.drafts.iter().map(|draft| &draft.name)), ["east-to-west", "west-to-east"]);
    let (out, back) = (spec(&import, 0), spec(&import, 1));
    let source = &out["source"]["kafka"];
    assert_eq!(source["bootstrapServers"], json!(["k1.east:9093", "k2.east:9093"]));
    assert_eq!(source["tls"], json!({"ca": secret("east-to-west-source", "ca.crt")}));
    let login = |key| secret("east-to-west-source", key);
    assert_eq!(
        source["sasl"],
        json!({"mechanism": "ScramSha512", "username": login("username"), "password": login("password")})
    );
    assert_eq!(source["config"], json!({"fetch.wait.max.ms": "250"}));
    let sink = json!({
        "bootstrapServers": ["k1.west:9092"], "config": {"linger.ms": "100"}, "topic": "east.{topic}", "compression": "Zstd",
        "createTopics": {"replicationFactor": 3}, "syncGroups": {"groups": ["billing", "audit"], "interval": "5s"},
    });
    assert_eq!(out["sink"]["kafka"], sink);
    assert_eq!(
        (&back["sink"]["kafka"]["topic"], &back["sink"]["kafka"]["createTopics"]),
        (&json!("west_{topic}"), &Value::Null)
    );
    assert_eq!(
        read(&import, 0, "orders orders2 shop.a shopping shop.tmp1 shop.west.a shop.x-internal"),
        "orders shop.a"
    );
    assert_eq!(
        read(&import, 1, "a a.replica __x east_a b_east_a beast_a mm2-offsets.east.internal penstock.a.checkpoints"),
        "a beast_a"
    );
    assert_eq!(
        not_carried(&import),
        [
            "east->lab.topics",
            "east.ssl.truststore.password",
            "lab.bootstrap.servers",
            "tasks.max",
            "vendor.licence.token",
            "west.producer.linger.ms"
        ]
    );
}

#[test]
fn a_topic_that_is_listed_by_name_is_read_even_if_it_looks_internal() {
    let import = import(format!("{PAIR}topics=orders, billing-internal"));
    assert_eq!(read(&import, 0, "orders billing-internal"), "orders billing-internal");
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    for text in [MM2, V1BETA2, S3] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(import(&windows).yaml(), import(text).yaml());
        assert_eq!(import(wide).yaml(), import(text).yaml());
    }
    assert_eq!(import([b"# caf\xe9\n", MM2.as_bytes()].concat()).yaml(), import(MM2).yaml());
}

#[test]
fn names_that_yaml_could_take_for_something_else_stay_text() {
    let import = import(format!("{PAIR}topics=on, 007, 1e3, null, y, 1_000, a\\\\.b, \\\\Qc.d\\\\E, on"));
    assert_eq!(
        spec(&import, 0)["source"]["kafka"]["topics"],
        json!(["on", "007", "1e3", "null", "y", "1_000", "a.b", "c.d"])
    );
    // Kubernetes reads YAML 1.1.
    assert!(["on", "y", "1_000", "007"].iter().all(|bare| !import.yaml().unwrap().contains(&format!("- {bare}\n"))));
    let import = self::import(format!(r#"{{"connector.class": "x", "name": "a\nkind: b\u2028c"}} {S3}"#));
    assert!(import.yaml().unwrap().contains("connector a?kind: b?c: "));
}

#[test]
fn strimzis_secrets_are_used_as_they_are() {
    let import = import(V1BETA2);
    let (source, sink) = (&spec(&import, 0)["source"]["kafka"], &spec(&import, 0)["sink"]["kafka"]);
    assert_eq!(import.drafts[0].manifest()["metadata"], json!({"name": "dr", "namespace": "shop"}));
    assert_eq!(source["tls"], json!({"ca": secret("east-cluster-ca-cert", "ca.crt")}));
    assert_eq!(
        source["sasl"],
        json!({"mechanism": "ScramSha512", "username": {"value": "mirror"}, "password": secret("east-mirror", "password")})
    );
    let (certificate, key) = (secret("west-mirror", "user.crt"), secret("west-mirror", "user.key"));
    assert_eq!(sink["tls"], json!({"ca": secret("west-ca", "root.pem"), "certificate": certificate, "key": key}));
    assert_eq!(sink["topic"], "{topic}");
    assert_eq!(
        sink["syncGroups"],
        json!({"groupPattern": ".*", "excludeGroups": ["console-consumer-.*", "connect-.*", "__.*"]})
    );
    assert_eq!(read(&import, 0, "orders payments other"), "orders payments");
    let store = import.drafts[0].store.as_ref().unwrap();
    assert_eq!([&store.connector, &store.topics[0]], ["east->west.MirrorSourceConnector", "dr-offsets"]);
    assert_eq!(
        not_carried(&import),
        [
            "spec.clusters[1].config.offset.storage.replication.factor",
            "spec.mirrors[0].sourceConnector.tasksMax",
            "spec.replicas",
            "spec.template",
            "this kind of resource is not imported"
        ]
    );
}

#[test]
fn strimzi_v1_gives_a_pipeline_for_each_mirror_with_its_cloud_login() {
    let import = import(V1);
    assert_eq!(Vec::from_iter(import.drafts.iter().map(|draft| &draft.name)), ["hub-north-to-hub", "hub-south-to-hub"]);
    let sink = &spec(&import, 0)["sink"]["kafka"];
    assert_eq!(
        [&sink["tls"], &sink["sasl"], &sink["topic"]],
        [&json!({}), &json!({"mechanism": "AwsMskIam"}), &json!("north.{topic}")]
    );
    let login = |key| secret("hub-south-to-hub-source", key);
    let sasl = json!({
        "mechanism": "OAuthBearer", "tokenEndpoint": "https://login.shop/oauth2/token", "clientId": login("client-id"),
        "clientSecret": login("client-secret"), "scope": "kafka", "extensions": {"logicalCluster": "lkc-1"},
    });
    assert_eq!(spec(&import, 1)["source"]["kafka"]["sasl"], sasl);
    assert_eq!(read(&import, 1, "orders tmp.a tests a.tmp hub.orders"), "orders a.tmp");
    let store = import.drafts[1].store.as_ref().unwrap();
    assert_eq!((store.topics[0].as_str(), store.worker_group.as_deref()), ("hub-offsets", Some("hub-workers")));
}

#[test]
fn an_s3_sink_keeps_its_group_its_directories_and_its_format() {
    let worker =
        ("worker".to_owned(), b"bootstrap.servers=k:9092\nconsumer.security.protocol=SSL\ngroup.id=w".to_vec());
    let import = Import::new(&[("in".to_owned(), S3.into()), worker], None).unwrap();
    let expected = json!({
        "onBadRecord": {"action": "Skip"}, "checkpoint": {"interval": "10m"},
        "source": {"kafka": {
            "bootstrapServers": ["k:9092"], "tls": {}, "topics": ["orders", "shop.payments"],
            "startFrom": {"consumerGroup": "connect-Orders_Lake"}, "value": {"format": "Registry"},
            "schemaRegistry": {
                "url": "https://registry.shop:8081",
                "username": secret("orders-lake-registry", "username"), "password": secret("orders-lake-registry", "password"),
            },
        }},
        "sink": {"s3": {
            "bucket": "lake", "prefix": "raw/", "region": "eu-west-1", "format": "Parquet", "compression": "Snappy",
            "credentials": {"accessKeyId": secret("orders-lake-s3", "access-key-id"), "secretAccessKey": secret("orders-lake-s3", "secret-access-key")},
            "path": "{topic}/dt=%Y-%m-%d/hour=%H/", "timeFrom": {"field": r#".meta."created-at""#}, "encryption": {"kmsKeyId": "alias/lake"},
        }},
    });
    assert_eq!(spec(&import, 0), expected);
    assert_eq!(not_carried(&import), ["flush.size", "s3.proxy.url", "tasks.max", "group.id"]);

    let whole: Value = serde_json::from_str(S3).unwrap();
    let mut bare = whole["config"].clone();
    bare["name"] = whole["name"].clone();
    for shape in [bare, json!([whole]), json!({"Orders_Lake": {"info": whole, "status": {}}})] {
        assert_eq!(specs(&self::import(shape.to_string())), specs(&self::import(S3)));
    }
}

#[test]
fn a_kafka_connector_takes_its_cluster_and_converter_from_its_kafka_connect() {
    let spec = spec(&import(CONNECT), 0);
    let source = json!({
        "bootstrapServers": ["shop-kafka-bootstrap:9092"], "topicPattern": r"shop\..{1,40}", "startFrom": {"consumerGroup": "connect-archive"},
        "sasl": {
            "mechanism": "OAuthBearer", "tokenEndpoint": "https://login.shop/token", "tokenEndpointTls": {"ca": secret("login-ca", "ca.crt")},
            "clientId": {"value": "connect"}, "clientSecret": secret("connect-oauth", "secret"),
        },
    });
    let sink = json!({
        "bucket": "archive", "prefix": "topics/", "endpoint": "http://minio.shop:9000", "format": "Ndjson", "compression": "Gzip",
        "path": "{topic}/partition={partition}/", "credentials": {"accessKeyId": secret("minio", "id"), "secretAccessKey": secret("minio", "key")},
    });
    assert_eq!(spec, json!({"source": {"kafka": source}, "sink": {"s3": sink}}));
}

#[test]
fn what_would_change_the_output_suspends_the_pipeline() {
    let hourly = "partitioner.class=a.HourlyPartitioner\n";
    for (base, extra, cause) in [
        (PAIR, "a->b.transforms=mask", "a->b.transforms changes the records"),
        (PAIR, "replication.policy.class=shop.Policy", "a policy of your own"),
        (PAIR, "topic.filter.class=shop.Filter", "choose the same topics"),
        (PAIR, "b.security.protocol=SASL_PLAINTEXT", "The target's login"),
        (SINK, "transforms=mask", "transforms changes the records"),
        (SINK, "format.class=a.AvroFormat", "cannot always write"),
        (SINK, "format.class=a.ByteArrayFormat\nvalue.converter=a.ByteArrayConverter", "cannot always write"),
        (SINK, "behavior.on.null.values=write", "Tombstones get no files"),
        (SINK, "schema.partition.affix.type=PREFIX", "Its directories"),
        (SINK, &format!("{hourly}timezone=UTC\ntimestamp.extractor=Wallclock"), "not what the connector used"),
        (SINK, "value.converter=shop.Converter", "taken to be plain JSON"),
        (SINK, "partitioner.class=a.FieldPartitioner", "Its directories"),
        (SINK, "partitioner.class=a.TimeBasedPartitioner\npath.format=YYYY/MMM", "Its directories"),
        (SINK, &format!("{hourly}timezone=Europe/Berlin"), "timezone is not"),
        (
            SINK,
            "partitioner.class=a.TimeBasedPartitioner\npath.format=HH/mm\npartition.duration.ms=900000",
            "rounds the time",
        ),
        (SINK, "s3.sse.customer.key=hunter2", "a customer's key"),
        (SINK, "s3.ssea.name=aws:kms:dsse", "as s3.ssea.name says"),
        (SINK, "store.url=https://s3.shop/?key=hunter2", "The query of store.url"),
        (SINK, "store.kafka.keys=true", "Keys and headers"),
        (SINK, "consumer.override.bootstrap.servers=", "cluster is not known"),
    ] {
        for (text, is_held) in [(base.to_owned(), false), (format!("{base}{extra}"), true)] {
            let mut import = import(text);
            import.drafts[0].start_from_the_beginning();
            let is_told = import.report().iter().any(|line| line.contains("SUSPENDED") && line.contains(cause));
            assert_eq!((specs(&import)[0].suspend, is_told), (is_held, is_held), "{extra}");
        }
    }
}

#[test]
fn bad_input_is_refused_with_its_cause_and_no_secret() {
    for (text, cause) in [
        (String::new(), "nothing to import"),
        ("connector.class=io.debezium.Postgres".to_owned(), "only Confluent's S3SinkConnector"),
        ("clusters=a,b".to_owned(), "no flow is enabled"),
        ("clusters=a,b\na->b.enabled=true".to_owned(), "flow a->b: the source cluster has no bootstrap.servers"),
        (format!("{PAIR}a.bootstrap.servers=me:hunter2@a:1"), "a.bootstrap.servers must be a list of host:port"),
        (format!("{PAIR}a.bootstrap.servers=${{env:HOSTS}}"), "filled in by a config provider"),
        (format!("{PAIR}topics=a(?<!b)"), "topics has an expression"),
        (format!("{PAIR}topics=a\ntopics.exclude=.*"), "leaves no topic"),
        (format!("{SINK}topics.dir=a\\\naws.secret.access.key=hunter2"), "line 8 takes in the next"),
        (format!("{PAIR}topics=a,\\\na.ssl.key.password: hunter2"), "line 5 takes in the next"),
        (format!("{SINK}store.url=https://me:hunter2/x@s3.shop"), "store.url must be an http or https URL"),
        (format!("{SINK}topics.regex=.*"), "set either topics"),
        ("kind: KafkaConnector\nspec: {password: *hunter2}".to_owned(), "not valid YAML, at line 2"),
        (r#"{"password": hunter2}"#.to_owned(), "not valid JSON"),
        (
            V1BETA2.replace("sourceCluster: east", "sourceCluster: x"),
            "spec.mirrors[0].sourceCluster is not in spec.clusters",
        ),
    ] {
        assert_refused(try_import(text), cause);
    }
}

#[test]
fn a_secret_that_was_wrapped_without_a_backslash_is_not_shown() {
    let import =
        import(format!("{PAIR}a.ssl.keystore.key=-----BEGIN\nMIIEvhunter2+/a==\nhunter2\neyJ.hunter2QxZ9Ab3K"));
    specs(&import);
    assert_eq!(not_carried(&import).iter().filter(|name| name.starts_with("line ")).count(), 3);
}

fn listed(cluster: &str, entries: &[(&str, i32, i64)]) -> Value {
    let entry = |(topic, partition, last): &(&str, i32, i64)| json!({"partition": {"cluster": cluster, "partition": partition, "topic": topic}, "offset": {"offset": last}});
    json!({"offsets": Vec::from_iter(entries.iter().map(entry))})
}

fn placed(text: &str, offsets: &Value) -> Outcome<Import> {
    let mut import = import(text);
    OffsetsFile::parse(offsets.to_string().as_bytes())?.place(&mut import.drafts)?;
    Ok(import)
}

#[test]
fn a_mirror_starts_after_the_last_delivered_record_or_not_at_all() {
    let start =
        |import: &Import| (spec(import, 0)["suspend"].clone(), spec(import, 0)["source"]["kafka"]["startFrom"].clone());
    assert_eq!(start(&import(PAIR)), (json!(true), json!({"consumerGroup": "positions-not-imported"})));
    let offsets = listed("a", &[("t", 1, 0), ("t-internal", 0, 41), ("b.t", 0, 7)]);
    let import = placed(PAIR, &offsets).unwrap();
    let expected =
        json!([{"topic": "t", "partition": 1, "offset": 1}, {"topic": "t-internal", "partition": 0, "offset": 42}]);
    assert_eq!(start(&import), (Value::Null, json!({"offsets": expected})));
    assert!(import.report().iter().any(|line| line.ends_with("which it does not read: b.t.")));

    let map = |key: &str| json!({"kind": "ConfigMap", "data": {key: listed("east", &[("orders", 0, 9)]).to_string()}});
    let import = placed(V1BETA2, &map("east--west.MirrorSourceConnector.json")).unwrap();
    assert_eq!(start(&import).1["offsets"][0]["offset"], 10);
    assert_refused(placed(V1BETA2, &map("east--north.MirrorSourceConnector.json")), "has no position");
    assert_refused(placed(PAIR, &listed("c", &[("t", 0, 1)])), "has no position");
    assert_refused(placed(PAIR, &json!({"error_code": 404})), "neither Connect's list");
    assert_refused(placed(PAIR, &listed("a", &[("t", 0, i64::MAX)])), "is not an offset");
    assert_refused(placed(PAIR, &json!([offsets, offsets])), "several lists");
    assert_refused(
        placed(&format!("{PAIR}clusters=a,b,c\nc.bootstrap.servers=c:1\na->c.enabled=true"), &offsets),
        "--only",
    );
    let many = |count: i32| listed("a", &Vec::from_iter((0..count).map(|index| ("t", index, 0))));
    assert_eq!(start(&placed(PAIR, &many(10_000)).unwrap()).1["offsets"][9999]["partition"], 9999);
    assert_refused(placed(PAIR, &many(10_001)), "10001 positions");
}

#[test]
fn positions_are_checked_against_the_source() {
    let available = BTreeMap::from_iter((0..).map(|index| Partition::new("t", index)).zip([0..10, 5..10, 0..10, 3..3]));
    let start = |entries: &[(&str, i32, i64)]| {
        let mut import = import(PAIR);
        let positions = entries.iter().map(|(topic, index, next)| (Partition::new(*topic, *index), *next)).collect();
        import.drafts[0].start_at(positions, Some(&available)).map(|()| import.report().join("\n"))
    };
    let report = start(&[("t", 0, 10), ("t", 1, 2), ("gone", 0, 1)]).unwrap();
    for part in
        ["no longer in the source: gone.", "copied them: t-1 2..4.", "at their beginning: t-2.", "in 2 partitions"]
    {
        assert!(report.contains(part), "`{part}` is not in {report}");
    }
    assert_refused(start(&[("t", 0, 11)]), "position in t-0 is past the source's end");
    assert_refused(start(&[("t", 4, 1)]), "position in t-4 is past the source's end");
}

#[test]
fn fuzzed_input_gives_valid_pipelines_or_an_error() {
    each_seed(|dice| {
        if let Ok(yaml) =
            try_import(mutated(dice, &[MM2, V1BETA2, V1, S3, CONNECT, SINK])).and_then(|import| import.yaml())
        {
            parse_manifest(yaml.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{yaml}"));
        }
    });
}
