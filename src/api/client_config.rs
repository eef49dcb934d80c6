//! Which librdkafka properties `config` may set.
//!
//! It is a list of what is allowed, so that a property added to librdkafka later cannot open a hole.

const ALLOWED: &[&str] = &[
    "api.version.request.timeout.ms",
    "batch.num.messages",
    "batch.size",
    "broker.address.family",
    "broker.address.ttl",
    "client.dns.lookup",
    "client.id",
    "client.rack",
    "compression.level",
    "connections.max.idle.ms",
    "enable.metrics.push",
    "fetch.error.backoff.ms",
    "fetch.min.bytes",
    "fetch.queue.backoff.ms",
    "fetch.wait.max.ms",
    "linger.ms",
    "max.in.flight.requests.per.connection",
    "metadata.max.age.ms",
    "metadata.recovery.rebootstrap.trigger.ms",
    "metadata.recovery.strategy",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "request.timeout.ms",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "socket.connection.setup.timeout.ms",
    "socket.keepalive.enable",
    "socket.nagle.disable",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "socket.timeout.ms",
    "ssl.cipher.suites",
    "ssl.curves.list",
    "ssl.sigalgs.list",
    "topic.metadata.refresh.fast.interval.ms",
    "topic.metadata.refresh.interval.ms",
];

/// Parts of names, and what to tell someone who tries to set such a property. The first match counts.
const REFUSED: &[(&[&str], &str)] = &[
    (&["plugin", "engine", "providers", "kinit", "interceptors"], "it would load or run code"),
    (&["ssl", "sasl", "security"], "use the `tls` and `sasl` fields, which keep secrets out of the spec"),
    (&["bootstrap", "broker.list"], "use `bootstrapServers`"),
    (&["group."], "use `consumerGroup`; the source joins no group"),
    (&["compression"], "use `compression`"),
    (&["partitioner"], "use `partitioning`"),
    (&["queue", "bytes"], "memory is set by `limits`"),
    (
        &[
            "acks",
            "idempotence",
            "transaction",
            "isolation",
            "auto.",
            "offset",
            "retries",
            "crcs",
            "timeout",
            "eof",
            "gapless",
        ],
        "exactly-once delivery depends on it",
    ),
];

/// Why `name` may not be set, if it may not.
pub(super) fn refusal(name: &str) -> Option<&'static str> {
    if ALLOWED.contains(&name) {
        return None;
    }
    let known = REFUSED.iter().find(|(parts, _)| parts.iter().any(|part| name.contains(part)));
    Some(known.map_or("it is not one of the tuning properties that docs/kafka.md lists", |(_, why)| why))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_allowed_property() {
        let manual = include_str!("../../docs/kafka.md");
        let missing: Vec<_> = super::ALLOWED.iter().filter(|name| !manual.contains(&format!("`{name}`"))).collect();
        assert!(missing.is_empty(), "docs/kafka.md lacks {missing:?}");
    }
}
