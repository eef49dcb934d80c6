use tempfile::TempDir;

use crate::support::*;

fn columns(columns: &[(&str, &str)]) -> Value {
    let schema: Vec<Value> = columns.iter().map(|(name, kind)| json!({"name": name, "type": kind})).collect();
    json!({"format": "Parquet", "parquet": {"schema": schema}})
}

#[test]
fn duckdb_reads_every_type_in_every_codec() {
    let topic = Topic::new("types", 1);
    let cases = [
        ("b", "boolean", "true", "BOOLEAN true"),
        ("i", "int32", "-1", "INTEGER -1"),
        ("l", "int64", "9007199254740993", "BIGINT 9007199254740993"),
        ("u", "uint64", "18446744073709551615", "UBIGINT 18446744073709551615"),
        ("f", "float", "0.1", "FLOAT 0.1"),
        ("d", "double", "1e300", "DOUBLE 1e+300"),
        ("m", "decimal(18,2)", "-19.9", "DECIMAL(18,2) -19.90"),
        ("w", "decimal(38,9)", "12345678901234567890.123456789", "DECIMAL(38,9) 12345678901234567890.123456789"),
        ("s", "string", "\"é\"", "VARCHAR é"),
        ("y", "bytes", "\"\\u0000\"", "BLOB \\x00"),
        ("day", "date", "\"2026-02-03\"", "DATE 2026-02-03"),
        ("clock", "time", "\"04:05:06\"", "TIME 04:05:06"),
        ("t", "timestamp", "\"2026-02-03T05:05:06+01:00\"", "TIMESTAMP WITH TIME ZONE 2026-02-03 04:05:06+00"),
        ("wall", "localtimestamp", "\"2026-02-03T04:05:06\"", "TIMESTAMP 2026-02-03 04:05:06"),
        (
            "n",
            "list<struct<a: list<int32>>>",
            r#"[{"a":[1,null]},null]"#,
            "STRUCT(a INTEGER[])[] [{'a': [1, NULL]}, NULL]",
        ),
        ("p", "map<string, int32>", r#"{"k":1,"n":null}"#, "MAP(VARCHAR, INTEGER) {k=1, n=NULL}"),
    ];
    let full = format!("{{{}}}", cases.map(|(name, _, value, _)| format!("\"{name}\":{value}")).join(","));
    let envelope = json!({"key": bytes("k"), "timestamp": 5, "headers": [{"name": "h", "value": bytes("v")}]});
    topic.produce([merged(record(0, full), envelope), json!({"partition": 0, "value": null}), record(0, "{}")]);
    let shown = cases.map(|(name, ..)| format!("typeof({name}) || ' ' || {name}::varchar")).join(", ");
    for codec in ["None", "Snappy", "Gzip", "Zstd"] {
        let bucket = Bucket::new("types");
        let fields =
            json!({"compression": codec, "metadataFields": ["key", "headers", "topic", "offset", "timestamp"]});
        let fields = merged(columns(&cases.map(|(name, kind, ..)| (name, kind))), fields);
        Run::start(&topic.mirror([bounded(), bucket.sink(fields)])).exits(0);
        let rows = bucket.query(&format!("select {shown} from '*/*.parquet' order by _offset"));
        assert_eq!(rows, json!([cases.map(|case| case.3), cases.map(|_| Value::Null)]));
        let facts = bucket.query(
            "select _key, _headers, _topic, epoch_ms(_timestamp), (select any_value(compression) from parquet_metadata('*/*.parquet')) \
             from '*/*.parquet' where _offset = 0",
        );
        let stored = if codec == "None" { "UNCOMPRESSED".to_owned() } else { codec.to_uppercase() };
        assert_eq!(facts, json!([["k", [{"name": "h", "value": "v"}], topic.name, 5, stored]]));
    }
}

#[test]
fn a_file_larger_than_the_budget_is_written_in_row_groups_that_are_inside_it() {
    let (source, target) = (Bucket::new("groups"), Bucket::new("groups"));
    let line = |number: usize| format!("{}\n", json!({"n": number, "noise": bytes(noise(750))}));
    source.put("in", (0..40_000).map(line).collect::<String>());
    let fields = columns(&[("n", "int64"), ("noise", "string")]);
    let patches = [json!({"sink": {"stdout": null}, "limits": {"bufferBytes": "32Mi"}}), target.sink(fields)];
    Run::start(&source.backfill(json!({}), patches)).exits(0);
    assert_eq!(
        target.query("select count(*), count(distinct n), sum(length(noise)) from '*.parquet'"),
        json!([[40_000, 40_000, 40_000_000]])
    );
    let groups =
        target.query("select max(row_group_id), max(row_group_compressed_bytes) from parquet_metadata('*.parquet')");
    assert!(groups[0][0].as_u64() > Some(1) && groups[0][1].as_u64() < Some(4 << 20), "{groups}");
}

#[test]
fn what_pyarrow_and_duckdb_write_is_read_in_every_codec() {
    let read = |directory: &TempDir| {
        let bucket = Bucket::new("codecs");
        bucket.put_directory(directory.path());
        let mut run = Run::start(&bucket.backfill(json!({"format": "Parquet"}), []));
        run.exits(0);
        run.values()
    };
    let directory = TempDir::new().unwrap();
    peer("write_arrow", &[directory.path().to_str().unwrap()], "");
    let full = r#"{"tiny":-128,"huge":18446744073709551615,"ratio":0.1,"odd":"NaN","price":-12345678901234567890.10,"name":"é \"x\"","blob":"AP8=","day":"2026-02-03","clock":"04:05:06.789012","at":"2026-02-03T04:05:06.789012345Z","local":"2026-02-03T04:05:06.789012","lists":[[1,null],[],null],"counts":{"7":"seven"},"place":{"city":"Oslo","open":true},"nothing":null}"#;
    let mut empty: Value = serde_json::from_str(full).unwrap();
    empty.as_object_mut().unwrap().values_mut().for_each(|value| *value = Value::Null);
    assert_eq!(read(&directory), [full, &empty.to_string()].repeat(12));

    let directory = TempDir::new().unwrap();
    let row = "select 1.5::decimal(4,1) as d, uuid '00112233-4455-6677-8899-aabbccddeeff' as u, 'a'::enum('a') as e, \
               timestamptz '2026-02-03 04:05:06+00' as t, map {'k': [{'n': 1}]} as m, '[1]'::json as j";
    let copies = ["uncompressed", "snappy", "gzip", "brotli", "lz4", "zstd"].map(|codec| {
        ["v1", "v2"].map(|version| format!("copy ({row}) to '{codec}{version}' (format parquet, compression {codec}, parquet_version {version});")).concat()
    });
    duckdb(directory.path(), &copies.concat());
    let full = r#"{"d":1.5,"u":"00112233-4455-6677-8899-aabbccddeeff","e":"a","t":"2026-02-03T04:05:06Z","m":{"k":[{"n":1}]},"j":"[1]"}"#;
    assert_eq!(read(&directory), [full; 12]);
}

#[test]
fn a_killed_reader_resumes_in_mid_file_without_fetching_the_row_groups_behind_it() {
    let (bucket, topic, proxy, directory) =
        (Bucket::new("resume"), Topic::absent("resume"), StoreProxy::start(), TempDir::new().unwrap());
    duckdb(
        directory.path(),
        "copy (select range as n, md5(range::varchar) as pad from range(30000)) to 'rows' (format parquet, row_group_size 4096)",
    );
    bucket.put_directory(directory.path());
    let start = |head: &str| head.split("range: bytes=").nth(1)?.split('-').next()?.parse::<u64>().ok();
    let size = bucket.get("rows").len() as u64;
    proxy.set(move |head| {
        if start(head).is_some_and(|at| (size / 2..size * 3 / 4).contains(&at)) { Fate::Hold } else { Fate::Pass }
    });
    let fields = json!({"format": "Parquet", "endpoint": proxy.endpoint});
    let spec = bucket.backfill(fields, [topic.sink(), json!({"transform": {"vrl": ". = .n"}})]);
    let run = Run::start(&spec);
    until("a third of the rows", || topic.read().len(), |count| *count > 10_000);
    drop(run);
    proxy.set(move |head| {
        let is_behind = head.starts_with("get ") && head.contains("/rows") && start(head).unwrap_or(0) < size / 5;
        if is_behind { Fate::Refuse(403, "AccessDenied") } else { Fate::Pass }
    });
    Run::start(&spec).exits(0);
    assert!(topic.words() == (0..30_000).map(|number| number.to_string()).collect::<Vec<_>>().join(" "));
}

#[test]
fn a_file_that_is_not_parquet_is_a_bad_record_and_an_outage_is_not() {
    let (bucket, proxy, directory) = (Bucket::new("damaged"), StoreProxy::start(), TempDir::new().unwrap());
    duckdb(directory.path(), "copy (select md5(range::varchar) as pad from range(20000)) to 'a' (format parquet)");
    bucket.put_directory(directory.path());
    bucket.put("b", "text");
    proxy.when(&["range: bytes=4-"], Fate::Refuse(503, "SlowDown"));
    let mut run = Run::start(&bucket.backfill(json!({"format": "Parquet", "endpoint": proxy.endpoint}), []));
    run.await_log(&["SlowDown"]);
    proxy.heal();
    assert_mentions(&run.exits(3), &["BadRecord", "object b, it cannot be read as Parquet"]);
    assert_eq!(run.values().len(), 20_000);
}
