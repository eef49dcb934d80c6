//! Avro, read with the schema that it was written with.
//!
//! The libraries refuse names and defaults that registries hold, and values that databases write. They also build a whole
//! value before its size can be checked.

mod connect;
mod container;
mod data;
mod schema;

pub(crate) use connect::{TIME_IN_TEXT, connect_decimal, connect_temporal};
pub(super) use container::AvroFramer;
pub(crate) use data::{DURATION_PARTS, Data, Item, TYPE_FIELD};
pub(crate) use schema::{Branch, Dialect, Kind, Schema, TypeId, full_name};
