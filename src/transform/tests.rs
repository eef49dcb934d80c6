mod inference;
mod leaks;
mod limits;
mod outline;
mod times;
mod tombstones;

use serde_json::{Value, json};

use super::Shaper;
use crate::api::{SecretsDirectory, parse_spec, validate};
use crate::format::parquet::row_as_json;
use crate::model::{Header, Output, Record, SourceObject};
use crate::ports::{EncodedRows, Setback, Transform};

/// `source` has further fields of a Kafka source.
fn shaper(source: Value, transform: Value, files: Value) -> Result<Option<Shaper>, String> {
    let mut spec = json!({"source": {"kafka": source}, "transform": transform, "sink": {"stdout": {}}});
    (spec["source"]["kafka"]["bootstrapServers"], spec["source"]["kafka"]["topics"]) = (json!(["a:1"]), json!(["in"]));
    if !files.is_null() {
        spec["sink"] = json!({"s3": files});
        spec["sink"]["s3"]["bucket"] = json!("lake");
    }
    let spec = parse_spec(&spec).and_then(|spec| validate(&spec, "id").map(|()| spec)).map_err(|it| it.to_string())?;
    Shaper::from_spec(&spec, &SecretsDirectory(None)).map_err(|problem| problem.message)
}

fn program(vrl: &str) -> Shaper {
    shaper(json!({}), json!({"vrl": vrl}), Value::Null).unwrap().unwrap()
}

fn record(value: &str) -> Record<'_> {
    Record { topic: "in", partition: 3, offset: 40, payload: Some(value.as_bytes().into()), ..Record::default() }
}

fn encode_rows<'a>(shaper: &Shaper, records: &[Record<'a>]) -> Option<EncodedRows<'a>> {
    // New columns are agreed first, and `_rescued` may follow.
    let tries = std::iter::repeat_with(|| Some(shaper.row_encoder()?.encode(records, None, 1 << 20, 16 << 20)));
    tries
        .take(3)
        .find(|rows| rows.as_ref().is_none_or(|rows| !matches!(rows.setback, Some((_, Setback::Wait(None))))))?
}

/// Where the sink takes rows, each one's JSON stands for its payload.
fn outputs<'a>(shaper: &Shaper, record: &Record<'a>) -> Result<Vec<Output<'a>>, Setback> {
    let Some(EncodedRows { batches, mut tombstones, setback, .. }) = encode_rows(shaper, std::slice::from_ref(record))
    else {
        let mut outputs = Vec::new();
        return shaper.apply(record, None, &mut outputs).map(|()| outputs);
    };
    for rows in batches {
        for (index, mut output) in rows.outputs.into_iter().enumerate() {
            output.record.payload = Some(row_as_json(&rows.batch, index).unwrap().into());
            tombstones.push(output);
        }
    }
    setback.map_or(Ok(tombstones), |(_, setback)| Err(setback))
}

fn apply<'a>(shaper: &Shaper, record: &Record<'a>) -> Result<Vec<Output<'a>>, String> {
    outputs(shaper, record)
        .map_err(|setback| if let Setback::Bad(cause) = setback { cause } else { panic!("{setback:?}") })
}

fn text(bytes: Option<&[u8]>) -> String {
    bytes.map_or("(none)".into(), String::from_utf8_lossy).into_owned()
}

/// The values, with a space between them.
fn run(shaper: &Shaper, value: &str) -> Result<String, String> {
    let show = |output: &Output<'_>| text(output.record.payload.as_deref());
    Ok(apply(shaper, &record(value))?.iter().map(show).collect::<Vec<_>>().join(" "))
}

fn column(kind: &str) -> Shaper {
    let files =
        json!({"format": "Parquet", "parquet": {"schema": [{"name": "x", "type": kind}], "unknownFields": "Drop"}});
    shaper(json!({}), Value::Null, files).unwrap().unwrap()
}

#[track_caller]
fn assert_refused<T>(result: Result<T, String>, cause: &str) {
    let error = result.err().unwrap_or_else(|| panic!("wanted `{cause}`"));
    assert!(error.contains(cause), "wanted `{cause}`, got: {error}");
}

