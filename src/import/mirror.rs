//! MirrorMaker 2: a Pipeline for each flow.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::client::{self, is_access};
use super::documents::Document;
use super::draft::Drafts;
use super::patterns::{Selection, list};
use super::settings::Settings;
use super::{Draft, OffsetStore, Outcome, Worker};

/// Kafka 3 never mirrors these topics, and Kafka 4 does.
pub(super) const INTERNAL_BEFORE_KAFKA_4: &str = r".*[-.]internal";
const MOST_CLUSTERS: usize = 100;

/// One direction between two clusters.
pub(super) struct Flow {
    /// The name of its MirrorSourceConnector, and that one's settings.
    pub(super) connector: String,
    pub(super) settings: Settings,
    /// The settings of its MirrorCheckpointConnector.
    pub(super) checkpoints: Settings,
    /// The properties of its clients.
    pub(super) consumer: Settings,
    pub(super) producer: Settings,
    /// The worker's `offset.storage.topic` and `group.id`.
    pub(super) worker: Settings,
}

/// The file of `connect-mirror-maker.sh`. Its layers are laid as MirrorMaker lays them.
pub(super) fn dedicated(file: &Settings, drafts: &mut Drafts) -> Outcome<()> {
    let aliases = BTreeSet::from_iter(list(file.text("clusters")?.unwrap_or_default()));
    if aliases.len() > MOST_CLUSTERS || !aliases.iter().all(|alias| super::settings::is_word(alias)) {
        return Err(format!("clusters must be a list of at most {MOST_CLUSTERS} names"));
    }
    let (before, shared, common) = (drafts.0.len(), file.only(is_access), file.only(|key| !key.contains("->")));
    for (source, target) in aliases.iter().flat_map(|source| aliases.iter().map(move |target| (*source, *target))) {
        let own = file.under(&format!("{source}->{target}."));
        let switch = if own.peek("enabled").is_some() { &own } else { file };
        if source == target || switch.flag("enabled")? != Some(true) {
            own.drop_all("its flow is not enabled");
            continue;
        }
        let (from, to) = (file.under(&format!("{source}.")), file.under(&format!("{target}.")));
        let implied = [("source.cluster.alias", source), ("target.cluster.alias", target)];
        let settings = Settings::implied("clusters", implied).then(&common).then(&own);
        let (topic, group) = (format!("mm2-offsets.{source}.internal"), format!("{source}-mm2"));
        let flow = Flow {
            connector: own.text("name")?.or(file.text("name")?).unwrap_or("MirrorSourceConnector").to_owned(),
            checkpoints: settings.clone(),
            settings,
            consumer: (shared.clone().then(&own.under("source.cluster.").only(is_access)))
                .then(&own.under("consumer."))
                .then(&from.only(is_access))
                .then(&from.under("consumer."))
                .then(&own.under("source.consumer.")),
            producer: (shared.clone().then(&to.only(is_access)))
                .then(&to.under("producer."))
                .then(&own.under("producer.override.")),
            worker: Settings::implied("clusters", [("offset.storage.topic", topic.as_str()), ("group.id", &group)])
                .then(&to.only(|key| ["offset.storage.topic", "group.id"].contains(&key)))
                .then(&file.only(|key| key == "offset.storage.topic")),
        };
        let draft = drafts.add(&format!("{source}-to-{target}"), None);
        flow.translate(draft).map_err(|fault| format!("flow {source}->{target}: {fault}"))?;
    }
    if drafts.0.len() == before {
        return Err(
            "no flow is enabled. One needs a line such as `A->B.enabled = true`, with A and B in clusters".to_owned()
        );
    }
    Ok(())
}

