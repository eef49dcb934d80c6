mod brokers;
mod groups;
mod issuer;
mod kafka;
mod kubernetes;
mod peers;
mod proxy;
mod registry;
mod run;
mod s3;
mod shards;
mod store_proxy;
mod table;

use std::fmt::Debug;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub use brokers::*;
pub use groups::*;
pub use issuer::*;
pub use kafka::*;
pub use kubernetes::*;
pub use peers::*;
pub use proxy::*;
pub use registry::*;
pub use run::*;
pub use s3::*;
pub use serde_json::{Value, json};
pub use shards::*;
pub use store_proxy::*;
pub use table::*;

const PATIENCE: Duration = Duration::from_secs(120);

/// Stands in the content of records that are to fail. Every [`Run`]'s log is checked for it (invariant 8).
pub const MARKER: &str = "zqmarker";

#[track_caller]
pub fn assert_no_marker(text: &str) {
    assert!(!text.contains(MARKER), "a record's content shows in:\n{text}");
}

pub fn lab(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: these tests run inside the lab, with `make test`"))
}

/// A name that no other test or run has.
pub fn unique(stem: &str) -> String {
    format!("{stem}-{:08x}", fastrand::u32(..))
}

/// Observes until `holds`, and gives that observation.
#[track_caller]
pub fn until<T: Debug>(what: &str, observe: impl FnMut() -> T, holds: impl Fn(&T) -> bool) -> T {
    within(PATIENCE, what, observe, holds)
}

#[track_caller]
pub fn within<T: Debug>(limit: Duration, what: &str, mut observe: impl FnMut() -> T, holds: impl Fn(&T) -> bool) -> T {
    let began = Instant::now();
    loop {
        let seen = observe();
        if holds(&seen) {
            return seen;
        }
        assert!(began.elapsed() < limit, "timed out waiting for {what}; last seen: {:.4000}", format!("{seen:?}"));
        std::thread::sleep(Duration::from_millis(300));
    }
}

/// Waits until there is more output than there is now.
#[track_caller]
pub fn await_growth(count: impl Fn() -> usize) {
    let before = count();
    until("more output", count, |now| *now > before);
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

/// Standard output if the command succeeds, or else standard error.
pub fn attempt(program: &str, arguments: &[&str], input: &[u8]) -> Result<String, String> {
    let mut child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || std::io::Write::write_all(&mut stdin, input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

#[track_caller]
pub fn command(program: &str, arguments: &[&str]) -> String {
    match attempt(program, arguments, b"") {
        Ok(output) => output,
        Err(error) => panic!("{program} {arguments:?} failed: {error}"),
    }
}

/// Applies a JSON merge patch.
pub fn merged(mut base: Value, patch: Value) -> Value {
    let Value::Object(fields) = patch else { return patch };
    if !base.is_object() {
        base = json!({});
    }
    for (name, value) in fields {
        let old = base.as_object_mut().unwrap().remove(&name).unwrap_or_default();
        if !value.is_null() {
            base[name] = merged(old, value);
        }
    }
    base
}

pub fn manifest(name: &str, spec: &Value) -> String {
    json!({"apiVersion": "penstock.dev/v1alpha1", "kind": "Pipeline", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

/// Patches for a spec's Kafka sections.
pub fn source(fields: Value) -> Value {
    json!({"source": {"kafka": fields}})
}

pub fn sink(fields: Value) -> Value {
    json!({"sink": {"kafka": fields}})
}

pub fn client(name: &str) -> Value {
    merged(source(json!({"client": name})), sink(json!({"client": name})))
}

pub fn bounded() -> Value {
    source(json!({"stopAt": {"position": "Latest"}}))
}

pub fn secret_ref(name: &str, key: &str) -> Value {
    json!({"secretKeyRef": {"name": name, "key": key}})
}
