use serde_json::{Value as Json, json};

use super::super::tests::{avro, protobuf, record};
use super::super::{Schema, Use, compile};
use super::*;
use crate::api::parse_spec;
use crate::format::schema_id::{Framed, Selector};
use crate::fuzz::{MARKER, assert_no_marker, each_seed, mutated};
use crate::model::Record;
use crate::model::SchemaId;
use crate::transform::json;

fn decode(schema: &Schema, data: &[u8], verbatim: &mut Verbatim) -> Result<(Value, Arc<Shape>), String> {
    schema.decode(&Framed { id: SchemaId::Number(1), selector: Selector::InData, data }, verbatim)
}

fn shown(value: &Value, verbatim: &Verbatim) -> String {
    String::from_utf8(json::encode(value, verbatim).unwrap()).unwrap().replace('"', "")
}

/// Decodes, runs the program, and encodes with the schema that follows. Gives that schema, and what a reader finds.
fn through(schema: &Schema, data: &[u8], vrl: &str, kind: Option<SchemaType>) -> Result<(String, String), String> {
    let spec = json!({"source": {"kafka": {"bootstrapServers": []}}, "sink": {}, "transform": {"vrl": vrl}});
    let program = (!vrl.is_empty()).then(|| Program::of_spec(&parse_spec(&spec).unwrap()).unwrap().unwrap());
    let verbatim = &mut Verbatim::default();
    let (mut value, shape) = decode(schema, data, verbatim)?;
    if let Some(program) = &program {
        value = program
            .run(value, &Value::Null, (&Record::default(), None), &<_>::default(), verbatim)?
            .records
            .remove(0)
            .value;
    }
    let ((definition, _), mut bytes) = (derive(&shape, program.as_ref(), kind)?, Vec::new());
    let writer = Writer::compile(&definition).map_err(|cause| format!("{cause} in {}", definition.text))?;
    writer
        .write(&value, verbatim, Hints { name: None, is_derived: true }, &mut bytes)
        .map_err(|misfit| misfit.to_string())?;
    let (read, _) = decode(&compile(&definition, Use::Values)?.0, &bytes, verbatim).unwrap();
    Ok((definition.text, shown(&read, verbatim)))
}

fn json_schema(schema: Json) -> Schema {
    compile(&Definition { kind: SchemaType::Json, text: schema.to_string(), references: Vec::new() }, Use::Values)
        .unwrap()
        .0
}

fn written(schema: Json, kind: SchemaType, value: &str) -> Result<String, String> {
    written_as(schema, kind, None, value).map(|(read, _)| read)
}

/// Also gives the bytes.
fn written_as(schema: Json, kind: SchemaType, name: Option<&str>, value: &str) -> Result<(String, Vec<u8>), String> {
    let text = schema.as_str().map_or_else(|| schema.to_string(), str::to_owned);
    let (definition, verbatim, mut bytes) =
        (Definition { kind, text, references: Vec::new() }, &mut Verbatim::default(), Vec::new());
    let value = json::parse(value.as_bytes(), verbatim).unwrap();
    Writer::compile(&definition)?
        .write(&value, verbatim, Hints { name, is_derived: false }, &mut bytes)
        .map_err(|misfit| misfit.to_string())?;
    let (read, _) = decode(&compile(&definition, Use::Values)?.0, &bytes, verbatim).unwrap();
    Ok((shown(&read, verbatim), bytes))
}