/// A MirrorSourceConnector in a Connect cluster. Its records go to the worker's cluster.
pub(super) fn connector(document: &Document, worker: &Worker, drafts: &mut Drafts) -> Outcome<()> {
    let config = document.config();
    let name = document.name.clone().ok_or("name is needed, since the connector's positions are kept under it")?;
    let draft = drafts.add(&name, document.namespace.as_deref());
    if !worker.is_known {
        draft.note("Its sink is taken from target.cluster, since the Connect worker's configuration was not given.");
    }
    let flow = Flow {
        connector: name,
        settings: worker.settings.only(|key| key.ends_with(".converter")).then(&config),
        checkpoints: Settings::default(),
        consumer: consumer(&Settings::default(), &config),
        producer: producer(&config.under("target.cluster.").only(is_access).then(&worker.settings), &config),
        worker: worker.settings.clone(),
    };
    flow.translate(draft)
}

/// The consumer of a MirrorSourceConnector with `config`, on a cluster with its own settings.
pub(super) fn consumer(cluster: &Settings, config: &Settings) -> Settings {
    let access = cluster.clone().then(&config.under("source.cluster.")).only(is_access);
    access.then(&config.under("consumer.")).then(&config.under("source.consumer."))
}

pub(super) fn producer(worker: &Settings, config: &Settings) -> Settings {
    worker.only(is_access).then(&worker.under("producer.")).then(&config.under("producer.override."))
}

impl Flow {
    pub(super) fn translate(&self, draft: &mut Draft) -> Outcome<()> {
        let settings = &self.settings;
        let alias = settings.word("source.cluster.alias")?.unwrap_or("source");
        let separator = settings.word("replication.policy.separator")?.unwrap_or(".");
        let is_prefixed = self.is_prefixed(draft);

        let mut source = client::source(&self.consumer, draft)?;
        if !self.topics(separator, is_prefixed)?.write(&mut source, ["topics", "topicPattern", "excludeTopics"]) {
            return Err(format!("{} leaves no topic to mirror", settings.name("topics")));
        }
        let mut sink = client::target(&self.producer, draft)?;
        sink["topic"] = json!(if is_prefixed { format!("{alias}{separator}{{topic}}") } else { "{topic}".to_owned() });
        // MirrorMaker's default is 2, and -1 means the broker's.
        let factor = if settings.has("replication.factor") {
            settings.number("replication.factor", -1..=32_767)
        } else {
            Some(2)
        };
        if let Some(factor) = factor.filter(|factor| *factor > 0) {
            sink["createTopics"] = json!({"replicationFactor": factor});
        }
        if let Some(groups) = self.groups(draft)? {
            sink["syncGroups"] = groups;
        }
        draft.spec["source"] = json!({"kafka": source});
        draft.spec["sink"] = json!({"kafka": sink});
        self.tell_differences(draft);

        // Connect falls back on the worker's topic for what a connector's own lacks.
        let shared = self.worker.word("offset.storage.topic")?;
        let own = settings.word("offsets.storage.topic")?;
        draft.store = Some(OffsetStore {
            connector: self.connector.clone(),
            alias: alias.to_owned(),
            topics: shared.into_iter().flat_map(|shared| [Some(shared), own]).flatten().map(str::to_owned).collect(),
            worker_group: self.worker.word("group.id")?.map(str::to_owned),
        });
        Ok(())
    }

    fn is_prefixed(&self, draft: &mut Draft) -> bool {
        const POLICY: &str = "replication.policy.class";
        let is_prefixed = match self.settings.class(POLICY) {
            None | Some("DefaultReplicationPolicy") => true,
            Some("IdentityReplicationPolicy" | "LegacyReplicationPolicy") => false,
            Some(_) => {
                let name = self.settings.name(POLICY);
                draft.hold(format!("{name} is a policy of your own. Set sink.kafka.topic to the names that it gives."));
                return true;
            }
        };
        self.settings.take(POLICY);
        for key in [POLICY, "replication.policy.separator"] {
            self.checkpoints.agree(key, self.settings.peek(key).unwrap_or_default());
        }
        is_prefixed
    }

