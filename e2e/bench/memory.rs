//! `make bench`: whether a backfill's peak memory stays flat as objects grow and multiply. Each ratio is from one run.

#[allow(dead_code, unused_imports)]
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::Instant;

use support::*;

const MOST_GROWTH: f64 = 1.2;
const MEGABYTE: usize = 1_000_000;

/// Copies the bucket into Kafka with the default settings, and gives the process's peak resident memory in MiB.
fn peak_mebibytes(what: &str, bucket: &Bucket, records: usize) -> f64 {
    let (topic, began) = (Topic::absent("bench"), Instant::now());
    let mut run = Run::start(&bucket.backfill(json!({}), [topic.sink(), json!({"shards": 16})]));
    let peak = run.peak_kibibytes() as f64 / 1024.0;
    run.exits(0);
    let seconds = began.elapsed().as_secs_f64();
    let offsets: u64 = items(&topic.ask("ends", json!({}))).filter_map(Value::as_u64).sum();
    assert!(offsets >= records as u64, "only {offsets} of {records} records arrived");
    topic.ask("delete", json!({}));
    println!("{what:>16}: {peak:6.1} MiB at peak, {seconds:6.1} s");
    peak
}

fn one_object(megabytes: usize) -> f64 {
    let (bucket, block) =
        (Bucket::new("bench"), (0..2000).map(|_| format!("{}\n", bytes(noise(372)))).collect::<String>());
    bucket.put("object.ndjson", block.repeat(megabytes * MEGABYTE / block.len()));
    let peak = peak_mebibytes(&format!("{megabytes} MB object"), &bucket, megabytes * MEGABYTE / block.len() * 2000);
    bucket.delete("object.ndjson");
    peak
}

fn many_objects(count: usize) -> f64 {
    let bucket = Bucket::new("bench");
    bucket.put_all(
        (0..count)
            .map(|object| (format!("{:03}/{object:06}.ndjson", object / 1000), numbered_lines(object, 10, 50).into())),
    );
    peak_mebibytes(&format!("{count} objects"), &bucket, count * 10)
}

fn main() -> ExitCode {
    let growth = |small: f64, large: f64| large / small;
    let ratios = [
        ("1 GB / 100 MB", growth(one_object(100), one_object(1000))),
        ("100,000 / 10,000", growth(many_objects(10_000), many_objects(100_000))),
    ];
    for (what, ratio) in ratios {
        println!("{what:>16}: {ratio:.2} times the memory; {MOST_GROWTH} is allowed");
    }
    if ratios.iter().all(|(_, ratio)| *ratio <= MOST_GROWTH) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
