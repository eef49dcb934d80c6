use serde_json::{Value as Json, json};

use super::super::allowance::Allowance;
use super::*;
use crate::format::schema_id::Selector;
use crate::fuzz::{MARKER, assert_no_marker, each_seed, mutated};
use crate::meter::peak_of;
use crate::model::Header;

fn definition(kind: SchemaType, text: &str) -> Definition {
    Definition { kind, text: text.to_owned(), references: Vec::new() }
}

pub(super) fn avro(schema: Json) -> Schema {
    compile(&definition(SchemaType::Avro, &schema.to_string()), Use::Values).unwrap().0
}

pub(super) fn protobuf(text: &str) -> Schema {
    compile(&definition(SchemaType::Protobuf, &format!("syntax = 'proto3'; {text}")), Use::Values).unwrap().0
}

pub(super) fn record(name: &str, fields: &[(&str, Json)]) -> Json {
    let fields =
        Vec::from_iter(fields.iter().map(|(name, kind)| json!({"name": name, "type": kind, "default": "wrong"})));
    json!({"type": "record", "name": name, "fields": fields})
}

fn selected(schema: &Schema, selector: Selector<'_>, data: &[u8]) -> Result<String, String> {
    let (framed, verbatim) = (Framed { id: SchemaId::Number(1), selector, data }, &mut Verbatim::default());
    let (value, _) = Allowance { bytes: 4 << 20, ..Allowance::new(0) }.hold(|| schema.decode(&framed, verbatim))?;
    Ok(String::from_utf8(json::encode(&value, verbatim)?).unwrap().replace('"', ""))
}

#[track_caller]
fn decoded(schema: &Schema, data: &[u8]) -> String {
    selected(schema, Selector::InData, data).unwrap()
}

#[test]
fn avro_names_defaults_and_logical_types_are_as_lenient_as_in_confluents_reader() {
    let schema = record(
        "my-server.inventory.Value",
        &[
            ("größe", json!({"type": "string", "logicalType": "uuid"})),
            ("a b", json!({"type": "bytes", "logicalType": "decimal", "precision": 1, "scale": 2})),
            ("inner", record("In", &[("n", json!({"type": "int", "logicalType": "unheard-of"}))])),
            ("again", json!({"type": "In"})),
        ],
    );
    assert_eq!(decoded(&avro(schema), b"\x02x\x02h\x02\x04"), "{a b:aA==,again:{n:2},größe:x,inner:{n:1}}");
    assert_eq!(decoded(&avro(json!("bytes")), b"\x04ab"), "BGFi");
    let apicurios = Framed { id: SchemaId::Global(1), selector: Selector::InData, data: b"\x04ab" };
    assert_eq!(avro(json!("bytes")).decode(&apicurios, &mut Verbatim::default()).unwrap().0.as_bytes().unwrap(), "ab");
    assert_eq!(decoded(&avro(json!(["null", "bytes"])), b"\x02\x04ab"), "YWI=");
}

#[test]
fn a_union_names_its_branch_only_where_the_json_would_not_tell() {
    let event = |name: &str, field: &str| record(name, &[(field, json!("int"))]);
    let symbols = |name: &str, symbol: &str| json!({"type": "enum", "name": name, "symbols": [symbol]});
    for (branches, data, expected) in [
        (json!([event("a.Opened", "n"), event("a.Closed", "n")]), &b"\x02\x02"[..], "{_type:a.Closed,n:1}"),
        (json!([event("Opened", "n"), event("Closed", "m")]), b"\x02\x02", "{m:1}"),
        (json!([{"type": "map", "values": "int"}, event("R", "n")]), b"\x02\x02", "{_type:R,n:1}"),
        (json!([event("A", "_type"), event("B", "_type")]), b"\x02\x02", "{B:{_type:1}}"),
        (json!(["string", "bytes"]), b"\x02\x02h", "{bytes:aA==}"),
        (json!(["int", "long", "string"]), b"\x02\x02", "{long:1}"),
        (json!(["int", "long", "string"]), b"\x04\x02h", "h"),
        (json!([symbols("A", "X"), symbols("B", "X")]), b"\x02\0", "{B:X}"),
        (json!([symbols("A", "X"), symbols("B", "Y")]), b"\x02\0", "Y"),
    ] {
        assert_eq!(decoded(&avro(branches), data), expected);
    }
}

