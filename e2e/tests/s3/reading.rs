use crate::support::*;

fn values(bucket: &Bucket, fields: Value) -> Vec<String> {
    let mut run = Run::start(&bucket.backfill(fields, []));
    run.exits(0);
    run.values()
}

#[test]
fn awkward_keys_and_files_give_their_records_and_markers_give_none() {
    let bucket = Bucket::new("awkward");
    let utf16: Vec<u8> = "\u{feff}3\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    bucket.put_all(
        [
            ("in/a b", "\u{feff}1\r\n\r\n2".into()),
            ("in/a%20b", utf16),
            ("in/a+b.txt", [gzip("4\n"), gzip("5\n")].concat()),
            ("in/é\u{1}.gz", zstd("6")),
        ]
        .map(|(key, body)| (key.to_owned(), body)),
    );
    for marker in ["in/_SUCCESS", "in/x/._SUCCESS.crc", "in/x_$folder$", "in/_penstock/id/0/manifest", "out/a"] {
        bucket.put(marker, "not a record");
    }
    bucket.put("in/empty", "");
    bucket.put("in/folder/", "");
    assert_eq!(values(&bucket, json!({"prefix": "in/"})), ["1", "2", "3", "4", "5", "6"]);
    assert_eq!(values(&bucket, json!({"prefix": "in/a b"})), ["1", "2"]);
}

#[test]
fn globs_choose_the_objects_and_an_empty_choice_says_so() {
    let bucket = Bucket::new("globs");
    bucket.put_all(
        (1..)
            .zip(["p/a.json", "p/b.csv", "p/d/c.json", "p/tmp/e.json"])
            .map(|(number, key)| (key.to_owned(), number.to_string().into())),
    );
    assert_eq!(values(&bucket, json!({"prefix": "p/", "include": ["*.json"], "exclude": ["tmp/"]})), ["1", "3"]);
    assert_eq!(values(&bucket, json!({"prefix": "p", "include": ["*/*.json"]})), ["3", "4"]);
    assert_mentions(
        &Run::start(&bucket.backfill(json!({"prefix": "q/"}), [])).exits(1),
        &["nothing to read under prefix \"q/\""],
    );
    assert_mentions(&Run::start(&bucket.backfill(json!({"include": ["*.xml"]}), [])).exits(1), &["its 4 keys are all"]);
}

#[test]
fn an_ambiguous_file_stops_its_shard_until_the_spec_settles_it() {
    let (source, target) = (Bucket::new("ambiguous"), Bucket::new("ambiguous"));
    source.put("1.csv", "id;name\r\n1;Ann\r\n");
    source.put("2.csv", &b"id\tname\n2\tBo\n3\tZo\xeb\n"[..]);
    let spec = |csv: Value| {
        source
            .backfill(json!({"format": "Csv", "csv": csv}), [json!({"sink": {"stdout": null}}), target.sink(json!({}))])
    };
    assert_mentions(&Run::start(&spec(json!({}))).exits(3), &["BadRecord", "object 2.csv, line 3", "set csv.encoding"]);
    assert_eq!(target.lines(), [r#"{"id":"1","name":"Ann"}"#, r#"{"id":"2","name":"Bo"}"#]);
    assert_mentions(
        &Run::start(&spec(json!({"header": false}))).exits(3),
        &["SourceChanged", "object 2.csv is to be framed in another way"],
    );
    Run::start(&spec(json!({"encoding": "Windows1252", "types": {"id": "int64"}}))).exits(0);
    assert_eq!(target.lines()[2..], [r#"{"id":3,"name":"Zoë"}"#]);
}

#[test]
fn a_record_that_expands_without_end_is_refused() {
    let bucket = Bucket::new("bomb");
    // 64 GiB of one line, which no test could hold or wait for.
    bucket.put("bomb.zst", [zstd("1\n"), zstd(vec![b'7'; 16 << 20]).repeat(4096)].concat());
    let mut run = Run::start(&bucket.backfill(json!({}), []));
    assert_mentions(&run.exits(3), &["object bomb.zst, line 2: the record is over limits.recordBytes"]);
    assert_eq!(run.values(), ["1"]);
}

#[test]
fn a_record_that_the_sink_refuses_is_named_by_its_object() {
    let (bucket, topic) =
        (Bucket::new("named"), Topic::absent("named").create(1, json!({"max.message.bytes": "2000"})));
    bucket.put("big.txt", format!("a\n{}\nb\n", bytes(noise(9000))));
    assert_mentions(
        &Run::start(&bucket.backfill(json!({"format": "Lines"}), [topic.sink()])).exits(3),
        &["record 2 of object big.txt", "max.message.bytes"],
    );
    topic.await_words("a");
}

#[test]
fn small_objects_are_fetched_ahead_and_a_terminal_shows_the_progress() {
    let (bucket, proxy, directory) = (Bucket::new("bar"), StoreProxy::start(), tempfile::TempDir::new().unwrap());
    bucket.put_all((10..30).map(|number| (format!("o{number}"), b"1\n".into())));
    proxy.when(&["get ", "/o2"], Fate::Hold);
    let (file, screen) = (directory.path().join("pipeline.json"), directory.path().join("screen"));
    std::fs::write(&file, manifest("bar", &bucket.backfill(json!({"endpoint": proxy.endpoint}), []))).unwrap();
    std::thread::scope(|scope| {
        let on_terminal = format!(
            "stty cols 100; TERM=xterm timeout 150 {} run {} >/dev/null",
            env!("CARGO_BIN_EXE_penstock"),
            file.display()
        );
        let screen = screen.to_str().unwrap();
        scope.spawn(move || command("script", &["--quiet", "--flush", "--return", "--command", &on_terminal, screen]));
        until("several requests at once", || proxy.disturbed(), |held| *held >= 8);
        until(
            "the bar",
            || std::fs::read_to_string(screen).unwrap_or_default(),
            |screen| screen.contains("20 B/40 B, 10/20 objects"),
        );
        proxy.heal();
    });
}
