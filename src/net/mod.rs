//! Clients that the connectors and the schema registry share.

pub(crate) mod aws;
mod http;

pub(crate) use http::Http;