#[test]
fn a_logical_value_out_of_range_is_kept_as_it_came() {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let schema = avro(record(
        "R",
        &[
            ("at", logical("long", "timestamp-millis")),
            ("day", logical("int", "date")),
            ("t", logical("int", "time-millis")),
        ],
    ));
    let data = b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01\xfe\xff\xff\xff\x0f\x80\xf0\xb2\x52";
    assert_eq!(decoded(&schema, data), "{at:9223372036854775807,day:2147483647,t:24:00:00}");
    let birthday = protobuf("import 'google/type/date.proto'; message M { google.type.Date d = 1; }");
    assert_eq!(decoded(&birthday, b"\0\x0a\x04\x10\x02\x18\x03"), "{d:{day:3,month:2,year:0}}");
}

#[test]
fn protobuf_needs_no_import_for_an_option_and_has_every_built_in_file() {
    let Schema::Protobuf(connect) = protobuf(
        r#"import "confluent/type/decimal.proto"; import "never/registered.proto";
        enum E { option (other.flag) = true; A = 1; B = 1; }
        message M { confluent.type.Decimal d = 1 [(validate.rules).x = 1,
            (confluent.field_meta) = {params: [{value: "9", key: "precision"}, {key: "scale", value: "2"}]}]; }"#,
    ) else {
        panic!()
    };
    let (value, shape) =
        connect.decode(Selector::InData, b"\0\x0a\x06\x0a\x02\x07\xc6\x18\x02", &mut Verbatim::default()).unwrap();
    let column = crate::model::Column::new("d", ColumnType::Decimal { precision: 9, scale: 2 });
    assert_eq!((value.to_string().as_str(), &shape.kind), (r#"{ "d": 19.9 }"#, &Ok(ColumnType::Struct(vec![column]))));

    let names = protobuf("message M { int32 id = 1; optional int32 ID = 2; int32 foo_bar = 3; int32 fooBar = 4; }");
    assert_eq!(decoded(&names, b"\0\x20\x07"), "{ID:null,fooBar:7,foo_bar:0,id:0}");
    let google =
        "any api descriptor duration empty field_mask source_context struct timestamp type wrappers".split(' ');
    for name in built_in::names().map(str::to_owned).chain(google.map(|name| format!("google/protobuf/{name}.proto"))) {
        assert!(built_in::file(&name).is_some(), "{name}");
        protobuf(&format!("import '{name}'; message M {{}}"));
    }
}

#[test]
fn a_message_is_found_as_each_serializer_names_it() {
    let inner = "message Paid { int32 paid = 1; } message Back { int32 back = 1; } } message Second { int32 n = 1; }";
    let entry =
        "repeated TagsEntry tags = 1; message TagsEntry { option map_entry = true; string key = 1; string value = 2; }";
    let (spelt_out, implicit) = (
        protobuf(&format!("message E {{ {entry} {inner}")),
        protobuf(&format!("message E {{ map<string, string> tags = 1; {inner}")),
    );
    for (schema, selector, start, expected) in [
        (&spelt_out, Selector::InData, &b"\x04\0\x02"[..], "{paid:7}"),
        (&implicit, Selector::InData, b"\x04\0\x02", "{back:7}"),
        (&implicit, Selector::InData, b"\x04\0\x04", "{back:7}"),
        (&implicit, Selector::InData, b"\x01\x01", "{n:7}"),
        (&implicit, Selector::Indexes(b"\x02\x02"), b"", "{n:7}"),
        (&implicit, Selector::InData, b"\x08\x0a\x06Second", "{n:7}"),
        (&implicit, Selector::Name(Some(b"Second")), b"\x08\x0a\x06Second", "{n:7}"),
        (&implicit, Selector::Name(Some(b"Back")), b"", "{back:7}"),
    ] {
        assert_eq!(selected(schema, selector, &[start, b"\x08\x07"].concat()).as_deref(), Ok(expected), "{start:?}");
    }
}

#[test]
fn an_id_is_found_in_a_header_before_the_data() {
    let id = |name: &'static str, value: &'static [u8], data: &'static [u8]| {
        let record = Record {
            headers: vec![Header { name: name.as_bytes().into(), value: Some(value.into()) }],
            ..Record::default()
        };
        framed(&record, "value", data).map(|framed| (framed.id, framed.data.len()))
    };
    let guid = SchemaId::Guid(uuid::Uuid::from_bytes(*b"0123456789abcdef"));
    assert_eq!(id("__key_schema_id", b"\0\0\0\0\x09", b"\0\0\0\0\x07x"), Ok((SchemaId::Number(7), 1)));
    assert_eq!(id("", b"", b"\0\0\0\0\0\0\0\0\x07x"), Ok((SchemaId::Global(7), 1)));
    assert_eq!(id("__value_schema_id", b"\x010123456789abcdef", b"\0\0\0\0\x07x"), Ok((guid, 6)));
    assert_eq!(id("apicurio.value.globalId", b"\0\0\0\0\0\0\0\x07", b"x"), Ok((SchemaId::Global(7), 1)));
    assert_eq!(id("apicurio.value.contentId", b"\0\0\0\0\0\0\0\x07", b"x"), Ok((SchemaId::Content(7), 1)));
    assert!(id("__value_schema_id", b"\x01short", b"\0\0\0\0\x07x").is_err() && id("", b"", b"{}").is_err());
}

#[test]
fn the_cache_holds_thousands_of_real_schemas_and_no_more_bytes_than_its_limit() {
    let names = Vec::from_iter((1..=30).map(|number| format!("column_number_{number}")));
    let fields = Vec::from_iter(names.iter().map(|name| (name.as_str(), json!(["null", "string"]))));
    let message = String::from_iter(names.iter().zip(1..).map(|(name, number)| format!("string {name} = {number};")));
    let text = format!("syntax = 'proto3'; import 'confluent/meta.proto'; message M {{ {message} }}");
    for definition in
        [definition(SchemaType::Avro, &record("R", &fields).to_string()), definition(SchemaType::Protobuf, &text)]
    {
        let [_, (_, bytes)] = [(); 2].map(|()| compile(&definition, Use::Values).unwrap());
        assert!(bytes > definition.text.len() && bytes * 2500 < CACHE_BYTES, "{bytes}");
    }
    let (mut cache, key) = (Cache::new(100), |number: u8| (SchemaId::Number(number.into()), 0));
    for number in 1..=3 {
        cache.keep([number; 32], (), 40);
        cache.note(key(number), Entry::Known([number; 32]));
        assert!(matches!(cache.find(key(1)), Found::Schema(_)));
    }
    assert!(matches!((cache.find(key(2)), cache.find(key(3))), (Found::Unasked(None), Found::Schema(_))));
    assert!(
        matches!(cache.find((SchemaId::Number(1), 1)), Found::Unasked(None)),
        "another subject may have another context"
    );
}

#[test]
fn a_few_bytes_cannot_claim_much() {
    let nulls = avro(json!({"type": "array", "items": "null"}));
    let repeated = protobuf("message M { repeated M m = 1; repeated int32 n = 2; }");
    let packed = [&b"\0\x12\x80\x80\x40"[..], &[1; 1 << 20]].concat();
    for (schema, data) in [
        (&nulls, b"\xfe\xff\xff\xff\xff\x7f".to_vec()),
        (&repeated, [vec![0], b"\x0a\0".repeat(500_000)].concat()),
        (&repeated, packed),
    ] {
        let (result, peak) = peak_of(|| selected(schema, Selector::InData, &data));
        assert!(result.unwrap_err().contains("bytes of memory") && peak < 9 << 20, "{peak}");
    }
}

#[test]
fn fuzzed_schemas_and_data_are_refused_or_decoded() {
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2});
    let times = json!({"type": "array", "items": {"type": "long", "logicalType": "timestamp-millis"}});
    let in_avro = record("R", &[("d", decimal), ("t", times), ("r", json!(["null", "R"]))]).to_string();
    let in_protobuf =
        "syntax = 'proto3'; import 'confluent/type/decimal.proto'; import 'google/protobuf/timestamp.proto';
        message M { confluent.type.Decimal d = 1; google.protobuf.Timestamp t = 2; M m = 3; map<int32, M> e = 4; }";
    let samples = [
        (definition(SchemaType::Avro, &in_avro), &b"\x04\x07\xc6\x02\x02\0\0"[..]),
        (definition(SchemaType::Protobuf, in_protobuf), b"\0\x0a\x06\x0a\x02\x07\xc6\x18\x02\x12\x02\x08\x01"),
    ];
    let schemas = samples.each_ref().map(|(definition, _)| compile(definition, Use::Values).unwrap().0);
    each_seed(|dice| {
        for ((sample, data), schema) in samples.iter().zip(&schemas) {
            let data = mutated(dice, &[data, format!("\x10{MARKER}").as_bytes()]);
            selected(schema, Selector::InData, &data).inspect_err(|cause| assert_no_marker(cause)).ok();
            let edited = definition(sample.kind, &String::from_utf8_lossy(&mutated(dice, &[&sample.text])));
            if let Ok((schema, _)) = guarded(|| compile(&edited, Use::Values)) {
                selected(&schema, Selector::InData, &data).ok();
            }
        }
    });
}

