use crate::support::*;

fn copy(source: &Bucket, target: &Bucket) -> Value {
    source.backfill(json!({}), [json!({"sink": {"stdout": null}}), target.sink(json!({}))])
}

fn skipping(spec: &Value) -> Value {
    Run::answering(spec, json!({"action": "Skip"}))
}

#[test]
fn a_bad_line_an_unreadable_object_and_a_changed_one_are_each_skipped() {
    let (source, target) = (Bucket::new("skips"), Bucket::new("skips"));
    source.put_all(
        [("a", "1\nbad\n2"), ("b", "PK\x03\x04"), ("c", "3\nbad\n9"), ("d", "4")]
            .map(|(key, body)| (key.to_owned(), body.into())),
    );
    let two = skipping(&skipping(&copy(&source, &target)));
    Run::start(&two).exits(3);
    source.put("c", "8\n8");
    Run::start(&skipping(&two)).exits(0);
    assert_eq!(target.lines(), ["1", "2", "3", "4"]);
}

#[test]
fn drift_behind_the_cursor_is_adopted_and_a_rewind_reads_all_again_once() {
    let (source, target) = (Bucket::new("adopt"), Bucket::new("adopt"));
    source.put_all([("b", "1"), ("c", "bad")].map(|(key, body)| (key.to_owned(), body.into())));
    Run::start(&copy(&source, &target)).exits(3);
    source.put_all([("a", "0"), ("c", "2")].map(|(key, body)| (key.to_owned(), body.into())));
    let adopted = skipping(&copy(&source, &target));
    Run::start(&adopted).exits(0);
    assert_eq!(target.lines(), ["1", "2"]);
    for _ in 0..2 {
        Run::start(&merged(adopted.clone(), json!({"rewind": {"id": "all", "to": {"position": "Earliest"}}}))).exits(0);
        assert_eq!(target.lines(), ["1", "2", "0", "1", "2"]);
    }
}

#[test]
fn lost_output_is_given_up_by_a_skip_or_written_again_by_a_rewind() {
    for (rewinds, expected) in [(false, 0), (true, 10)] {
        let (topic, bucket, proxy) = (Topic::new("lost", 1), Bucket::new("lost"), StoreProxy::start());
        let spec = topic.mirror([bounded(), json!({"shards": 1}), bucket.sink(json!({"endpoint": proxy.endpoint}))]);
        topic.feed(1, 0..10);
        proxy.when(&["x-amz-copy-source"], Fate::LoseRequest);
        let crashing = Run::start(&spec);
        proxy.await_catch();
        drop(crashing);
        proxy.heal();
        bucket.delete(&bucket.staged()[0]);
        assert_mentions(&Run::start(&spec).exits(3), &["OutputLost", "/0-0000000001-00000000-"]);
        Run::start(&if rewinds {
            merged(spec, json!({"rewind": {"id": "a", "to": {"position": "Earliest"}}}))
        } else {
            skipping(&spec)
        })
        .exits(0);
        assert_eq!(bucket.numbers().len(), expected);
    }
}
