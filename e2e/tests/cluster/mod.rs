//! What a user of kubectl and Helm sees.

mod arrivals;
mod bad_input;
mod buckets;
mod change;
mod chart;
mod failover;
mod in_doubt;
mod lag;
mod lifecycle;
mod limits;
mod load;
mod monitoring;
mod platform;
mod recovery;
mod reshard;
mod scaling;
mod shaping;
mod status;
mod tables;
mod tokens;
mod two_way;
