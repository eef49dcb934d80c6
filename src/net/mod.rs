//! Clients that the connectors, the schema registry and the operator share.

pub(crate) mod aws;
mod http;
pub(crate) mod oauth;
pub(crate) mod registry;
mod url;

pub(crate) use http::Http;
pub(crate) use url::{escape, query};

pub(crate) const USER_AGENT: &str = concat!("penstock/", env!("CARGO_PKG_VERSION"));
