//! Tests on real Kafka and a real Kubernetes node. They run inside the lab: see `make test`.

#[path = "../generated.rs"]
mod drift;

mod acls;
mod brokers;
mod clients;
mod cluster;
mod edges;
mod errands;
mod import;
mod kafka;
mod reshard;
mod s3;
mod schemas;
mod shape;
mod support;
mod tables;
mod two_way;
mod verify;