/// Why the record halts, whatever `onBadRecord` says.
#[track_caller]
fn halt(shaper: &Shaper, record: &Record<'_>) -> String {
    match outputs(shaper, record) {
        Err(Setback::Halt(cause)) => cause,
        other => panic!("it did not halt: {other:?}"),
    }
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "`{part}` is not in: {text}"));
}

#[test]
fn payloads_are_not_parsed_unless_something_needs_their_fields() {
    assert!(shaper(json!({"value": {"format": "Json"}}), Value::Null, json!({"path": "%Y/"})).unwrap().is_none());
}

#[test]
fn every_number_comes_out_with_the_value_that_it_went_in_with() {
    let (copy, stringify) = (program(". = {\"n\": [.n]}"), program(". = to_string!(.n)"));
    for number in [
        "9007199254740993",
        "-9223372036854775808",
        "18446744073709551615",
        "123456789012345678901234567890",
        "0.1",
        "1.0",
        "0.30000000000000004",
        "0.10000000000000001",
        "9007199254740993.5",
        "1e400",
        "1e-400",
        "1e99999999999",
    ] {
        let value = format!("{{\"n\":{number}}}");
        assert_eq!(run(&copy, &value), Ok(format!("{{\"n\":[{number}]}}")));
        assert!(run(&stringify, &value).unwrap().starts_with('"'));
    }
    assert_eq!(run(&copy, r#"{"n":"18446744073709551615"}"#).unwrap(), r#"{"n":["18446744073709551615"]}"#);
    assert_refused(run(&program(".n = int!(.n) + 1"), r#"{"n":18446744073709551615}"#), "line 1, column 6");
    assert_refused(run(&program(". = parse_json!(del(.s))"), r#"{"s":"[18446744073709551615]"}"#), "hold exactly");
    assert_eq!(run(&program(". = parse_json!(del(.s))"), r#"{"s":"{\"a\":1.5}"}"#).unwrap(), r#"{"a":1.5}"#);
}

#[test]
fn a_program_drops_changes_or_splits_a_record_and_what_it_leaves_alone_keeps_its_bytes() {
    for (vrl, input, output) in [
        ("if .a == 1 { abort }", r#"{"a":1}"#, ""),
        ("if .a == 1 { abort }", r#"{ "z": 1.50, "a": 2 }"#, r#"{ "z": 1.50, "a": 2 }"#),
        ("%key = 1", "[1, 2]", "[1, 2]"),
        ("%key = 1", "null", "null"),
        ("del(.card)", r#"{"z":"\u00e9\n","card":1,"a":[]}"#, r#"{"a":[],"z":"é\n"}"#),
        (". = .items", r#"{"items":[{"a":1},"b",[2],null]}"#, r#"{"a":1} "b" [2] null"#),
        (". = compact(.)", "[1, null, 2]", "[1,2]"),
        (". = redact(to_string!(del(.a)), filters: [r'x'])", r#"{"a":"xy"}"#, r#""[REDACTED]y""#),
        (r#". = "u-" + slice!(string!(.a), 0, 8)"#, r#"{"a":"123e45678"}"#, r#""u-123e4567""#),
        ("n = 4; . = to_int!(.a) / n", r#"{"a":2}"#, "0.5"),
        (".n = 5; . = del(.n) + 1", "{}", "6"),
        ("%split = true", "[1, 2]", "1 2"),
        ("%tombstone = true", "{}", "(none)"),
        (". = (.a || 0) > 100 ?? false", r#"{"a":199.99000000000001}"#, "true"),
        (". = to_float!(.a) * 2", r#"{"a":19.989999999999998}"#, "39.98"),
        (". = string!(.a) * 2", r#"{"a":"1"}"#, r#""11""#),
        (
            ". = redact(., filters: [r'x'])",
            r#"{"a":[18446744073709551615],"b":"x"}"#,
            r#"{"a":[18446744073709551615],"b":"[REDACTED]"}"#,
        ),
        (". = []", "{}", ""),
        (". = .absent", "{}", "null"),
        (".t = t'2026-01-02T03:04:05.006Z'", "{}", r#"{"t":"2026-01-02T03:04:05.006Z"}"#),
    ] {
        assert_eq!(run(&program(vrl), input).as_deref(), Ok(output), "{vrl}");
    }
    let raw = shaper(json!({"value": {"format": "Bytes"}}), json!({"vrl": "%key = 1; . = upcase!(.)"}), Value::Null);
    assert_eq!(run(&raw.unwrap().unwrap(), "not json").unwrap(), "NOT JSON");
}

#[test]
fn a_record_that_cannot_be_transformed_is_bad() {
    let deep = "[".repeat(100_000);
    let (tags, key) = (json!({"s": "<a>".repeat(120_000)}).to_string(), json!({"a.".repeat(100_000): 1}).to_string());
    let fat = json!({"h": "x".repeat(200_000), "items": vec![1; 20_000]}).to_string();
    for (vrl, input, cause) in [
        ("del(.a)", "{", "not JSON"),
        ("del(.a)", "{} {}", "not JSON"),
        ("del(.a)", "", "not JSON"),
        ("del(.a)", &deep, "nested more than 128"),
        ("del(.card)", r#"[{"card":1}]"#, "not an object"),
        (".a = 1", "42", "not an object"),
        ("del(.items.card)", r#"{"items":[{"card":1}]}"#, "deletes .items.card, inside"),
        (".user.ssn = 0", r#"{"user":[{"keep":2}]}"#, "not an object"),
        (".t = .price * .count ?? 0", r#"{"price":19.989999999999998,"count":1000000000}"#, "use to_float!"),
        (".t = .price * .count ?? 0", r#"{"price":"19.99","count":3}"#, "use to_float!"),
        ("a = .a; .t = (a + a) ?? 0", r#"{"a":18446744073709551615}"#, "use to_float!"),
        (". = parse_xml!(del(.s))", &tags, "nested more than 128"),
        (". = unflatten(.)", &key, "nested more than 128"),
        ("%headers.h = .h; . = .items", &fat, "bytes of memory"),
        (".a = to_int!(.card)", r#"{"card":"4111-1111"}"#, "to_int: it cannot take what it was given"),
        (".a = 1\n.b = upcase!(.a1)", "{}", "line 2, column 6"),
        (".a = decode_base64!(\"/w==\")", "{}", "encode_base64"),
        ("%topic = .t", r#"{"t":"../x"}"#, "%topic must have"),
        ("%topic = .t", "{}", "%topic must be a string"),
        ("%headers = 1", "{}", "%headers must be an object"),
        ("%each = [{}]\n. = [1, 2]", "{}", "array of 2 objects"),
    ] {
        assert_refused(run(&program(vrl), input), cause);
    }
}

#[test]
fn metadata_is_read_and_set_and_headers_that_are_left_alone_keep_their_order() {
    let header =
        |name: &'static [u8], value: Option<&'static [u8]>| Header { name: name.into(), value: value.map(Into::into) };
    let headers = vec![header(b"z", Some(b"1")), header(b"\xff", None), header(b"z", Some(b"2")), header(b"old", None)];
    let input = Record { key: Some(b"k".into()), timestamp: Some(5), headers: headers.clone(), ..record("{}") };
    let vrl = ".all = [%key, %headers.z, %topic, %partition, %offset, %timestamp, %object]
               del(%headers.old); %headers.n = 7; %key = upcase!(%key); %topic = \"in\"";
    let (mut outputs, object) = (Vec::new(), SourceObject { key: "a/b".into(), etag: "e".into(), first_offset: 38 });
    program(vrl).apply(&input, Some(&object), &mut outputs).unwrap();
    let [Output { record, topic, .. }] = &outputs[..] else { panic!() };
    assert_eq!(text(record.payload.as_deref()), r#"{"all":["k","2","in",3,2,"1970-01-01T00:00:00.005Z","a/b"]}"#);
    assert_eq!(record.headers, [&headers[..3], &[header(b"n", Some(b"7"))]].concat());
    assert_eq!((text(record.key.as_deref()).as_str(), topic.as_deref(), record.timestamp), ("K", Some("in"), Some(5)));

    let each = program(r#"%topic = "a"; %each = [{"key": null}, {"topic": "b"}]; . = [1, 2]"#);
    let places =
        apply(&each, &input).unwrap().into_iter().map(|it| (text(it.record.key.as_deref()), it.topic.unwrap()));
    assert_eq!(Vec::from_iter(places), [("(none)".into(), "a".into()), ("k".into(), "b".into())]);
}

#[test]
fn a_program_that_cannot_work_is_refused_with_its_line_and_column() {
    let (chain, brackets) =
        (format!(".a = 1{}", "+1".repeat(30_000)), format!(".a = {}{}", "[".repeat(1000), "]".repeat(1000)));
    for (vrl, cause) in [
        (".a = 1\r\n.é = (", "line 2, column 2"),
        ("\n  .a = upcase(.b)", "line 2, column 8"),
        (".a = get_env_var!(\"HOME\")", "line 1, column 6: call to undefined function"),
        (".a = get_hostname!()", "undefined function"),
        (".a = http_request!(\"x\")", "undefined function"),
        (".a = dns_lookup!(\"x\")", "undefined function"),
        (".a = parse_proto!(\"\", \"x\", \"y\")", "undefined function"),
        (".a = parse_groks!(\"\", [\"x\"], alias_sources: [\"Cargo.toml\"])", "not available"),
        ("%offset = 1", "read-only"),
        (".a = get_secret(\"salt\")", "transform.secrets has no such name"),
        ("% = {}", "read-only"),
        (". = []\n%headers.a = 1", "set metadata before"),
        ("\n%topik = \"a\"", "line 2, column 1: there is no %topik"),
        (&chain, "nested more than 200"),
        (&brackets, "nested more than 200"),
    ] {
        assert_refused(shaper(json!({}), json!({"vrl": vrl}), Value::Null), cause);
    }
    assert_refused(shaper(json!({}), json!({"vrl": "%topic = \"a\""}), json!({"path": "all/"})), "needs {topic}");
}

#[test]
fn a_value_fits_its_column_exactly_or_not_at_all() {
    let fits = [
        ("int32", "-2147483648", "-2147483648"),
        ("int64", "3.0", "3"),
        ("int64", r#""9007199254740993""#, "9007199254740993"),
        ("uint64", "18446744073709551615", "18446744073709551615"),
        ("decimal(18,2)", "19.9", "19.90"),
        ("decimal(38,10)", "-1234567890123456789012345678.0123456789", "-1234567890123456789012345678.0123456789"),
        ("decimal(3,2)", "1e-2", "0.01"),
        ("double", "0.10000000000000001", "0.1"),
        ("float", "0.1", "0.1"),
        ("double", r#""NaN""#, r#""NaN""#),
        ("bytes", r#""hi""#, r#""aGk=""#),
        ("json", "[18446744073709551615]", r#""[18446744073709551615]""#),
        ("date", r#""1969-12-31""#, r#""1969-12-31""#),
        ("time", r#""04:05:06.5""#, r#""04:05:06.500""#),
        ("timestamp", r#""2026-02-03T05:05:06.000007+01:00""#, r#""2026-02-03T04:05:06.000007Z""#),
        ("timestamp", "1770091506007", r#""2026-02-03T04:05:06.007Z""#),
        ("timestamp(s)", "-1.5", r#""1969-12-31T23:59:58.500Z""#),
        ("localtimestamp(ms)", r#""2026-02-03 04:05:06""#, r#""2026-02-03T04:05:06""#),
        ("list<list<boolean>>", "[[true,null],null,[]]", "[[true,null],null,[]]"),
        ("map<string, struct<a: string>>", r#"{"k":{"b":1},"n":null}"#, r#"{"k":{"a":null},"n":null}"#),
        ("struct<a: int32>", "null", "null"),
    ];
    for (kind, value, read) in fits {
        assert_eq!(run(&column(kind), &format!("{{\"x\":{value}}}")), Ok(format!("{{\"x\":{read}}}")), "{kind}");
    }
    let misfits = [
        ("int32", "2147483648"),
        ("int64", "1.5"),
        ("int64", "9223372036854775808"),
        ("int64", r#""""#),
        ("uint64", "-1"),
        ("decimal(4,2)", "100"),
        ("decimal(4,2)", "0.001"),
        ("decimal(38,38)", "1e99999"),
        ("double", "9007199254740993"),
        ("double", "1e400"),
        ("double", "1e-400"),
        ("float", "1e39"),
        ("float", "16777217"),
        ("string", "1"),
        ("string", "18446744073709551615"),
        ("boolean", "1"),
        ("date", r#""2026-02-30""#),
        ("timestamp", "1770091506"),
        ("timestamp", r#""2026-02-03T04:05:06""#),
        ("timestamp", r#""2026-02-03T04:05:06.000000001Z""#),
        ("timestamp(ns)", r#""9999-01-01T00:00:00Z""#),
        ("localtimestamp", r#""2026-02-03T04:05:06Z""#),
        ("list<int32>", r#"[1,"secret"]"#),
        ("map<string, int32>", "[]"),
        ("struct<a: int32>", "1"),
    ];
    for (kind, value) in misfits {
        let cause = run(&column(kind), &format!("{{\"x\":{value}}}")).expect_err(kind);
        assert!(cause.starts_with("field .x") && !cause.contains("secret"), "{kind}: {cause}");
    }
}

#[test]
fn a_bad_record_in_a_batch_is_found_exactly_and_leaves_nothing_of_itself_in_any_column() {
    let schema = json!([{"name": "a", "type": "list<string>"}, {"name": "b", "type": "int32"}]);
    let files = json!({"format": "Parquet", "parquet": {"schema": schema, "unknownFields": "Drop"}});
    let shaper = shaper(json!({}), json!({"vrl": ". = .rows"}), files).unwrap().unwrap();
    let values = [
        r#"{"rows":[{"a":["x"],"b":1,"c":1}]}"#,
        r#"{"rows":[]}"#,
        r#"{"rows":[{"b":2,"c":1},{"a":["y"],"b":"z"}]}"#,
        "{}",
    ];
    let records = Vec::from_iter((0..).zip(values).map(|(offset, value)| Record { offset, ..record(value) }));
    let EncodedRows { batches, filtered, setback, .. } = encode_rows(&shaper, &records).unwrap();
    assert_eq!(setback, Some((2, Setback::Bad("field .b is a string that does not fit int32".to_owned()))));
    assert_eq!((batches.len(), batches[0].batch.num_rows(), batches[0].dropped_fields, filtered), (1, 1, 1, 1));
    assert_eq!(row_as_json(&batches[0].batch, 0).unwrap(), br#"{"a":["x"],"b":1}"#);
}

#[test]
fn required_columns_and_unknown_fields_are_checked_on_request() {
    let parquet = json!({"schema": [{"name": "a", "type": "int32", "required": true}], "unknownFields": "Refuse"});
    let strict = shaper(json!({}), Value::Null, json!({"format": "Parquet", "parquet": parquet})).unwrap().unwrap();
    assert_eq!(run(&strict, r#"{"a":1,"b":null}"#).unwrap(), r#"{"a":1}"#);
    assert_refused(run(&strict, "{}"), "field .a is absent or null");
    assert_refused(run(&strict, r#"{"a":1,"b":2}"#), "field .b has no column");
    assert_refused(run(&strict, "[1]"), "not an object");
}

#[test]
fn a_field_with_no_column_halts_unless_the_spec_says_what_becomes_of_it() {
    let with = |unknown_fields: Value| {
        let parquet = json!({"schema": [{"name": "a", "type": "struct<b: int32>"}], "unknownFields": unknown_fields});
        shaper(json!({}), Value::Null, json!({"format": "Parquet", "parquet": parquet})).unwrap().unwrap()
    };
    let drifted = record(r#"{"a":{"b":1,"c":2},"d":3}"#);
    assert_mentions(&halt(&with(Value::Null), &drifted), &["has no column", "Drop", "Refuse"]);
    assert_eq!(run(&with(Value::Null), r#"{"a":{"b":1},"d":null}"#).unwrap(), r#"{"a":{"b":1}}"#);

    let dropping = with(json!("Drop"));
    for names in [&["\"c\"", "\"d\""][..], &[]] {
        assert_eq!(encode_rows(&dropping, std::slice::from_ref(&drifted)).unwrap().batches[0].dropped_fields, 2);
        let notices = dropping.take_notices();
        assert_eq!(notices.len(), usize::from(!names.is_empty()), "each name is told once");
        notices.iter().for_each(|notice| assert_mentions(&notice.message, names));
    }
}

#[test]
fn a_del_that_misses_a_column_only_by_letter_case_is_refused() {
    let schema = json!([{"name": "Card", "type": "string"}, {"name": "user", "type": "struct<SSN: string>"}]);
    let compile =
        |vrl: &str| shaper(json!({}), json!({"vrl": vrl}), json!({"format": "Parquet", "parquet": {"schema": schema}}));
    assert_refused(compile("del(.card)"), "del(.card) deletes nothing, since the schema spells that field .Card");
    assert_refused(compile("del(.user.ssn)"), "spells that field .user.SSN");
    for meant in ["del(.Card)", ".Card = del(.card)", "del(.card); del(.Card)", "del(.other)"] {
        assert!(compile(meant).is_ok(), "{meant}");
    }
}

#[test]
fn time_and_metadata_fields_leave_the_rest_of_a_line_as_it_was() {
    let files = json!({"path": "%Y/", "timeFrom": {"field": ".a.t"}, "metadataFields": ["offset", "key"]});
    let shaper = shaper(json!({}), Value::Null, files).unwrap().unwrap();
    let line = r#"{"z": 1.50, "a": {"t": "1970-01-01T01:00:01+01:00"} } "#;
    assert_eq!(apply(&shaper, &record(line)).unwrap()[0].time, Some(1000));
    assert_eq!(
        run(&shaper, line).unwrap(),
        r#"{"z": 1.50, "a": {"t": "1970-01-01T01:00:01+01:00"} ,"_offset":40,"_key":null}"#
    );
    assert_refused(run(&shaper, "{}"), "field .a.t, which timeFrom names, is absent");
    assert_refused(run(&shaper, r#"{"a":{"t":1770091506}}"#), "give its unit");
    assert_refused(run(&shaper, r#"{"a":{"t":"2026-01-01"},"_key":1}"#), "_key already");
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    let parquet = |schema: Value| json!({"format": "Parquet", "parquet": {"schema": schema}});
    let registry = |url: &str| json!({"value": {"format": "Registry"}, "schemaRegistry": {"url": url}});
    for (source, files, cause) in [
        (json!({}), json!({"path": "{.a b}/"}), "must be a field"),
        (json!({}), parquet(json!([{"name": "a", "type": "text"}])), "schema[0].type: `text` is not a type"),
        (json!({}), parquet(json!([{"name": "a", "type": "date"}, {"name": "A", "type": "date"}])), "named twice"),
        (json!({"value": {"format": "Bytes"}}), json!({"metadataFields": ["key"]}), "Bytes has none"),
        (json!({}), json!({"compression": "Snappy"}), "Snappy needs format: Parquet"),
        (json!({}), json!({"timeFrom": {"field": ".t"}}), "path has no time"),
        (json!({}), json!({"timeFrom": {"field": ".a b"}, "path": "%Y"}), "must be a path"),
        (json!({}), json!({"format": "Lines", "metadataFields": ["key"]}), "needs format: Ndjson or Parquet"),
        (json!({}), json!({"prefix": "a", "stagingPrefix": "a/"}), "own prefix"),
        (json!({"key": {"format": "Registry"}}), Value::Null, "schemaRegistry: is needed"),
        (json!({"schemaRegistry": {"url": "http://a"}}), Value::Null, "is not used"),
        (registry("https://me:pw@a"), Value::Null, "no login in it"),
    ] {
        assert_refused(shaper(source, Value::Null, files), cause);
    }
}

#[test]
fn a_program_that_chooses_topics_cannot_go_with_sync_groups() {
    let spec = json!({
        "source": {"kafka": {"bootstrapServers": ["a:1"], "topics": ["in"]}},
        "transform": {"vrl": "%topic = \"a\""},
        "sink": {"kafka": {"bootstrapServers": ["b:1"], "syncGroups": {"groups": ["g"]}}},
    });
    let refusal = super::check(&parse_spec(&spec).unwrap()).unwrap_err().to_string();
    assert!(refusal.contains("it sets %topic, but spec.sink.kafka.syncGroups needs"), "{refusal}");
}