#[test]
fn fuzzed_avro_makes_the_same_rows_and_the_same_bad_records_through_arrow_avro() {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name, "precision": 4, "scale": 1});
    let state = json!({"type": "enum", "name": "S", "symbols": ["A", "B"]});
    let inner = record(
        "a-b.In",
        &[("state", state), ("raw", json!({"type": "fixed", "name": "F", "size": 1})), ("ok", json!("boolean"))],
    );
    let fields = [
        ("größe", json!(["string", "null"])),
        ("in", json!(["null", inner])),
        ("at", json!({"type": "array", "items": logical("long", "timestamp-millis")})),
        ("days", json!({"type": "map", "values": ["null", logical("int", "date")]})),
        ("sum", logical("bytes", "decimal")),
        ("wall", logical("long", "local-timestamp-micros")),
    ];
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (_entered, source) = (
        runtime.enter(),
        json!({"bootstrapServers": [], "value": {"format": "Registry"}, "schemaRegistry": {"url": "http://127.0.0.1:1"}}),
    );
    let sink = json!({"bucket": "b", "format": "Parquet", "metadataFields": ["offset"]});
    let spec = crate::api::parse_spec(&json!({"source": {"kafka": source}, "sink": {"s3": sink}})).unwrap();
    let shaper = crate::transform::Shaper::from_spec(&spec, &crate::api::SecretsDirectory(None)).unwrap().unwrap();
    let registry = shaper.registry();
    let stream = registry.streams.lock().number(("", "value"));
    registry.cache.lock().keep([1; 32], avro(record("R", &fields)), 1);
    registry.cache.lock().note((SchemaId::Number(1), stream), Entry::Known([1; 32]));

    let samples = [&b"\0\x02x\x02\x02r\x01\x02\x02\0\x02\x02k\x02\x02\0\x04\x01\x01\x02"[..], b"\x02\0\0\0\x02\0\0"];
    let rows = |data: &[&[u8]], takes_avro: bool| {
        let records = Vec::from_iter((0..).zip(data).map(|(offset, data)| Record {
            offset,
            payload: Some([b"\0\0\0\0\x01", *data].concat().into()),
            ..Record::default()
        }));
        let encoded = shaper.rows(&records, None, (1 << 20, 1 << 20), takes_avro).ok()?;
        // A map's entries keep their order only through the library.
        let row = |rows: &crate::model::Rows<'_>, index| {
            serde_json::from_slice::<Json>(&crate::format::parquet::row_as_json(&rows.batch, index).unwrap()).unwrap()
        };
        let values = encoded
            .batches
            .iter()
            .flat_map(|rows| (0..rows.outputs.len()).map(move |index| (rows.batch.schema(), row(rows, index))));
        Some((Vec::from_iter(values), encoded.setback))
    };
    let (plain, setback) = rows(&samples, true).unwrap();
    assert_eq!((plain.len(), setback, &plain[0].1["in"]["state"]), (2, None, &json!("B")));
    let shape = registry.avro_value(&Record { payload: Some(b"\0\0\0\0\x01".into()), ..Record::default() }).unwrap().0;
    assert!(matches!(&shape.written, Some(Written::Avro(avro)) if avro.for_arrow.get().unwrap().is_some()));
    each_seed(|dice| {
        let data = [samples[0], samples[1], &mutated(dice, &samples), samples[0]];
        let slow = rows(&data, false).unwrap();
        // Where the library gives up, the long way is taken.
        assert_eq!(rows(&data, true).unwrap_or_else(|| slow.clone()), slow, "{data:?}");
    });
}