#[test]
fn an_avro_schema_keeps_all_that_the_program_leaves_alone() {
    let state = json!({"type": "enum", "name": "State", "symbols": ["NEW"]});
    let person = record("Person", &[("ssn", json!("string")), ("state", state), ("age", json!("int"))]);
    let uuid = json!({"type": "string", "logicalType": "uuid"});
    let change =
        avro(record("shop.Change", &[("before", json!(["null", person])), ("after", json!("Person")), ("id", uuid)]));
    let data = b"\x02\x02a\0\x02\x02b\0\x04\x02c";
    let fields = |vrl: &str, pointer: &str| {
        let (text, read) = through(&change, data, vrl, None).unwrap();
        (serde_json::from_str::<Json>(&text).unwrap().pointer(pointer).cloned().unwrap_or_default(), read)
    };
    let (after, read) = fields("del(.before.ssn); del(.after.ssn)", "/fields/1/type");
    assert_eq!(
        (after, read.as_str()),
        (json!("shop.Person"), "{after:{age:2,state:NEW},before:{age:1,state:NEW},id:c}")
    );
    let (after, read) = fields("del(.before); .after.age = int!(.after.age) + 1", "/fields/0/type");
    assert_eq!((&after["name"], &after["fields"][2]["type"]), (&json!("Person"), &json!("int")));
    assert_eq!(read, "{after:{age:3,ssn:b,state:NEW},id:c}");
    assert_eq!(fields("del(.after.ssn)", "/fields/1/type/name").0, "Person_2");
    assert_eq!(
        fields(".id = md5(string!(.id))", "/fields/2"),
        (json!({"name": "id", "type": "string"}), fields(".id = md5(\"c\")", "").1)
    );
    assert_eq!(fields(".after.state = \"x\"", "/fields/1/type/fields/1/type").0, "string");
    assert_eq!(fields("if .id == \"c\" { del(.after) }", "/fields/1/type/0").0, "null");
    assert_eq!(
        fields(".seen = true", "/fields/3").0,
        json!({"name": "seen", "type": ["null", "boolean"], "default": null})
    );
    assert_eq!(through(&change, data, ".copy = .id", None).unwrap_err(), "field .copy is not in the schema");
}

#[test]
fn a_protobuf_schema_keeps_the_numbers_of_its_fields_and_reserves_those_that_go() {
    let order = protobuf(
        "package shop; import 'google/protobuf/timestamp.proto'; message Other {}
        message Order { enum State { NONE = 0; PAID = 1; } string card = 1; State state = 2; Home home = 3; int32 n = 4;
            map<int32, Home> past = 5; oneof pay { bool cash = 6; string iban = 7; } google.protobuf.Timestamp at = 8; }
        message Home { enum Kind { NONE = 0; } string street = 1; Kind kind = 2; optional string city = 3; }",
    );
    let data = b"\x02\x02\x0a\x01c\x10\x01\x1a\x03\x0a\x01s\x2a\x07\x08\x07\x12\x03\x0a\x01t\x30\x00\x42\x02\x08\x01";
    let (text, read) = through(&order, data, "del(.card); del(.home.street); .n = \"x\"", None).unwrap();
    assert_eq!(
        read,
        "{at:1970-01-01T00:00:01Z,cash:false,home:{city:null,kind:NONE},iban:null,n:x,past:{7:{city:null,kind:NONE,street:t}},state:PAID}"
    );
    for part in [
        "package shop;",
        "message Order {\n  reserved 1;\n  .shop.State state = 2;",
        "reserved 4;",
        "    bool cash = 6;",
    ] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn a_json_schema_loses_what_the_program_deletes_and_what_it_said_of_text_that_is_set() {
    let schema = json_schema(json!({
        "type": "object", "required": ["card", "mail", "home"], "additionalProperties": false,
        "properties": {"card": {"type": "string"}, "mail": {"type": "string", "pattern": "@"}, "home": {"$ref": "#/definitions/home"}},
        "definitions": {"home": {"required": ["street"], "properties": {"street": {}, "zip": {"type": "integer", "minimum": 1}}}},
    }));
    let data = br#"{"card":"4","mail":"a@b","home":{"street":"s","zip":1}}"#;
    let masked = through(&schema, data, "del(.card); del(.home.street); .mail = \"x\"; .seen = true", None);
    assert_eq!(masked.unwrap().1, "{home:{zip:1},mail:x,seen:true}");
    assert_eq!(
        through(&schema, data, ".home.zip = 0", None).unwrap_err(),
        "field .home.zip does not meet its `minimum`"
    );
    let outside = json!({"$ref": "file:///etc/hostname"});
    assert!(written(outside, SchemaType::Json, "1").unwrap_err().contains("not among"));
}

#[test]
fn a_record_can_be_written_in_each_other_kind() {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name, "precision": 9, "scale": 2});
    let fields = [
        ("at", logical("long", "timestamp-millis")),
        ("day", logical("int", "date")),
        ("sum", logical("bytes", "decimal")),
        ("tags", json!({"type": "array", "items": record("Tag", &[("n", json!(["null", "int"]))])})),
    ];
    for kind in [SchemaType::Avro, SchemaType::Protobuf, SchemaType::Json] {
        let (_, read) =
            through(&avro(record("R", &fields)), b"\x02\x02\x04\xf8\x3a\x04\0\x02\0\0", "", Some(kind)).unwrap();
        assert_eq!(read, "{at:1970-01-01T00:00:00.001Z,day:1970-01-02,sum:-19.9,tags:[{n:null},{n:0}]}", "{kind:?}");
    }
    let timed = protobuf(
        "import 'google/protobuf/timestamp.proto'; message M { google.protobuf.Timestamp t = 1; fixed64 n = 2; }",
    );
    let data = [&b"\0\x0a\x02\x10\x07\x11"[..], &[0xff; 8]].concat();
    let (_, read) = through(&timed, &data, "", Some(SchemaType::Avro)).unwrap();
    assert_eq!(read, "{n:18446744073709551615,t:1970-01-01T00:00:00.000000007Z}");
}

