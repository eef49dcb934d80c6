//! What a user of kubectl and Helm sees.

mod bad_input;
mod buckets;
mod chart;
mod in_doubt;
mod lifecycle;
mod scaling;
mod status;
