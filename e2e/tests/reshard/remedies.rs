//! Incidents, their answers and rewinds mean the same after a reshard.

use std::collections::BTreeSet;

use super::*;

/// Runs with this many shards until incidents hold all that is left, and gives their ids.
#[track_caller]
fn incident_ids(spec: &Value, shards: u16) -> BTreeSet<String> {
    let log = Run::resharded(spec, shards).exits(3);
    log.split("(incident ").skip(1).map(|rest| rest.split(')').next().unwrap().to_owned()).collect()
}

fn skipping(spec: &Value, ids: &BTreeSet<String>) -> Value {
    let answers = Vec::from_iter(ids.iter().map(|id| json!({"id": id, "action": "Skip"})));
    merged(spec.clone(), json!({"recover": answers}))
}

#[test]
fn open_incidents_keep_their_ids_and_what_their_skips_left_out_stays_counted() {
    // One of the three partitions must move to the third shard.
    let topic = Topic::new("held", 3);
    (0..3).for_each(|partition| topic.say(partition, &format!("a {} b", MARKER.repeat(200))));
    let spec = topic.mirror([bounded(), json!({"limits": {"recordBytes": "1Ki"}})]);
    let ids = incident_ids(&spec, 2);
    assert_eq!((ids.len(), &incident_ids(&spec, 3)), (3, &ids));

    let answered = skipping(&spec, &ids);
    for shards in [3, 1, 5] {
        let log = Run::resharded(&answered, shards).exits(0);
        assert!(!log.contains("RecoveryUnmatched"), "{log}");
        topic.copy().await_words("a b | a b | a b");
        let skipped = |checkpoint: &Value| checkpoint["skipped"]["badRecords"].as_u64().unwrap_or(0);
        let counted = || current_checkpoints(&spec).iter().map(skipped).sum::<u64>();
        until(&format!("{shards} shards to count three bad records"), counted, |count| *count == 3);
    }
}

#[test]
fn open_incidents_keep_their_ids_when_a_shard_that_was_rewound_merges_with_one_that_was_not() {
    let topic = Topic::new("merged", 2);
    (0..2).for_each(|partition| topic.say(partition, &format!("a {} b", MARKER.repeat(200))));
    let spec = topic.mirror([bounded(), json!({"limits": {"recordBytes": "1Ki"}})]);
    incident_ids(&spec, 2);
    let to = json!({"offsets": [{"topic": topic.name, "partition": 0, "offset": 0}]});
    let rewound = merged(spec, json!({"rewind": {"id": "one", "to": to}}));
    let ids = incident_ids(&rewound, 2);
    assert_eq!((ids.len(), &incident_ids(&rewound, 1)), (2, &ids));
    Run::finish(&with_shards(&skipping(&rewound, &ids), 1));
    topic.copy().await_words("a a b | a b");
}

#[test]
fn a_bad_record_in_an_object_keeps_its_id_whether_the_framer_or_the_transform_refuses_it() {
    for (bad, patch) in [("bad", json!({})), ("0", json!({"transform": {"vrl": "assert!(. != 0)"}}))] {
        let (bucket, target) = (Bucket::new("held"), Bucket::new("held"));
        // Of three shards, the second has this key.
        bucket.put("a", format!("1\n{bad}\n2"));
        let spec = bucket.backfill(json!({}), [json!({"sink": {"stdout": null}}), target.sink(json!({})), patch]);
        let ids = incident_ids(&spec, 1);
        assert_eq!((ids.len(), &incident_ids(&spec, 3)), (1, &ids), "{bad}");
        Run::finish(&with_shards(&skipping(&spec, &ids), 3));
        assert_eq!(target.lines(), ["1", "2"]);
    }
}

#[test]
fn a_rewind_acts_once_whether_it_came_before_a_reshard_or_with_it() {
    let topic = Topic::new("rewound", 3);
    (0..3).for_each(|partition| topic.say(partition, "a"));
    let spec = topic.mirror([bounded()]);
    Run::finish(&spec);
    for (id, shards, words) in
        [("first", 2, "a a"), ("first", 5, "a a"), ("second", 3, "a a a"), ("second", 1, "a a a")]
    {
        let rewound = merged(spec.clone(), json!({"rewind": {"id": id, "to": {"position": "Earliest"}}}));
        Run::resharded(&rewound, shards).exits(0);
        topic.copy().await_words(&[words; 3].join(" | "));
    }
}
