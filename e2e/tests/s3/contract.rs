use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use penstock::api::SecretsDirectory;
use penstock::conformance::{self, Fixture};
use penstock::connectors::s3::S3Source;
use penstock::model::{Partition, Record, shard_of_key};
use penstock::ports::{FrameError, RecordFramer};

use crate::support::*;

/// Frames four bytes at a time.
struct Quads(Box<dyn BufRead + Send>);

impl RecordFramer for Quads {
    fn next_record(&mut self) -> Result<Option<Record<'static>>, FrameError> {
        let mut quad = Vec::new();
        self.0.by_ref().take(4).read_to_end(&mut quad)?;
        Ok((!quad.is_empty()).then(|| Record { payload: Some(quad.into()), ..Record::default() }))
    }
}

fn s3_source(bucket: &Bucket, format: &str) -> S3Source {
    let spec = serde_json::from_value(bucket.section(json!({"format": format}))["s3"].take()).unwrap();
    S3Source::from_spec(&spec, &SecretsDirectory::default()).unwrap()
}

struct Objects {
    bucket: Bucket,
    with_own_framer: bool,
}

const OBJECTS: [(&str, &[&str]); 5] = [
    ("a", &["aa1", "aa2"]),
    ("b", &["bb1", "bb2", "bb3", "bb4", "bb5"]),
    ("c", &["cc1"]),
    ("d", &["dd1", "dd2"]),
    ("e", &["ee1"]),
];

impl Fixture for Objects {
    type Source = S3Source;

    fn bounded(&self) -> S3Source {
        let source = s3_source(&self.bucket, "Lines");
        if self.with_own_framer {
            source.with_framer("quads", |_key, input| Ok(Box::new(Quads(input))))
        } else {
            source
        }
    }

    fn payloads(&self, shards: u16) -> BTreeMap<Partition, Vec<Vec<u8>>> {
        let mut lanes: BTreeMap<Partition, Vec<Vec<u8>>> = BTreeMap::new();
        for (key, lines) in OBJECTS {
            let payloads =
                lines.iter().map(|line| format!("{line}{}", if self.with_own_framer { "\n" } else { "" }).into());
            lanes
                .entry(Partition::new(self.bucket.name.as_str(), shard_of_key(key, shards).0.into()))
                .or_default()
                .extend(payloads);
        }
        lanes
    }
}

#[test]
fn the_s3_source_keeps_the_source_contract_with_any_framer() {
    let bucket = Bucket::new("contract");
    bucket.put_all(OBJECTS.map(|(key, lines)| (key.to_owned(), gzip(lines.join("\n") + "\n"))));
    for with_own_framer in [false, true] {
        assert_eq!(conformance::check(&Objects { bucket: bucket.clone(), with_own_framer }), Ok(()));
    }
}

struct Backup(Bucket, Topic);

const PARTITIONS: [&str; 3] = ["a b c d e", "f g", "h i j k"];

impl Fixture for Backup {
    type Source = S3Source;

    fn bounded(&self) -> S3Source {
        s3_source(&self.0, "Envelope")
    }

    fn payloads(&self, _shards: u16) -> BTreeMap<Partition, Vec<Vec<u8>>> {
        (0..)
            .zip(PARTITIONS)
            .map(|(index, words)| {
                (Partition::new(self.1.name.as_str(), index), words.split(' ').map(Vec::from).collect())
            })
            .collect()
    }
}

#[test]
fn a_restore_keeps_the_source_contract() {
    let (bucket, topic) = (Bucket::new("contract"), Topic::new("contract", 3));
    (0..).zip(PARTITIONS).for_each(|(partition, words)| topic.say(partition, words));
    Run::start(&topic.mirror([bounded(), bucket.sink(json!({"format": "Envelope"}))])).exits(0);
    assert_eq!(conformance::check(&Backup(bucket, topic)), Ok(()));
}
