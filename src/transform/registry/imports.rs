//! Finds the files that a Protobuf schema imports.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use protox::file::{File, FileResolver, GoogleFileResolver};

/// The parser recurses on each brace.
const DEEPEST_BRACES: usize = 100;

/// Serializers do not register these, since Confluent's registry has them built in. Each has a package and its content.
const BUILT_IN: [(&str, &str, &str); 12] = [
    (
        "confluent/meta.proto",
        "confluent",
        "import 'google/protobuf/descriptor.proto';
         message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
         extend google.protobuf.FileOptions { Meta file_meta = 1088; }
         extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
         extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
         extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
         extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }",
    ),
    ("confluent/type/decimal.proto", "confluent.type", DECIMAL),
    ("confluent/types/decimal.proto", "confluent.type", DECIMAL),
    ("google/type/date.proto", "google.type", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/datetime.proto",
        "google.type",
        "import 'google/protobuf/duration.proto';
         message DateTime {
           int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5; int32 seconds = 6;
           int32 nanos = 7; oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }
         }
         message TimeZone { string id = 1; string version = 2; }",
    ),
    (
        "google/type/interval.proto",
        "google.type",
        "import 'google/protobuf/timestamp.proto';
         message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }",
    ),
    (
        "google/type/dayofweek.proto",
        "google.type",
        "enum DayOfWeek {
           DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4; FRIDAY = 5; SATURDAY = 6;
           SUNDAY = 7;
         }",
    ),
    (
        "google/type/money.proto",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    ("google/type/latlng.proto", "google.type", "message LatLng { double latitude = 1; double longitude = 2; }"),
    ("google/type/decimal.proto", "google.type", "message Decimal { string value = 1; }"),
    ("google/type/fraction.proto", "google.type", "message Fraction { int64 numerator = 1; int64 denominator = 2; }"),
];
const DECIMAL: &str = "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }";

/// The registry's files by name, and behind them the built-in ones. No disk is read.
pub(super) struct Imports(pub(super) BTreeMap<String, String>);

impl FileResolver for Imports {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Some(text) = self.0.get(name) {
            return registered(name, text);
        }
        match BUILT_IN.iter().find(|(path, ..)| *path == name) {
            Some((_, package, body)) => {
                File::from_source(name, &format!("syntax = 'proto3'; package {package}; {body}"))
            }
            None => GoogleFileResolver::new().open_file(name),
        }
    }
}

/// Some serializers register a compiled descriptor in base64, and some registries hand that back as it is.
fn registered(name: &str, text: &str) -> Result<File, protox::Error> {
    if let Some(mut file) =
        BASE64_STANDARD.decode(text).ok().and_then(|bytes| FileDescriptorProto::decode(&*bytes).ok())
    {
        file.name = Some(name.to_owned());
        return Ok(File::from_file_descriptor_proto(file));
    }
    let mut depth = 0_usize;
    let is_too_deep = text.bytes().any(|byte| {
        depth = (depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
        depth > DEEPEST_BRACES
    });
    if is_too_deep {
        return Err(protox::Error::new(format!("{name} is nested more than {DEEPEST_BRACES} deep")));
    }
    File::from_source(name, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_file_compiles() {
        for (name, ..) in BUILT_IN {
            protox::Compiler::with_file_resolver(Imports(BTreeMap::new())).open_file(name).unwrap();
        }
    }
}
