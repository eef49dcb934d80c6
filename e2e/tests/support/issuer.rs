//! The lab's OAuth issuer, as a child process for one test.

use std::io::{BufRead, BufReader};
use std::process::Child;

use tempfile::TempDir;

use super::*;

pub const CLIENT_SECRET: &str = "oauth secret&=+%:";

pub struct Issuer {
    pub url: String,
    child: Child,
    directory: TempDir,
}

pub fn lab_ca() -> String {
    std::fs::read_to_string(format!("{}/ca.crt", lab("LAB_CERTIFICATES"))).unwrap()
}

impl Issuer {
    pub fn start(token_life_seconds: u32) -> Self {
        let (directory, broker) = (TempDir::new().unwrap(), lab("KAFKA_BOOTSTRAP"));
        let mut child = Command::new("python3")
            .args([
                "-B",
                "e2e/lab.d/issuer.py",
                "serve",
                broker.split(':').next().unwrap(),
                &token_life_seconds.to_string(),
            ])
            .arg(directory.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { url, child, directory }
    }

    /// A Kafka section's way in, over TLS. It needs the keys `ca` and `secret` of the Secret `oauth`.
    pub fn login(&self, client: &str) -> Value {
        let tls = json!({"ca": secret_ref("oauth", "ca")});
        let sasl = json!({
            "mechanism": "OAuthBearer", "tokenEndpoint": self.url, "tokenEndpointTls": tls, "scope": "kafka",
            "clientId": {"value": client}, "clientSecret": secret_ref("oauth", "secret"),
        });
        json!({"bootstrapServers": [lab("KAFKA_SASL_TLS_BOOTSTRAP")], "tls": tls, "sasl": sasl})
    }

    pub fn tokens_of(&self, client: &str) -> Vec<String> {
        let issued = std::fs::read_to_string(self.directory.path().join("issued")).unwrap_or_default();
        issued.lines().filter_map(|line| Some(line.strip_prefix(client)?.strip_prefix(' ')?.to_owned())).collect()
    }

    pub fn go_down(&self) {
        std::fs::write(self.directory.path().join("down"), "").unwrap();
    }

    pub fn come_back(&self) {
        std::fs::remove_file(self.directory.path().join("down")).unwrap();
    }
}

impl Drop for Issuer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