    fn topics(&self, separator: &str, is_prefixed: bool) -> Outcome<Selection> {
        let mut topics = Selection::of_mirror(&self.settings, "topics", r".*\.replica")?;
        let target = regex::escape(self.settings.word("target.cluster.alias")?.unwrap_or("target"));
        let separator = regex::escape(separator);
        // MirrorMaker leaves out internal topics whatever its settings say.
        for internal in
            ["__.*", r"\..*", INTERNAL_BEFORE_KAFKA_4, "(mm2.*|.*checkpoints).internal", r"penstock\..*\.checkpoints"]
        {
            // Kafka 4 copies those, and someone who lists one by name wants it.
            if internal != INTERNAL_BEFORE_KAFKA_4 || topics.names().is_none() {
                topics.exclude(internal.to_owned());
            }
        }
        // Those came from the target, and would go round for ever.
        if is_prefixed && !separator.is_empty() {
            topics.exclude(format!("(.*{separator})?{target}{separator}.+"));
        }
        Ok(topics)
    }

    fn groups(&self, draft: &mut Draft) -> Outcome<Option<Value>> {
        let settings = &self.checkpoints;
        if settings.flag("sync.group.offsets.enabled")? != Some(true)
            || settings.flag("emit.checkpoints.enabled")? == Some(false)
        {
            return Ok(None);
        }
        let mut groups = json!({});
        let selection = Selection::of_mirror(settings, "groups", "console-consumer-.*, connect-.*, __.*")?;
        if !selection.write(&mut groups, ["groups", "groupPattern", "excludeGroups"]) {
            return Ok(None);
        }
        if let Some(seconds) = settings.number("sync.group.offsets.interval.seconds", 1..=3600) {
            groups["interval"] = json!(format!("{seconds}s"));
        }
        hold_for_class(
            settings,
            "group.filter.class",
            "DefaultGroupFilter",
            "Make syncGroups choose the same groups",
            draft,
        );
        Ok(Some(groups))
    }

    fn tell_differences(&self, draft: &mut Draft) {
        let settings = &self.settings;
        hold_for_transforms(settings, draft);
        hold_for_class(
            settings,
            "topic.filter.class",
            "DefaultTopicFilter",
            "Make the source choose the same topics",
            draft,
        );
        for key in ["key.converter", "value.converter"] {
            hold_for_class(settings, key, "ByteArrayConverter", "Penstock copies the bytes as they are", draft);
        }
        settings.agree("refresh.topics.enabled", "true");
        let duties = [
            (settings, "sync.topic.acls.enabled", "copy ACLs"),
            (settings, "sync.topic.configs.enabled", "follow changes to topic settings"),
            (settings, "emit.heartbeats.enabled", "send heartbeats"),
            (&self.checkpoints, "emit.checkpoints.enabled", "write checkpoints for RemoteClusterUtils"),
        ];
        let ended = duties.iter().filter(|(settings, key, _)| !settings.agree(key, "false") && !settings.is_empty());
        let ended = Vec::from_iter(ended.map(|(.., duty)| *duty));
        if !ended.is_empty() {
            draft.note(format!("Unlike MirrorMaker, it does not: {}.", ended.join("; ")));
        }
        draft.note("The target's consumers must set isolation.level=read_committed.");
    }
}

fn hold_for_class(settings: &Settings, key: &str, usual: &str, remedy: &str, draft: &mut Draft) {
    match settings.class(key) {
        Some(class) if class != usual => draft.hold(format!("{} is not {usual}. {remedy}.", settings.name(key))),
        _ => _ = settings.take(key),
    }
}

/// One of them may mask a field, so the records must not flow without them.
pub(super) fn hold_for_transforms(settings: &Settings, draft: &mut Draft) {
    if settings.has("transforms") {
        draft.hold(format!("{} changes the records. Write the same as a `transform`.", settings.name("transforms")));
    }
}
