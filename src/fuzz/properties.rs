use std::collections::BTreeMap;
use std::io::{BufReader, Read};

use fastrand::Rng;
use serde_json::{Value, json};

use super::each_seed;
use crate::api::{CsvOptions, FileCompression, FileFormat};
use crate::format::envelope::{EnvelopeFramer, FileEnd, FileHeader, header_line, last_line};
use crate::format::{Compressor, File, Input, ReadOptions, decompressed, encode};
use crate::model::{Checkpoint, Feed, GrantId, Header, Owner, Record, ShardId, Skipped, Stored, WrittenTarget};
use crate::operator::assign::assign;
use crate::ports::{FrameError, RecordFramer};

/// Gives its bytes in pieces of any size.
struct Trickle(std::io::Cursor<Vec<u8>>, Rng);

impl Read for Trickle {
    fn read(&mut self, output: &mut [u8]) -> std::io::Result<usize> {
        let most = 1 << self.1.u8(..8);
        let count = output.len().min(self.1.usize(1..=most));
        self.0.read(&mut output[..count])
    }
}

pub(super) fn trickle(bytes: &[u8], dice: &mut Rng) -> Input {
    Box::new(BufReader::new(Trickle(std::io::Cursor::new(bytes.to_vec()), dice.fork())))
}

pub(crate) fn trickling(bytes: &[u8], dice: &mut Rng) -> File {
    File { from_start: trickle(bytes, dice), ..File::in_memory("", bytes.to_vec().into()) }
}

/// Each record or error after the first `passed`, up to an error that ends the file.
pub(crate) fn drain(
    framer: Result<Box<dyn RecordFramer>, FrameError>,
    passed: usize,
) -> Vec<Result<Record<'static>, String>> {
    let cause = |error: FrameError| {
        super::assert_no_marker(&error.to_string());
        error.to_string()
    };
    let mut items = Vec::new();
    let mut framer = match framer {
        Ok(framer) => framer,
        Err(error) => return vec![Err(cause(error))],
    };
    (0..passed).for_each(|_| drop(framer.next_record()));
    while let Some(item) = framer.next_record().transpose() {
        let ends = item.as_ref().is_err_and(|error| !error.spares_the_rest());
        items.push(item.map_err(cause));
        assert!(items.len() < 100_000, "it never ends");
        if ends {
            break;
        }
    }
    items
}

fn text(dice: &mut Rng) -> String {
    let letters = ['a', 'é', '😀', '"', '\\', ',', ';', '\n', '\r', '\t', ' ', '{', ']', '0', '\u{1}'];
    (0..dice.usize(..8)).map(|_| letters[dice.usize(..letters.len())]).collect()
}

fn value(dice: &mut Rng, depth: u8) -> Value {
    match dice.u8(..if depth == 0 { 5 } else { 7 }) {
        0 => Value::Null,
        1 => dice.bool().into(),
        2 => dice.i64(..).into(),
        3 => f64::from_bits(dice.u64(..)).into(),
        4 => text(dice).into(),
        5 => (0..dice.usize(..3)).map(|_| value(dice, depth - 1)).collect(),
        _ => (0..dice.usize(..3)).map(|_| (text(dice), value(dice, depth - 1))).collect(),
    }
}

fn compressed(bytes: &[u8], dice: &mut Rng) -> Vec<u8> {
    let codec = [FileCompression::None, FileCompression::Gzip, FileCompression::Zstd][dice.usize(..3)];
    let (first, second) = bytes.split_at(dice.usize(..=bytes.len()));
    let member = |part: &[u8]| {
        let mut compressor = Compressor::new(codec, Vec::new()).unwrap();
        compressor.write_all(part).unwrap();
        compressor.finish().unwrap()
    };
    [member(first), member(second)].concat()
}

#[test]
fn any_chunking_gives_the_records_that_were_written_and_resuming_anywhere_gives_the_rest() {
    each_seed(|dice| {
        let format = [FileFormat::Ndjson, FileFormat::Lines, FileFormat::Json, FileFormat::Csv][dice.usize(..4)];
        let ending = if dice.bool() { "\n" } else { "\r\n" };
        let row = |_| match format {
            FileFormat::Csv => json!({"a": text(dice), "b": format!("x{}", text(dice))}),
            _ => json!({"v": value(dice, 3)}),
        };
        let rows: Vec<Value> = (0..12).map(row).collect();
        let quoted = |cell: &Value| format!("\"{}\"", cell.as_str().unwrap().replace('"', "\"\""));
        let file = match format {
            FileFormat::Json => format!("{:#}", json!(rows)).replace('\n', ending),
            FileFormat::Csv => rows.iter().fold("a,b".to_owned(), |file, row| {
                format!("{file}{ending}{},{}", quoted(&row["a"]), quoted(&row["b"]))
            }),
            _ => rows.iter().map(|row| format!("{row}{ending}")).collect(),
        };
        let (file, passed) = (compressed(file.as_bytes(), dice), dice.usize(..=rows.len()));
        let csv = CsvOptions { delimiter: Some(",".into()), ..CsvOptions::default() };
        let options = ReadOptions { format, csv, record_bytes: 10_000, ..ReadOptions::default() };
        for passed in [0, passed] {
            let framer = trickling(&file, dice).records(&options, 0);
            let read = drain(framer, passed)
                .into_iter()
                .map(|record| String::from_utf8(record.unwrap().payload.unwrap().into()).unwrap());
            assert_eq!(Vec::from_iter(read), Vec::from_iter(rows[passed..].iter().map(Value::to_string)));
        }
    });
}

