//! A position on the command line, and what going there would do.

use std::collections::BTreeMap;

use anyhow::Context;
use serde_json::json;

use super::say;
use super::table::table;
use super::target::Target;
use crate::api::{LogEnd, PartitionOffset, Position};
use crate::model::{Landing, Partition, Problem};

pub(super) const HELP: &str = "earliest, latest, an RFC 3339 time, group:NAME, or TOPIC-PARTITION=OFFSET[,…]";

pub(super) fn parse(text: &str) -> Result<Position, String> {
    let offset = |entry: &str| {
        let (partition, offset) = entry.split_once('=')?;
        let Partition { topic, index } = Partition::parse(partition.trim())?;
        Some(PartitionOffset {
            topic: topic.to_string(),
            partition: index,
            offset: offset.trim().parse().ok().filter(|offset| *offset >= 0)?,
        })
    };
    let mut position = Position::default();
    match (text.to_lowercase().as_str(), text.strip_prefix("group:"), text.parse()) {
        ("earliest", ..) => position.position = Some(LogEnd::Earliest),
        ("latest", ..) => position.position = Some(LogEnd::Latest),
        (_, Some(group), _) => position.consumer_group = Some(group.to_owned()),
        (_, _, Ok(time)) => position.timestamp = Some(time),
        _ => position.offsets = Some(text.split(',').map(offset).collect::<Option<_>>().ok_or(format!("give {HELP}"))?),
    }
    Ok(position)
}

/// Prints what would be replayed or skipped by going to `position` now.
pub(super) async fn preview(target: &Target, position: &Position) -> anyhow::Result<()> {
    let (landing, histories) = target
        .with_workers(async |pods| {
            let pod = pods.first().context("the pipeline has nothing to read")?;
            Ok((
                target.ask::<Result<Landing, Problem>>(pod, "locate", Some(&json!(position))).await??,
                target.histories(&pods).await?,
            ))
        })
        .await?;
    let now: BTreeMap<&String, i64> = histories
        .values()
        .flat_map(|history| &history.positions)
        .filter_map(|(key, at)| Some((key, at["offset"].as_i64()?)))
        .collect();
    let row = |(key, to): (&String, &serde_json::Value)| {
        let (from, to) = (now.get(key), to["offset"].as_i64().filter(|_| Partition::parse(key).is_some())?);
        let effect = match from.map(|from| to - from) {
            None => "starts there".to_owned(),
            Some(0) => "stays".to_owned(),
            Some(ahead @ 1..) => format!("skips {ahead}"),
            Some(behind) => format!("replays {}", -behind),
        };
        Some([key.clone(), from.map_or("-".to_owned(), i64::to_string), to.to_string(), effect])
    };
    let mut rows: Vec<[String; 4]> = landing.positions.values().flatten().filter_map(row).collect();
    rows.sort_by_key(|row| Partition::parse(&row[0]));
    say(if rows.is_empty() {
        format!("It would go to {}.", landing.summary)
    } else {
        table(["PARTITION", "NOW", "THEN", "OFFSETS"], rows)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuzzed_position_is_refused_or_read() {
        let samples = ["earliest", "2026-12-01T00:00:00Z", "group:billing", "orders-3=1200,orders-4=0"];
        crate::fuzz::each_seed(|dice| {
            let position = parse(&String::from_utf8_lossy(&crate::fuzz::mutated(dice, &samples))).unwrap_or_default();
            assert!(position.offsets.iter().flatten().all(|entry| entry.offset >= 0 && entry.partition >= 0));
        });
    }

    #[test]
    fn each_kind_of_position_is_read() {
        let read = |text| parse(text).map(|position| json!(position));
        assert_eq!(read("Earliest"), Ok(json!({"position": "Earliest"})));
        assert_eq!(read("group:Billing"), Ok(json!({"consumerGroup": "Billing"})));
        assert_eq!(read("2026-12-01T01:00:00+01:00"), Ok(json!({"timestamp": "2026-12-01T00:00:00Z"})));
        assert_eq!(
            read("eu-a-3=12, b-0=0").unwrap()["offsets"][0],
            json!({"topic": "eu-a", "partition": 3, "offset": 12})
        );
        assert!(["2026-12-01", "a=1", "a-1=-1", ""].iter().all(|wrong| read(wrong).is_err()));
    }
}
