use crate::support::*;

/// Starts a copy of `source` that waits at the requests with these parts.
fn held_copy(source: &Bucket, parts: &'static [&'static str], fields: Value) -> (Run, StoreProxy, Bucket, Value) {
    let (target, proxy) = (Bucket::new("copy"), StoreProxy::start());
    proxy.when(parts, Fate::Hold);
    let sink = [json!({"sink": {"stdout": null}, "checkpoint": {"interval": "200ms"}}), target.sink(json!({}))];
    let spec = source.backfill(merged(fields, json!({"endpoint": proxy.endpoint})), sink);
    let run = Run::start(&spec);
    proxy.await_catch();
    until("a first commit", || target.files(), |files| !files.is_empty());
    (run, proxy, target, spec)
}

const SECOND_RANGE: &[&str] = &["range: bytes=8388608-"];

#[test]
fn an_open_object_that_changes_stops_its_shard_now_and_after_a_restart() {
    for what in ["replaced", "deleted"] {
        let source = Bucket::new("open");
        source.put("big", numbered_lines(0, 10_000, 1000));
        let (mut run, proxy, target, spec) = held_copy(&source, SECOND_RANGE, json!({}));
        if what == "replaced" {
            source.put("big", numbered_lines(1, 10_000, 1000))
        } else {
            source.delete("big")
        }
        proxy.heal();
        let said = ["SourceChanged", &format!("object big was {what} after")];
        assert_mentions(&run.exits(3), &said);
        assert_mentions(&Run::start(&spec).exits(3), &said);
        assert!(target.lines().iter().all(|line| line.contains("\"object\":0")));
    }
}

#[test]
fn a_kill_in_the_middle_of_a_compressed_object_resumes_at_the_next_record() {
    let source = Bucket::new("middle");
    let lines: Vec<String> = (0..3000).map(|_| bytes(noise(3000)).to_string()).collect();
    source.put("big.zst", zstd(lines.join("\n")));
    let (run, proxy, target, spec) = held_copy(&source, SECOND_RANGE, json!({}));
    drop(run);
    assert!(target.lines().len() < lines.len());
    proxy.heal();
    Run::start(&spec).exits(0);
    assert!(target.lines() == lines);
}

#[test]
fn a_change_behind_the_cursor_is_reported_before_the_end_unless_verify_is_off() {
    type Change = fn(&Bucket);
    let changes: [(Change, &str); 3] = [
        (|bucket| bucket.put("a2", "9"), "there are now 4. Written most recently: a2"),
        (|bucket| bucket.put("b", "9"), "there are now 3. Written most recently: b"),
        (|bucket| bucket.delete("a"), "3 were read, and there are now 2"),
    ];
    for ((change, said), verify) in changes.into_iter().map(|case| (case, true)).chain([(changes[0], false)]) {
        let source = Bucket::new("behind");
        source.put_all([("a", "1"), ("b", "2"), ("z", "3")].map(|(key, body)| (key.to_owned(), body.into())));
        let (mut run, proxy, target, _) = held_copy(&source, &["get ", "/z?"], json!({"verify": verify}));
        until("the first two", || target.lines().len(), |count| *count == 2);
        change(&source);
        proxy.heal();
        if verify {
            assert_mentions(&run.exits(3), &["SourceChanged", said])
        } else {
            drop(run.exits(0))
        }
        assert_eq!(target.lines(), ["1", "2", "3"]);
    }
}

#[test]
fn an_object_that_changes_before_its_turn_is_read_as_it_then_is() {
    let source = Bucket::new("ahead");
    source.put_all([("a", "1"), ("y", "2"), ("z", "3")].map(|(key, body)| (key.to_owned(), body.into())));
    let (mut run, proxy, target, _) = held_copy(&source, &["get ", "/y?"], json!({}));
    source.put("y", "20\n21");
    source.put("zz", "4");
    proxy.heal();
    run.exits(0);
    assert_eq!(target.lines(), ["1", "20", "21", "3", "4"]);
}
