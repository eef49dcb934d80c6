use super::*;
use crate::model::MOST_INFERRED_COLUMNS;

fn parquet(options: Value) -> Shaper {
    shaper(json!({}), Value::Null, json!({"format": "Parquet", "parquet": options})).unwrap().unwrap()
}

/// The rows that one batch gives, and how many of their values are rescued.
fn rows(shaper: &Shaper, values: &[&str]) -> (Vec<Value>, u64) {
    let records = Vec::from_iter((0..).zip(values).map(|(offset, value)| Record { offset, ..record(value) }));
    let EncodedRows { batches, setback, .. } = encode_rows(shaper, &records).unwrap();
    assert_eq!((setback, batches.len()), (None, 1));
    let row = |index| serde_json::from_slice(&row_as_json(&batches[0].batch, index).unwrap()).unwrap();
    ((0..values.len()).map(row).collect(), batches[0].rescued_values)
}

#[test]
fn columns_are_inferred_from_the_whole_batch_and_added_as_they_appear() {
    let shaper = parquet(json!({}));
    let (first, rescued) = rows(
        &shaper,
        &[r#"{"price":10,"user":{"id":1},"note":null}"#, r#"{"price":10.5,"items":[{"n":1},{"sku":"a"}]}"#],
    );
    let expected = json!([
        {"price": 10.0, "user": {"id": 1}, "items": null, "_rescued": null},
        {"price": 10.5, "user": null, "items": [{"n": 1, "sku": null}, {"n": null, "sku": "a"}], "_rescued": null},
    ]);
    assert_eq!((json!(first), rescued), (expected, 0));
    let (later, _) = rows(&shaper, &[r#"{"user":{"name":"Ann"},"note":true}"#]);
    assert_eq!(
        later[0],
        json!({"price": null, "user": {"id": null, "name": "Ann"}, "items": null, "note": true, "_rescued": null})
    );
}

#[test]
fn what_fits_no_column_is_rescued_in_its_place_and_counted() {
    let shaper = parquet(json!({}));
    rows(&shaper, &[r#"{"id":1,"d":0.5,"user":{"zip":1,"city":"a"},"items":[{"n":1}],"tags":["a"]}"#]);
    for (value, rescued, count) in [
        (r#"{"id":"x"}"#, r#"{"id":"x"}"#, 1),
        (r#"{"id":1.5}"#, r#"{"id":1.5}"#, 1),
        (r#"{"id":"007"}"#, r#"{"id":"007"}"#, 1),
        (r#"{"d":0.12345678901234567890123}"#, r#"{"d":0.12345678901234567890123}"#, 1),
        (r#"{"user":{"zip":"N1","city":"b"}}"#, r#"{"user":{"zip":"N1"}}"#, 1),
        (r#"{"user":[1]}"#, r#"{"user":[1]}"#, 1),
        (r#"{"items":[{"n":1},{"n":"x"},{"n":{}}]}"#, r#"{"items":{"1":{"n":"x"},"2":{"n":{}}}}"#, 2),
        (r#"{"items":[{"n":"x"},7]}"#, r#"{"items":[{"n":"x"},7]}"#, 1),
        (r#"{"tags":["a",1]}"#, r#"{"tags":["a",1]}"#, 1),
        (r#"{"ID":2,"":3,"user.zip":4,"_rescued":5}"#, r#"{"ID":2,"":3,"user.zip":4,"_rescued":5}"#, 4),
        (r#"{"empty":[],"bare":{}}"#, r#"{"empty":[],"bare":{}}"#, 2),
    ] {
        let (rows, counted) = rows(&shaper, &[value]);
        assert_eq!((rows[0]["_rescued"].as_str(), counted), (Some(rescued), count), "{value}");
    }
    assert_eq!(rows(&shaper, &[r#"{"user":{"zip":"N1","city":"b"}}"#]).0[0]["user"], json!({"zip": null, "city": "b"}));
}

#[test]
fn numbers_that_no_double_holds_get_decimal_columns() {
    let value = r#"{"big":18446744073709551616,"fine":1234567890.1234567890123}"#;
    let expected = r#"{"big":18446744073709551616,"fine":1234567890.123456789012300000,"_rescued":null}"#;
    assert_eq!(run(&parquet(json!({})), value).unwrap(), expected);
}

#[test]
fn fields_past_the_limit_are_rescued() {
    let wide = Value::from_iter((0..MOST_INFERRED_COLUMNS + 7).map(|index| (format!("k{index}"), index)));
    let (rows, rescued) = rows(&parquet(json!({})), &[&json!({"by_id": wide}).to_string()]);
    let in_text: Value = serde_json::from_str(rows[0]["_rescued"].as_str().unwrap()).unwrap();
    let mut whole = rows[0]["by_id"].as_object().unwrap().clone();
    whole.extend(in_text["by_id"].as_object().unwrap().clone());
    assert_eq!((rescued, Value::Object(whole)), (7, wide));
}

#[test]
fn beside_a_schema_rescue_keeps_other_fields_and_add_gives_them_columns() {
    let with = |policy: &str| {
        parquet(json!({"schema": [{"name": "id", "type": "int32", "required": true}], "unknownFields": policy}))
    };
    assert_eq!(run(&with("Rescue"), r#"{"id":1,"b":2}"#).unwrap(), r#"{"id":1,"_rescued":"{\"b\":2}"}"#);
    assert_eq!(run(&with("Add"), r#"{"id":1,"b":2}"#).unwrap(), r#"{"id":1,"b":2,"_rescued":null}"#);
    assert_refused(run(&with("Add"), r#"{"id":"x"}"#), "field .id is a string");
}

#[test]
fn a_path_takes_fields_that_have_no_parts_and_that_a_key_has_room_for() {
    let shaper = shaper(json!({}), Value::Null, json!({"path": "{.a}/{.b.c}/{.d}"})).unwrap().unwrap();
    let values = apply(&shaper, &record(r#"{"a":"x\"y","b":{"c":1.5}}"#)).unwrap().remove(0).path_values;
    assert_eq!(values, [Some("x\"y".to_owned()), Some("1.5".to_owned()), None]);
    assert_refused(run(&shaper, r#"{"a":[1]}"#), "field .a cannot be in a path");
    assert_refused(run(&shaper, &json!({"a": "/".repeat(100)}).to_string()), "a key has room for 255");
}