#[test]
fn any_record_comes_back_from_an_envelope_file() {
    each_seed(|dice| {
        let bytes = |dice: &mut Rng| match dice.u8(..4) {
            0 => None,
            1 => Some(text(dice).into_bytes().into()),
            2 => Some(br#"{"base64":"AA=="}"#.into()),
            _ => Some((0..dice.usize(..20)).map(|_| dice.u8(..)).collect()),
        };
        let record = |_| Record {
            offset: dice.i64(0..i64::MAX),
            timestamp: dice.bool().then(|| dice.i64(..)),
            key: bytes(dice),
            headers: (0..dice.usize(..3))
                .map(|_| Header { name: bytes(dice).unwrap_or_default(), value: bytes(dice) })
                .collect(),
            payload: bytes(dice),
            ..Record::default()
        };
        let records: Vec<Record<'_>> = (0..6).map(record).collect();
        let configs = [(text(dice), text(dice))].into();
        let header = FileHeader {
            topic: "t".into(),
            topic_id: text(dice),
            partition: 1,
            partitions: 2,
            configs,
            generation: Some(dice.u64(..)),
            previous: Some(FileEnd { name: text(dice), topic_id: text(dice), end: dice.i64(..) }),
            transformed: dice.bool(),
        };
        let (mut file, mut line) = (header_line(&header), Vec::new());
        for record in &records {
            encode(FileFormat::Envelope, record, &mut line).unwrap();
            file.extend(&line);
        }
        file.extend(last_line(6));
        let (file, passed) = (compressed(&file, dice), dice.usize(..=6));
        let (read, framer) = EnvelopeFramer::open(decompressed(trickle(&file, dice)).unwrap(), 1000).unwrap();
        assert_eq!(read, header);
        assert!(
            drain(Ok(Box::new(framer)), passed).into_iter().map(Result::unwrap).eq(records[passed..].iter().cloned())
        );
    });
}

#[test]
fn any_checkpoint_comes_back() {
    each_seed(|dice| {
        let checkpoint = Checkpoint {
            owner: Owner { uid: text(dice), pod: text(dice), grant: GrantId(text(dice)) },
            epoch: dice.u64(..),
            generation: dice.u64(..3),
            is_final: dice.bool(),
            checkpoint_id: dice.u64(..),
            positions: (0..dice.usize(..5)).map(|_| (text(dice), value(dice, 3))).collect(),
            skipped: Skipped {
                rescued_values: dice.u64(..2),
                rests_of_objects: dice.u64(..2),
                bad_records: dice.u64(..2),
                lost_records: dice.u64(..2),
                lost_files: dice.u64(..2),
                tombstones: dice.u64(..2),
                fields: dice.u64(..2),
            },
            rewinds: (0..dice.usize(..3)).map(|_| text(dice)).collect(),
            applied: (0..dice.usize(..3)).map(|_| text(dice)).collect(),
            targets: dice.bool().then(|| {
                let feed = Feed { id: dice.bool().then(|| text(dice)), chosen: dice.bool().then(|| text(dice)) };
                [(text(dice), WrittenTarget { id: text(dice), sources: [(text(dice), feed)].into() })].into()
            }),
            sink: (0..dice.usize(..3)).map(|_| (text(dice), value(dice, 2))).collect(),
        };
        // An S3 sink keeps it as a value inside its manifest.
        let in_a_manifest = serde_json::from_slice::<Value>(&checkpoint.encode()).unwrap().to_string();
        assert_eq!(Checkpoint::decode(in_a_manifest.as_bytes()).unwrap(), checkpoint);
    });
}

#[test]
fn an_assignment_is_complete_and_balanced_and_moves_the_fewest_shards() {
    let names: Vec<String> = (0..40).map(|pod| pod.to_string()).collect();
    each_seed(|dice| {
        let shards: Vec<ShardId> = ShardId::all(dice.u16(1..=256)).collect();
        let pods: Vec<&str> = names[dice.usize(..5)..dice.usize(5..=40)].iter().map(String::as_str).collect();
        let skew = dice.usize(1..=40);
        let before: BTreeMap<ShardId, &str> = shards
            .iter()
            .filter_map(|shard| (dice.u8(..9) > 0).then_some((*shard, names[dice.usize(..skew)].as_str())))
            .collect();
        let after = assign(&shards, &pods, &before);
        let held = |owners: &BTreeMap<ShardId, &str>| {
            Vec::from_iter(pods.iter().map(|pod| owners.values().filter(|owner| *owner == pod).count()))
        };
        let (share, spare) = (shards.len() / pods.len(), shards.len() % pods.len());
        assert_eq!(held(&after).iter().sum::<usize>(), shards.len());
        assert!(held(&after).iter().all(|count| (share..=share + 1).contains(count)));
        // No pod can keep more than its share, apart from one each of those that are spare.
        let most_kept = held(&before).iter().map(|count| share.min(*count)).sum::<usize>()
            + spare.min(held(&before).iter().filter(|count| **count > share).count());
        assert_eq!(before.iter().filter(|(shard, pod)| after[shard] == **pod).count(), most_kept);
    });
}
