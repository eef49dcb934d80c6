//! `penstock verify`.

use crate::support::*;

fn verified(spec: &Value, code: i32) -> Value {
    serde_json::from_str(Run::errand(&["verify", "-o", "json"], spec, &[], code).lines().next().unwrap()).unwrap()
}

/// Each fault, and the places in the source of a copy that has it. 9 is a record that has been changed.
const FAULTS: [(&str, &[usize]); 4] = [
    ("Missing", &[0, 1, 3, 4]),
    ("Doubled", &[0, 1, 1, 2, 3, 4]),
    ("Changed", &[0, 1, 9, 3, 4]),
    ("Reordered", &[0, 1, 3, 2, 4]),
];

#[test]
fn each_fault_that_another_client_plants_in_a_mirror_is_named() {
    let topic = Topic::new("planted", 1);
    topic.say(0, "a b c d e");
    let (spec, originals) = (topic.mirror([bounded()]), without_offsets(topic.read()));
    Run::finish(&spec);
    assert_mentions(&Run::errand(&["verify"], &spec, &[], 0), &["Equal", "has all that its checkpoints cover"]);
    let changed = merged(originals[2].clone(), json!({"headers": [{"name": "h", "value": null}]}));
    for (fault, places) in FAULTS {
        topic.copy().recreate();
        topic.copy().produce(places.iter().map(|place| originals.get(*place).unwrap_or(&changed).clone()));
        let found = verified(&spec, 3);
        assert_eq!(found["partitions"][0]["difference"], json!({"fault": fault, "sourceOffset": 2, "copyOffset": 2}));
    }
}

#[test]
fn and_in_a_backup() {
    let (topic, bucket) = (Topic::new("planted", 1), Bucket::new("planted"));
    topic.say(0, "a b c d e");
    let spec = topic.mirror([bounded(), bucket.sink(json!({"format": "Envelope", "compression": "None"}))]);
    Run::finish(&spec);
    assert_eq!(verified(&spec, 0)["partitions"][0]["matched"], 5);
    let (key, lines) = (bucket.files().remove(0), bucket.lines());
    let changed = lines[3].replace(r#""c""#, r#""x""#);
    for (fault, places) in FAULTS {
        let records = Vec::from_iter(places.iter().map(|place| lines.get(place + 1).unwrap_or(&changed).as_str()));
        bucket.put(&key, format!("{}\n{}\n{}\n", lines[0], records.join("\n"), json!({"records": places.len()})));
        let difference = &verified(&spec, 3)["partitions"][0]["difference"];
        assert_eq!((&difference["fault"], &difference["sourceOffset"]), (&json!(fault), &json!(2)));
    }
    bucket.delete(&key);
    assert_mentions(&Run::errand(&["verify"], &spec, &[], 3), &["lacks the record at source offset 0"]);
}

#[test]
fn a_running_mirror_and_backup_are_equal_despite_retention_and_skips() {
    let (topic, bucket) = (Topic::new("running", 2), Bucket::new("running"));
    topic.feed(2, 0..100);
    topic.produce([record(0, noise(3000))]);
    let skipping =
        json!({"limits": {"recordBytes": "2Ki"}, "onBadRecord": {"action": "Skip"}, "checkpoint": {"interval": "1s"}});
    let specs =
        [json!({}), bucket.sink(json!({"format": "Envelope"}))].map(|sink| topic.mirror([sink, skipping.clone()]));
    let (_flowing, _runs) = (topic.flow_by(2, 20), specs.each_ref().map(Run::start));
    await_growth(|| bucket.files().len() / 4);
    until("the mirror", || topic.copy().read().len(), |count| *count > 120);
    topic.ask("trim", json!({"partition": 0, "offset": 10}));
    topic.copy().ask("trim", json!({"partition": 1, "offset": 10}));
    for spec in &specs {
        let found = verified(spec, 0);
        assert!(items(&found["partitions"]).all(|it| it["matched"].as_u64() > Some(30)), "{found}");
        assert_eq!(found["partitions"][0]["skipped"], 1);
    }
    let masking = merged(specs[0].clone(), json!({"transform": {"vrl": "del(.order)"}}));
    assert_mentions(&Run::errand(&["verify"], &masking, &[], 2), &["cannot be verified", "transforms"]);
}

#[test]
fn a_backup_that_has_lost_a_file_differs_though_the_source_no_longer_has_its_records() {
    let (topic, bucket) = (Topic::new("hole", 1), Bucket::new("hole"));
    let spec = topic.mirror([bucket.sink(json!({"format": "Envelope"})), json!({"checkpoint": {"interval": "1s"}})]);
    let _run = Run::start(&spec);
    for (word, count) in ["a", "b", "c"].into_iter().zip(1..) {
        topic.say(0, word);
        until("a file", || bucket.files().len(), |files| *files == count);
    }
    topic.ask("trim", json!({"partition": 0, "offset": 2}));
    verified(&spec, 0);
    bucket.delete(&bucket.files()[1]);
    assert_mentions(&Run::errand(&["verify"], &spec, &[], 3), &["lacks the record at source offset 1"]);
}
