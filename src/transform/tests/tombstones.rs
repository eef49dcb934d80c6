//! A deletion must find its record, and show no more than that did.

use super::*;

fn keyed(payload: Option<&'static str>) -> Record<'static> {
    let header = |name: &'static str| Header { name: name.as_bytes().into(), value: Some(b"clear".into()) };
    let (key, headers) = (Some(b"k".into()), vec![header("a"), header("b")]);
    Record { key, headers, payload: payload.map(|text| text.as_bytes().into()), ..record("") }
}

fn chosen(vrl: &str, runs: bool) -> Shaper {
    shaper(json!({}), json!({"vrl": vrl, "runOnTombstones": runs}), Value::Null).unwrap().unwrap()
}

/// Each output's topic, key and headers.
fn envelopes(shaper: &Shaper, record: &Record<'_>) -> Vec<String> {
    let show = |output: &Output<'_>| {
        assert_eq!(output.record.payload.is_none(), record.payload.is_none());
        let headers = output.record.headers.iter();
        let headers = headers.map(|it| format!(" {}={}", text(Some(&it.name)), text(it.value.as_deref())));
        let (topic, key) = (output.topic.as_deref().unwrap_or("in"), text(output.record.key.as_deref()));
        format!("{topic} {key}{}", String::from_iter(headers))
    };
    apply(shaper, record).unwrap().iter().map(show).collect()
}

#[test]
fn a_tombstone_gets_the_key_headers_and_topic_that_its_record_got() {
    for vrl in [
        "%key = md5(string!(%key))",
        ".email = sha2(string!(.email)); %key = upcase!(%key); del(%headers.a)",
        "k = string!(%key); n = upcase!(.email); .n = n; %key = k + \"!\"",
        "if %headers.a == \"clear\" { %topic = \"eu\" } else { %topic = \"us\" }",
        "if .email == \"test\" { abort }; %headers.a = \"masked\"",
        "if %key == \"k\" { abort }",
        "if %key == \"k\" { return . }; %key = \"other\"",
        "k = .email; k = %key; %key = upcase!(k)",
        "assert!(is_string(.email)); del(.email)",
    ] {
        let (shaper, whole) = (program(vrl), keyed(Some(r#"{"email":"x"}"#)));
        assert_eq!(envelopes(&shaper, &keyed(None)), envelopes(&shaper, &whole), "{vrl}");
    }
}

#[test]
fn a_header_that_is_made_from_the_value_is_taken_off_a_tombstone() {
    assert_eq!(envelopes(&program("%headers.a = md5(string!(.email))"), &keyed(None)), ["in k b=clear"]);
    assert_eq!(envelopes(&program("if .private == true { %headers = {} }"), &keyed(None)), ["in k"]);
}

#[test]
fn a_key_or_topic_that_needs_the_value_halts_a_tombstone_and_both_remedies_work() {
    for vrl in [
        "%key = .id",
        "%topic = string!(.region)",
        "id = .id; %key = [id]",
        "if .private == true { %key = md5(string!(%key)) }",
        "if .public == true { return . }; %key = md5(string!(%key))",
        "%headers.id = .id; %key = %headers.id",
        "%key = uuid_v4()",
        "%key = %offset",
    ] {
        assert_mentions(&halt(&program(vrl), &keyed(None)), &["line 1", "runOnTombstones"]);
        assert_eq!(envelopes(&chosen(vrl, false), &keyed(None)), ["in k a=clear b=clear"]);
        let dropping = chosen(&format!("if is_null(.) {{ abort }}\n{vrl}"), true);
        assert_eq!(envelopes(&dropping, &keyed(None)), [""; 0], "{vrl}");
    }
    let handling = chosen("%key = if is_null(.) { \"gone\" } else { .id }", true);
    assert_eq!(envelopes(&handling, &keyed(None)), ["in gone a=clear b=clear"]);
}

#[test]
fn a_sink_that_keeps_no_tombstones_is_not_halted_by_one() {
    let archive = shaper(json!({}), json!({"vrl": "%key = .id"}), json!({"format": "Ndjson"})).unwrap().unwrap();
    assert_eq!(envelopes(&archive, &keyed(None)).len(), 1);
}

#[test]
fn a_dead_letter_with_no_value_is_bad_and_no_tombstone() {
    let mut letter = keyed(None);
    letter.headers.push(Header { name: b"penstock.truncated".into(), value: Some(b"true".into()) });
    assert_refused(apply(&program("del(.a)"), &letter), "dead letter that has no value");
    let advised = program("if %headers.\"penstock.truncated\" == \"true\" { abort }\ndel(.a)");
    assert!(apply(&advised, &letter).unwrap().is_empty());
}

#[test]
fn a_tombstone_becomes_a_row_only_when_asked_and_only_where_it_would_be_left_out() {
    let revive = r#"if . == null { %tombstone = false; . = {"deleted": true} }"#;
    let parquet = json!({"format": "Parquet", "parquet": {"schema": [{"name": "deleted", "type": "boolean"}]}});
    for (vrl, files, expected) in [
        (revive, parquet.clone(), r#"{"deleted":true}"#),
        (revive, json!({"format": "Ndjson"}), r#"{"deleted":true}"#),
        (revive, json!({"format": "Envelope"}), "(none)"),
        (revive, Value::Null, "(none)"),
        (".deleted = true", parquet.clone(), "(none)"),
        ("%tombstone = false", parquet, "(none)"),
    ] {
        let shaper = shaper(json!({}), json!({"vrl": vrl, "runOnTombstones": true}), files.clone()).unwrap().unwrap();
        let outputs = apply(&shaper, &keyed(None)).unwrap();
        let values = Vec::from_iter(outputs.iter().map(|output| text(output.record.payload.as_deref())));
        assert_eq!(values, [expected], "{vrl} into {files}");
    }
}
