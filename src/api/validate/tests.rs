use crate::api::parse_manifest;

const MIRROR: &str = "\
apiVersion: penstock.dev/v1alpha1
kind: Pipeline
metadata: {name: orders, namespace: shop}
spec:
  source:
    kafka:
      bootstrapServers: [east:9092]
      topics: [orders]
  sink:
    kafka:
      bootstrapServers: [west:9092]
";

fn fault(edits: &[(&str, &str)]) -> String {
    let manifest = edits.iter().fold(MIRROR.to_owned(), |manifest, (from, to)| manifest.replacen(from, to, 1));
    parse_manifest(manifest.as_bytes()).unwrap_err().to_string()
}

#[test]
fn defaults_follow_from_the_name() {
    let pipeline = parse_manifest(MIRROR.as_bytes()).unwrap().remove(0);
    assert_eq!(
        (pipeline.id().as_str(), pipeline.spec.shards, pipeline.spec.buffer_bytes()),
        ("shop.orders", None, 128 << 20)
    );
    assert_eq!(pipeline.spec.sink.kafka.unwrap().checkpoint_topic("shop.orders"), "penstock.shop.orders.checkpoints");
}

#[test]
fn the_buffer_is_half_of_a_memory_limit() {
    let manifest = format!("{MIRROR}  pod: {{resources: {{limits: {{memory: 1Gi, cpu: 2}}}}}}\n");
    assert_eq!(parse_manifest(manifest.as_bytes()).unwrap()[0].spec.buffer_bytes(), 512 << 20);
}