#[test]
fn json_fits_a_subjects_schema_exactly_or_not_at_all() {
    let order = json!({"type": "record", "name": "R", "fields": [
        {"name": "id", "type": "int"}, {"name": "note", "type": ["null", "string"]},
        {"name": "raw", "type": "bytes", "default": "\u{ff}"}, {"name": "any", "type": ["int", "string"], "default": 7},
    ]});
    let message = json!("syntax = 'proto3'; message M { int32 id = 1; oneof pay { bool cash = 2; string card = 3; } }");
    for (schema, kind, value, expected) in [
        (&order, SchemaType::Avro, r#"{"id":1,"x":null}"#, Ok("{any:7,id:1,note:null,raw:/w==}")),
        (&order, SchemaType::Avro, r#"{"id":1,"any":"5"}"#, Ok("{any:5,id:1,note:null,raw:/w==}")),
        (&order, SchemaType::Avro, "{}", Err("field .id is absent, and required")),
        (&order, SchemaType::Avro, r#"{"id":1.5}"#, Err("field .id is a number that does not fit int")),
        (&order, SchemaType::Avro, r#"{"id":1,"x":2}"#, Err("field .x is not in the schema")),
        (&message, SchemaType::Protobuf, r#"{"cash":false}"#, Ok("{card:null,cash:false,id:0}")),
        (&message, SchemaType::Protobuf, r#"{"id":4294967296}"#, Err("field .id is a number that does not fit int32")),
        (
            &message,
            SchemaType::Protobuf,
            r#"{"cash":true,"card":"4"}"#,
            Err("field .cash is set beside another field of oneof pay"),
        ),
        (&message, SchemaType::Protobuf, "[]", Err("it is an array that does not fit M")),
    ] {
        assert_eq!(written(schema.clone(), kind, value).as_deref().map_err(String::as_str), expected);
    }
}

#[test]
fn fuzzed_avro_is_written_back_as_it_was_read() {
    let event = |name: &str, field: &str| record(name, &[(field, json!(["null", "int"]))]);
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let fixed = json!({"type": "fixed", "name": "F", "size": 2, "logicalType": "decimal", "precision": 5, "scale": 1});
    let branches = json!(["null", "int", "long", "string", "bytes", "double", event("A", "n"), event("B", "n"), event("C", "m"),
        {"type": "map", "values": "int"}, fixed]);
    let times = json!(["null", logical("int", "time-millis"), "boolean"]);
    let schema = avro(record(
        "R",
        &[
            ("any", json!({"type": "array", "items": branches})),
            ("t", times),
            ("at", logical("long", "timestamp-micros")),
        ],
    ));
    let marked = format!("\x02\x06\x10{MARKER}\0\0\0");
    let samples = [
        &b"\x0c\x02\x02\x04\x02\x0e\x02\x02\x10\0\x12\x02\x02m\x02\0\x14\xff\x01\0\x02\x02\x7e"[..],
        marked.as_bytes(),
    ];
    let check = |data: &[u8]| {
        let verbatim = &mut Verbatim::default();
        let Ok((value, _)) = decode(&schema, data, verbatim) else { return false };
        // Text that is not UTF-8 is read, and can be written nowhere.
        let Ok(_) = json::encode(&value, verbatim) else { return false };
        let read = through(&schema, data, "", None).inspect_err(|cause| assert_no_marker(cause));
        assert_eq!(read.map(|(_, read)| read), Ok(shown(&value, verbatim)), "{data:?}");
        true
    };
    assert!(samples.into_iter().all(check));
    each_seed(|dice| _ = check(&mutated(dice, &samples)));
}

#[test]
fn a_record_stays_the_event_that_it_was_where_a_subject_has_several() {
    let file = json!(
        "syntax = 'proto2'; package p; message A { optional int32 n = 1; } message B { map<string, int32> m = 1; message C { required int32 n = 1; } }"
    );
    let as_message = |name, value| written_as(file.clone(), SchemaType::Protobuf, name, value).map(|(_, bytes)| bytes);
    assert_eq!(as_message(None, r#"{"n":1}"#).unwrap(), b"\0\x08\x01");
    assert_eq!(as_message(Some("p.B.C"), r#"{"n":1}"#).unwrap(), b"\x04\x02\0\x08\x01");
    assert_eq!(as_message(Some("other.C"), "{}").unwrap_err(), "field .n is absent, and required");

    let union = json!(["A", "B"].map(|name| record(name, &[("n", json!("int"))])));
    let as_branch = |name| written_as(union.clone(), SchemaType::Avro, name, r#"{"n":1}"#).map(|(_, bytes)| bytes);
    assert_eq!(as_branch(Some("B")).unwrap(), b"\x02\x02");
    assert!(as_branch(None).unwrap_err().contains("several branches"));
}

#[test]
fn a_deleted_field_does_not_come_back_as_its_default() {
    let tier = json!({"name": "tier", "type": ["string", "null"], "default": "gold"});
    let schema = avro(json!({"type": "record", "name": "R", "fields": [{"name": "eu", "type": "boolean"}, tier]}));
    let (_, read) = through(&schema, b"\x01\0\x02a", "if .eu == true { del(.tier) }", None).unwrap();
    assert_eq!(read, "{eu:true,tier:null}");
}

#[test]
fn a_protobuf_schema_keeps_its_defaults_and_its_other_messages() {
    let text = r#"syntax = "proto2"; message A { optional int32 n = 1 [default = -5]; optional string s = 2 [default = "\"é"];
        optional bytes b = 3 [default = "\377"]; } message B { message C {} }"#;
    let definition = Definition { kind: SchemaType::Protobuf, text: text.to_owned(), references: Vec::new() };
    let (text, _) = through(&compile(&definition, Use::Values).unwrap().0, b"\0", "", None).unwrap();
    for part in
        ["proto2", "[default = -5]", r#"[default = "\042é"]"#, r#"[default = "\377"]"#, "message B", "message C"]
    {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn no_number_is_rounded_on_its_way() {
    let wide = json!({"type": "bytes", "logicalType": "decimal", "precision": 64, "scale": 2});
    let data = [&b"\x10"[..], &1234567890123456789_i64.to_be_bytes()].concat();
    let refused = through(&avro(record("R", &[("n", wide)])), &data, "", Some(SchemaType::Protobuf)).unwrap_err();
    assert!(refused.starts_with("field .n is a number that does not fit"), "{refused}");
    // Its shortest digits, read as a double, are nearer to the next float.
    let (float, verbatim) = (f32::from_bits(0x15ae_43fd), &mut Verbatim::default());
    assert_eq!(verbatim.float(float).as_float().unwrap().into_inner() as f32, float);
}

#[test]
fn a_field_that_a_closed_json_schema_lacks_is_unknown() {
    let closed = json_schema(json!({"properties": {"id": {"type": "string"}}, "additionalProperties": false}));
    assert!(through(&closed, br#"{"id":"a"}"#, ".copy = .id", None).unwrap_err().contains("not in the schema"));
}
