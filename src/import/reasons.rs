//! Why a setting that nothing took is not carried.

/// Parts of names, and the reason. The first match counts.
const REASONS: &[(&[&str], &str)] = &[
    (&["(no setting's name)"], "it is not a setting: does the line before it lack a backslash?"),
    (&["config.providers"], "Penstock reads Secrets instead"),
    (&["transforms", "predicates"], "write it as a `transform`"),
    (&["endpoint.identification"], "Penstock always checks host names"),
    (&["truststore", "keystore", "ssl.key."], "Penstock takes PEM from a Secret, with no passphrase"),
    (&["admin.", "sasl.", "ssl.", "security.protocol"], "each side has one login, and this is no part of it"),
    (&["sync.topic.acls"], "add `sink.kafka.syncAcls` in its place"),
    (
        &["sync.topic.configs", "config.properties", "alter.configs"],
        "a topic's clean-up, retention and size settings are copied when Penstock creates its target, and then follow the source upwards",
    ),
    (&["heartbeat"], "Penstock sends no heartbeats: its status has the lag"),
    (&["checkpoint", "offset-syncs", "offset.lag.max"], "`syncGroups` keeps an exact map of its own"),
    (&["groups", "group.offsets"], "group offsets are not synced"),
    (&["refresh.topics"], "new topics and partitions are seen within seconds"),
    (&["exactly.once", "transaction", "acks", "idempotence"], "Penstock always delivers exactly once"),
    (&["isolation.level"], "Penstock reads only committed records"),
    (&["auto.offset.reset"], "a partition with no position starts at its beginning"),
    (&["tasks.max", "tasksMax", "replicas"], "the Pipeline starts with one pod: set `replicas` or `autoscale`"),
    (&["client.rack", "spec.rack"], "`config` takes `client.rack`, but it turns off the faster client"),
    (&["flush.size", "part.size", "rotate."], "files close by `checkpoint.interval` and `targetFileBytes`"),
    (&["partition.duration"], "the units in `path` decide the directory"),
    (&["behavior.on.null", "tombstone"], "tombstones are left out of the files, and counted"),
    (&["errors."], "see `onBadRecord`"),
    (&["schema.compatibility"], "each version of a schema has files of its own"),
    (&["key.converter", "header.converter"], "keys and headers are not decoded"),
    (&["spec.resources", "spec.template", "spec.image"], "see `pod`; a JVM's sizes and image do not fit it"),
    (&["metric", "logging", "tracing"], "Penstock has metrics and logs of its own"),
    (&["consumer.", "producer."], "it tunes the Java client"),
    (
        &[".storage.", "group.id", "groupId", "StorageTopic", "rest.", "listeners", "plugin.", "offset.flush", "jvm"],
        "only Connect itself needs it",
    ),
];

pub(super) fn of(name: &str) -> &'static str {
    // Every setting of a Strimzi connector has its kind in the path.
    let own = name.rsplit_once("Connector.config.").map_or(name, |(_, own)| own);
    let known = REASONS.iter().find(|(parts, _)| parts.iter().any(|part| own.contains(part)));
    known.map_or("Penstock has nothing like it", |(_, why)| why)
}
