use std::collections::BTreeMap;

use penstock::api::SecretsDirectory;
use penstock::conformance::{self, Fixture};
use penstock::connectors::kafka::KafkaSource;
use penstock::model::Partition;

use crate::support::*;

const PARTITIONS: [&str; 3] = ["a b c d e f", "g h i j", "k"];

impl Topic {
    fn as_source(&self, patches: impl IntoIterator<Item = Value>) -> KafkaSource {
        let spec = serde_json::from_value(self.mirror(patches)["source"]["kafka"].take()).unwrap();
        KafkaSource::from_spec(&spec, &self.name, &SecretsDirectory::default()).unwrap()
    }
}

impl Fixture for Topic {
    type Source = KafkaSource;

    fn bounded(&self) -> KafkaSource {
        self.as_source([bounded()])
    }

    fn unbounded(&self) -> Option<KafkaSource> {
        Some(self.as_source([]))
    }

    fn payloads(&self, _shards: u16) -> BTreeMap<Partition, Vec<Vec<u8>>> {
        (0..)
            .zip(PARTITIONS)
            .map(|(index, words)| {
                (Partition::new(self.name.as_str(), index), words.split(' ').map(Vec::from).collect())
            })
            .collect()
    }
}

#[test]
fn the_kafka_source_keeps_the_source_contract() {
    let topic = Topic::new("contract", 3);
    for (partition, words) in (0..).zip(PARTITIONS) {
        let records: Vec<Value> = words.split(' ').map(|word| record(partition, word)).collect();
        topic.ask("produce", json!({"records": [record(partition, "aborted")], "transaction": "abort"}));
        topic.ask("produce", json!({"records": records, "transaction": "commit"}));
    }
    assert_eq!(conformance::check(&topic), Ok(()));
}
