//! A schema registry of a test's own, on loopback. It starts empty.

use std::process::Child;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::*;

pub struct OwnRegistry {
    pub url: String,
    child: Child,
}

impl Drop for OwnRegistry {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl OwnRegistry {
    pub fn start<const COUNT: usize>() -> [Self; COUNT] {
        let folder = std::fs::read_dir(format!("{}/registry", lab("LAB_CACHE"))).unwrap();
        let jar =
            folder.map(|entry| entry.unwrap().path()).find(|path| path.extension() == Some("jar".as_ref())).unwrap();
        let started = [(); COUNT].map(|()| {
            let (port, mut java) = (free_port(), Command::new("java"));
            java.args(JAVA).args(["-Dquarkus.http.host=127.0.0.1", &format!("-Dquarkus.http.port={port}"), "-jar"]);
            let child = java.arg(&jar).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            Self { url: format!("http://127.0.0.1:{port}/apis/ccompat/v7"), child }
        });
        for registry in &started {
            until(
                "a registry",
                || attempt("curl", &["-fsS", &format!("{}/subjects", registry.url)], b"").is_ok(),
                |answers| *answers,
            );
        }
        started
    }

    /// `rest` follows the subject in the path.
    #[track_caller]
    pub fn ask(&self, method: &str, (subject, rest): (&str, &str), body: Option<Value>) -> Value {
        let url = format!("{}/subjects/{}{rest}", self.url, utf8_percent_encode(subject, NON_ALPHANUMERIC));
        let (kind, body) = ("content-type: application/vnd.schemaregistry.v1+json", body.map(|body| body.to_string()));
        let data = body.iter().flat_map(|body| ["-d", body]);
        let arguments = Vec::from_iter(["-sS", "-X", method, "-H", kind, &url].into_iter().chain(data));
        serde_json::from_str(&command("curl", &arguments)).unwrap()
    }

    /// Gives its id.
    #[track_caller]
    pub fn register(&self, subject: &str, schema: &Value) -> u32 {
        let answer = self.ask("POST", (subject, "/versions"), Some(json!({"schema": schema.to_string()})));
        answer["id"].as_u64().unwrap_or_else(|| panic!("{answer}")) as u32
    }

    /// The ids of a subject's versions that are not deleted.
    pub fn ids(&self, subject: &str) -> Vec<u32> {
        let id = |version: &Value| self.ask("GET", (subject, &format!("/versions/{version}")), None)["id"].as_u64();
        items(&self.ask("GET", (subject, "/versions"), None)).map(|version| id(version).unwrap() as u32).collect()
    }

    /// As Confluent's deserializer reads them, with only this registry.
    #[track_caller]
    pub fn decode(&self, kind: &str, topic: &Topic, records: &[Value]) -> Value {
        let encoded = Vec::from_iter(records.iter().map(|record| &record["value"]));
        let request = json!({"url": self.url, "type": kind, "topic": topic.name, "part": "value", "encoded": encoded});
        serde_json::from_str(&peer("deserialize", &[], &request.to_string())).unwrap()
    }
}
