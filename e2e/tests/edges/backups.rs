use super::*;

/// A backup with a file for each word.
fn backed_up(topic: &Topic, words: &[&str]) -> Bucket {
    let bucket = Bucket::new("chain");
    let spec = merged(endless(&backing_up(topic, &bucket)), json!({"checkpoint": {"interval": "100ms"}}));
    let run = Run::start(&spec);
    for (before, word) in words.iter().enumerate() {
        topic.produce([merged(record(0, word), json!({"key": bytes(word)}))]);
        until("its file", || bucket.files().len(), |count| *count > before);
    }
    run.stop();
    bucket
}

#[test]
fn a_missing_file_stops_a_restore_with_its_offsets_until_it_is_put_back() {
    for (lost, is_emptied) in [(1, false), (1, true), (2, false), (2, true)] {
        let (topic, target) = (Topic::new("gap", 1), Topic::absent("restored"));
        let bucket = backed_up(&topic, &["a", "b", "c"]);
        let key = bucket.files().remove(lost);
        let file = bucket.get(&key);
        if is_emptied {
            bucket.put(&key, "")
        } else {
            bucket.delete(&key)
        }

        let spec = restoring(&bucket, &target);
        Run::stopped_by(&spec, &["DataLost", &format!("offsets {lost}..{lost} of {}-0", topic.name), &key]);
        assert_eq!(target.words(), "");
        bucket.put(&key, file);
        Run::finish(&spec);
        assert_eq!(target.words(), "a b c");
    }
}

#[test]
fn a_gap_of_several_files_is_given_up_and_counted_whole() {
    let (topic, target) = (Topic::new("wide", 1), Topic::absent("restored"));
    let bucket = backed_up(&topic, &["a", "b", "c", "d"]);
    bucket.files()[1..3].iter().for_each(|key| bucket.delete(key));
    let spec = merged(restoring(&bucket, &target), json!({"id": target.name}));
    assert_mentions(&Run::finish(&skipping(&spec)), &["Skipped", "offsets 1..2 of"]);
    assert_eq!((target.words().as_str(), &target.checkpoint()["skipped"]["lostRecords"]), ("a d", &json!(2)));
}

#[test]
fn a_watch_stops_at_the_files_of_a_rewind_which_it_would_double() {
    let (topic, bucket, target) = (topic_of("watched", "a"), Bucket::new("watched"), Topic::absent("watched"));
    Run::finish(&backing_up(&topic, &bucket));
    Run::finish(&merged(backing_up(&topic, &bucket), json!({"rewind": {"id": "r", "to": {"position": "Earliest"}}})));
    let spec = merged(restoring(&bucket, &target), json!({"source": {"s3": {"watch": {"interval": "1s"}}}}));
    Run::stopped_by(&spec, &["SourceChanged", "may repeat records"]);
    assert_eq!(target.words(), "a");
    let _run = Run::start(&skipping(&spec));
    target.await_words("a a");
}

#[test]
fn a_missing_beginning_is_a_loss_only_in_a_compacted_topic() {
    for policy in ["delete", "compact"] {
        let topic = Topic::absent("expired").create(1, json!({"cleanup.policy": policy}));
        let (bucket, target) = (backed_up(&topic, &["a", "b"]), Topic::absent("restored"));
        bucket.delete(&bucket.files()[0]);
        let spec = restoring(&bucket, &target);
        match policy {
            "delete" => assert_mentions(&Run::finish(&spec), &["BackupExpired", "before offset 1"]),
            _ => assert_mentions(&Run::finish(&skipping(&spec)), &["Skipped", "DataLost", "is compacted"]),
        }
        assert_eq!(target.words(), "b");
    }
}

#[test]
fn without_the_backups_checkpoint_the_end_is_said_to_be_unproven() {
    let bucket = backed_up(&Topic::new("bare", 1), &["a"]);
    assert!(!Run::finish(&restoring(&bucket, &Topic::absent("restored"))).contains("unproven"));
    bucket.delete_all("_penstock/");
    assert_mentions(&Run::finish(&restoring(&bucket, &Topic::absent("restored"))), &["BackupUnchecked", "unproven"]);
}

#[test]
fn a_second_writers_earlier_records_and_a_rewind_into_a_gap_are_restored_once_and_in_order() {
    let (topic, bucket) = (topic_of("writers", "a b c d"), Bucket::new("writers"));
    let at = |offset: i64| json!({"offsets": [{"topic": topic.name, "partition": 0, "offset": offset}]});
    let late = merged(backing_up(&topic, &bucket), source(json!({"startFrom": at(3)})));
    Run::finish(&late);
    Run::finish(&merged(late, json!({"rewind": {"id": "fill", "to": at(2)}})));
    Run::finish(&skipping(&merged(renamed(&endless(&backing_up(&topic, &bucket))), source(json!({"stopAt": at(3)})))));

    let target = Topic::absent("restored");
    Run::finish(&restoring(&bucket, &target));
    assert_eq!((bucket.files().len(), target.words().as_str()), (3, "a b c d"));
}

/// Writes files as a sink does, with no chain, as the first release did. Each is a generation, a first offset and its words.
fn backup_of(files: &[(u64, usize, &str)], value_of: impl Fn(&str) -> String) -> Bucket {
    let bucket = Bucket::new("made");
    for (generation, first, words) in files {
        let header = json!({"penstockEnvelope": 1, "topic": "t", "topicId": "id", "partition": 0, "partitions": 1, "configs": {}});
        let record =
            |(index, word): (usize, &str)| json!({"offset": first + index, "timestamp": 1, "value": value_of(word)});
        let records = Vec::from_iter(words.split(' ').enumerate().map(record));
        let end = json!({"records": records.len()});
        let lines = [header].into_iter().chain(records).chain([end]).map(|line| format!("{line}\n"));
        bucket.put(&format!("backup/t/0/{generation:010}-{first:020}-0-nonce.envelope"), String::from_iter(lines));
    }
    bucket
}

#[test]
fn only_true_repeats_are_dropped_wherever_the_restore_is_stopped_and_resumed() {
    type History<'a> = &'a [(u64, usize, &'a str)];
    let histories: [(History<'_>, &str); 3] = [
        (&[(1, 0, "a b c d"), (2, 2, "x y z")], "a b c d x y z"),
        (&[(1, 0, "a b"), (1, 4, "e f"), (2, 1, "b c d e"), (3, 5, "f g")], "a b c d e f g"),
        (&[(1, 0, "a b c"), (2, 1, "x y"), (3, 0, "a x y z")], "a b c x y z"),
    ];
    for (files, expected) in histories {
        for large in expected.split(' ').skip(1) {
            let bucket = backup_of(files, |word| if word == large { word.repeat(2000) } else { word.to_owned() });
            let target = Bucket::new("merged");
            let lines = [json!({"sink": {"stdout": null}}), target.sink(json!({"format": "Lines"}))];
            let spec = bucket.backfill(json!({"format": "Envelope", "prefix": "backup/"}), lines);
            Run::stopped_by(
                &merged(spec.clone(), json!({"limits": {"recordBytes": "1Ki"}})),
                &["BadRecord", "do not name the one before"],
            );
            Run::finish(&spec);
            let words = Vec::from_iter(target.lines().iter().map(|line| line[..1].to_owned()));
            assert_eq!(words.join(" "), expected, "stopped at {large}");
        }
    }
}
