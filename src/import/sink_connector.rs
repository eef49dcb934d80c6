//! What all of Connect's sink connectors have: the topics that they read, and what becomes of bad records.

use serde_json::{Value, json};

use super::client::{self, is_access};
use super::documents::Document;
use super::draft::Drafts;
use super::patterns::{Selection, list};
use super::settings::Settings;
use super::{Draft, Outcome, Worker};
use crate::api::is_topic_name;

/// No resolver answers for this domain.
const UNKNOWN_CLUSTER: &str = "unknown.invalid:9092";

/// A Pipeline that has its source, and goes on from the connector's consumer group.
pub(super) fn draft<'a>(
    document: &Document,
    worker: &Worker,
    usual_name: &str,
    drafts: &'a mut Drafts,
) -> Outcome<&'a mut Draft> {
    let config = document.config();
    let draft = drafts.add(document.name.as_deref().unwrap_or(usual_name), document.namespace.as_deref());
    let mut consumer = (worker.settings.only(is_access).then(&worker.settings.under("consumer.")))
        .then(&config.under("consumer.override."));
    if !consumer.has("bootstrap.servers") {
        consumer.insert("bootstrap.servers", "bootstrap.servers", UNKNOWN_CLUSTER);
        draft
            .hold("Its Kafka cluster is not known. Import it with the worker's configuration, or --bootstrap-servers.");
    }
    let mut source = client::source(&consumer, draft)?;
    topics(&config, &mut source)?;
    let group = consumer.word("group.id")?.map(str::to_owned);
    if let Some(group) = group.or(document.name.as_ref().map(|name| format!("connect-{name}"))) {
        draft.note(format!("It starts where group {group} is at its first run. Stop the connector before that."));
        draft.start = Some(json!({"consumerGroup": group}));
    }
    draft.spec["source"] = json!({"kafka": source});
    Ok(draft)
}

fn topics(config: &Settings, source: &mut Value) -> Outcome<()> {
    let names = Vec::from_iter(list(config.text("topics")?.unwrap_or_default()));
    match config.text("topics.regex")?.filter(|pattern| !pattern.is_empty()) {
        Some(pattern) if names.is_empty() => {
            Selection::of(config.name("topics.regex"), [pattern])?
                .write(source, ["topics", "topicPattern", "excludeTopics"]);
        }
        None if !names.is_empty() && names.iter().all(|name| is_topic_name(name)) => source["topics"] = json!(names),
        _ => return Err("set either topics, to a list of names, or topics.regex".to_owned()),
    }
    Ok(())
}

pub(super) fn bad_records(config: &Settings, draft: &mut Draft) {
    const QUEUE: &str = "errors.deadletterqueue.topic.name";
    config.agree("errors.tolerance", "none");
    if !config.agree("errors.tolerance", "all") {
        return;
    }
    draft.spec["onBadRecord"] = if config.has(QUEUE) {
        let prefix = format!("dead-letters/{}/", draft.name);
        draft.note(format!("Dead letters go to {prefix} in the bucket, and no longer to a topic."));
        // What the connector's transforms hide must not come to the bucket by this way.
        let content = if config.has("transforms") { "Reference" } else { "Original" };
        json!({"action": "DeadLetter", "prefix": prefix, "content": content})
    } else {
        json!({"action": "Skip"})
    };
}