#[test]
fn a_manifest_reads_the_same_however_it_was_saved() {
    let clean = parse_manifest(MIRROR.as_bytes()).unwrap();
    let utf16: Vec<u8> = format!("\u{feff}{MIRROR}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let with_others = format!("---\nkind: Secret\napiVersion: v1\n---\n{MIRROR}---\n# end\n");
    let list = serde_json::json!({"kind": "List", "items": clean}).to_string();
    for saved in [
        format!("\u{feff}{MIRROR}").into(),
        MIRROR.replace('\n', "\r\n").into(),
        utf16,
        with_others.into(),
        list.into(),
    ] {
        let saved: Vec<u8> = saved;
        assert_eq!(parse_manifest(&saved).unwrap(), clean);
    }
}

#[test]
fn each_fault_is_named_by_its_field() {
    let source = |extra: &str| fault(&[("topics: [orders]", &format!("topics: [orders]\n      {extra}"))]);
    let top = |extra: &str| fault(&[("spec:", &format!("spec:\n  {extra}"))]);
    let cases = [
        (fault(&[("topics:", "topcis:")]), "spec.source.kafka.topcis: unknown field `topcis`"),
        (fault(&[("[orders]", "[\"a b\"]")]), "spec.source.kafka.topics: `a b` is not a Kafka topic name"),
        (fault(&[("east:9092", "\"kafka://east:9092\"")]), "bootstrapServers: `kafka://east:9092` is not host:port"),
        (fault(&[("  sink:", "sink:")]), "sink: unknown field"),
        (fault(&[("  sink:", "  sink:\n    stdout: {}")]), "spec.sink: set exactly one of kafka, s3, iceberg, stdout"),
        (fault(&[("v1alpha1", "v1")]), "apiVersion: must be penstock.dev/v1alpha1"),
        (fault(&[("topics: [orders]", "topicPattern: \"a)|(b\"")]), "topicPattern or excludeTopics: regex parse error"),
        (
            fault(&[("[west:9092]", "[west:9092]\n      topic: \"{Topic}\"")]),
            "spec.sink.kafka.topic: `{Topic}` must be",
        ),
        (source("topicPattern: a"), "set exactly one of topics, topicPattern"),
        (source("startFrom: {position: earliest}"), "spec.source.kafka.startFrom.position: unknown variant `earliest`"),
        (source("stopAt: {timestamp: yesterday}"), "spec.source.kafka.stopAt.timestamp:"),
        (source("startFrom: {offsets: [{topic: other, partition: 0, offset: 1}]}"), "does not read topic other"),
        (source("sasl: {username: {value: a}, password: {value: b}}"), "sasl.password.value: unknown field"),
        (source("tls: {ca: {secretKeyRef: {name: .., key: passwd}}}"), "not the name and key of a Secret"),
        (top("pod: {env: [{name: LD_PRELOAD, value: x}]}"), "spec.pod.env: `LD_PRELOAD` cannot be set"),
        (
            top("pod: {annotations: {container.apparmor.security.beta.kubernetes.io/worker: unconfined}}"),
            "could ask for privilege",
        ),
        (top("pod: {priorityClassName: system-node-critical}"), "spec.pod.priorityClassName"),
        (top("pod: {hostNetwork: true}"), "spec.pod.hostNetwork: unknown field"),
        (top("recover: [{id: a, action: Reset}]"), "spec.recover[0]: Reset needs `to`"),
        (top("autoscale: {minReplicas: 3, maxReplicas: 2}"), "spec.autoscale.minReplicas: 3 is not between 0 and 2"),
        (top("shards: 257"), "spec.shards: 257 is not between 1 and 256"),
        (top("checkpoint: {interval: 1h}"), "spec.checkpoint.interval: 1h is not between 10ms and 10m"),
        (top("limits: {recordBytes: 16MB}"), "spec.limits.recordBytes: `16MB` is not a size"),
        (top("pod: {resources: {limit: {memory: 1Gi}}}"), "spec.pod.resources.limit: unknown field"),
    ];
    for (message, expected) in cases {
        assert!(message.contains(expected), "`{message}` lacks `{expected}`");
    }
}

#[test]
fn groups_are_synced_only_where_each_partition_has_a_target_of_its_own() {
    let fault = |source: &str, sink: &str| {
        let spec = format!("spec: {{source: {source}, sink: {{kafka: {{bootstrapServers: [b:1], {sink}}}}}}}");
        let manifest = format!("{}{spec}", MIRROR.split("spec:").next().unwrap());
        parse_manifest(manifest.as_bytes()).err().map(|error| error.to_string()).unwrap_or_default()
    };
    let (one, two) =
        ("{kafka: {bootstrapServers: [a:1], topics: [t]}}", "{kafka: {bootstrapServers: [a:1], topics: [t, u]}}");
    let renamed = "topic: all, partitioning: Preserve, syncGroups: {groups: [g]}";
    assert_eq!(fault(one, renamed), "");
    assert_eq!(fault(two, "syncGroups: {groupPattern: .*, excludeGroups: [console-.*], interval: 1s}"), "");
    for (message, expected) in [
        (fault(two, renamed), "syncGroups: needs a target for each source topic"),
        (fault(one, "topic: all, syncGroups: {groups: [g]}"), "syncGroups: needs partitioning: Preserve"),
        (fault("{s3: {bucket: a}}", renamed), "syncGroups: needs a Kafka source"),
        (fault(one, "syncGroups: {groups: []}"), "set exactly one of groups, groupPattern"),
        (fault(one, "syncGroups: {groups: [\"\"]}"), "syncGroups.groups: must be 1 to 249"),
        (fault(one, "syncGroups: {groups: [penstock.shop.orders]}"), "is the pipeline's own group"),
        (fault(one, "syncGroups: {groups: [g], excludeGroups: [h]}"), "excludeGroups: needs groupPattern"),
        (fault(one, "syncGroups: {groupPattern: \"a)|(b\"}"), "regex parse error"),
        (fault(one, "syncGroups: {groups: [g], interval: 5ms}"), "syncGroups.interval: 5ms is not between 1s and 1h"),
    ] {
        assert!(message.contains(expected), "`{message}` lacks `{expected}`");
    }
}

#[test]
fn s3_sections_are_checked_against_each_other() {
    let fault = |source: &str, sink: &str| {
        let manifest = format!("{}spec: {{source: {source}, sink: {sink}}}", MIRROR.split("spec:").next().unwrap());
        parse_manifest(manifest.as_bytes()).err().map(|error| error.to_string()).unwrap_or_default()
    };
    let (files, topic) = ("{s3: {bucket: a, prefix: in/}}", "{kafka: {bootstrapServers: [a:1], topics: [t]}}");
    assert_eq!(fault(files, "{s3: {bucket: a, prefix: input}}"), "");
    for (message, expected) in [
        (fault(files, "{s3: {bucket: a, prefix: in/out}}"), "would read its own output"),
        (fault(files, "{s3: {bucket: a, path: \"%Y/\"}}"), "would read its own output"),
        (fault(files, "{s3: {bucket: b, format: Envelope}}"), "Envelope needs a Kafka source"),
        (fault(files, "{kafka: {bootstrapServers: [a:1]}}"), "spec.sink.kafka.topic: name the target topic"),
        (fault(topic, "{s3: {bucket: b, format: Envelope, path: x/}}"), "path: cannot be set for Envelope"),
        (fault(topic, "{s3: {bucket: \"s3://b/c\"}}"), "leave out s3://"),
        (fault(topic, "{s3: {bucket: b, endpoint: \"http://me:pw@host\"}}"), "with no login in it"),
        (fault("{s3: {bucket: a, include: [\"[\"]}}", "{stdout: {}}"), "spec.source.s3.include: error parsing glob"),
        (fault("{s3: {bucket: a, watch: {interval: 10ms}}}", "{stdout: {}}"), "watch.interval: 10ms is not between 1s"),
        (fault("{s3: {bucket: a, watch: {}, verify: false}}", "{stdout: {}}"), "verify: cannot be false with watch"),
        (
            fault("{s3: {bucket: a, format: Envelope, watch: {}, restore: {}}}", "{stdout: {}}"),
            "watch: cannot be used with restore",
        ),
        (fault("{s3: {bucket: a, csv: {}}}", "{stdout: {}}"), "csv: needs format: Csv"),
        (
            fault("{s3: {bucket: a, format: Envelope, restore: {stagingPrefix: /a}}}", "{stdout: {}}"),
            "restore.stagingPrefix: must have",
        ),
    ] {
        assert!(message.contains(expected), "`{message}` lacks `{expected}`");
    }
}

#[test]
fn config_refuses_what_would_break_an_invariant() {
    for property in [
        "isolation.level",
        "enable.idempotence",
        "transactional.id",
        "acks",
        "auto.offset.reset",
        "enable.auto.commit",
        "check.crcs",
        "queued.max.messages.kbytes",
        "sasl.password",
        "plugin.library.paths",
        "ssl.endpoint.identification.algorithm",
        "topic.acks",
        "debug",
    ] {
        let message = fault(&[(
            "topics: [orders]",
            &format!("topics: [orders]\n      config: {{{property}: hunter2, linger.ms: 5}}"),
        )]);
        assert!(message.contains(&format!("`{property}` cannot be set")), "{message}");
        assert!(!message.contains("hunter2") && !message.contains("linger"), "{message}");
    }
}

#[test]
fn a_pipeline_that_would_read_its_own_writes_is_refused() {
    let same_cluster = ("west", "east");
    assert!(fault(&[same_cluster]).contains("would read its own output, in topic orders"));
    let own_state = ("[west:9092]", "[east:9092]\n      topic: dr.{topic}\n      checkpointTopic: orders");
    assert!(fault(&[own_state]).contains("would read its own checkpoints"));
    let one_target = ("[west:9092]", "[east:9092]\n      topic: orders.all");
    assert!(
        fault(&[one_target, ("topics: [orders]", "topicPattern: orders.*")])
            .contains("own output, in topic orders.all")
    );
}

#[test]
fn schemas_need_both_registries_and_records_that_keep_their_bytes() {
    let from = ("[orders]", "[orders]\n      schemaRegistry: {url: 'http://east'}");
    let to = ("[west:9092]", "[west:9092]\n      syncSchemas: {}\n      schemaRegistry: {url: 'http://west'}");
    let whole = [from, to].iter().fold(MIRROR.to_owned(), |manifest, (from, to)| manifest.replacen(from, to, 1));
    assert!(parse_manifest(whole.as_bytes()).unwrap()[0].spec.payloads().registry.is_none());
    for (edits, cause) in [
        (vec![to], "needs spec.source.kafka.schemaRegistry"),
        (vec![from, ("[west:9092]", "[west:9092]\n      syncSchemas: {}")], "needs spec.sink.kafka.schemaRegistry"),
        (vec![from, to, ("[orders]", "[orders]\n      value: {format: Registry}")], "leave out format Registry"),
        (vec![from, to, ("[orders]", "[a, b]"), ("[west:9092]", "[west:9092]\n      topic: all")], "a target for each"),
        (vec![from, to, ("http://east", "east")], "spec.source.kafka.schemaRegistry.url"),
    ] {
        assert!(fault(&edits).contains(cause), "{}", fault(&edits));
    }
}

#[test]
fn restored_groups_need_the_same_partitions_in_topics_of_their_own() {
    let source = "    kafka:\n      bootstrapServers: [east:9092]\n      topics: [orders]";
    let restore = (source, "    s3: {bucket: lake, format: Envelope, restore: {groups: [billing]}}");
    for (edit, cause) in [
        (("[west:9092]", "[west:9092]\n      partitioning: Key"), "needs partitioning: Preserve"),
        (("[west:9092]", "[west:9092]\n      topic: all\n      partitioning: Preserve"), "a target for each"),
        (("kafka:\n      bootstrapServers: [west:9092]", "stdout: {}"), "needs a Kafka sink"),
        (("[billing]", "['*']"), "restore.groups: regex parse error"),
    ] {
        assert!(fault(&[restore, edit]).contains(cause), "{}", fault(&[restore, edit]));
    }
}
