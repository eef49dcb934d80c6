//! Transforms, dead letters, Parquet and the schema registry, under `penstock run`.

mod dead_letters;
mod parquet;
mod registry;
mod routing;
