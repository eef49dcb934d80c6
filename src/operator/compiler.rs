//! Checks a Pipeline's VRL in a process of its own. A few lines can take the compiler any amount of time and memory, and
//! one tenant must not be able to stop the operator for all.

use std::collections::HashMap;
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::api::{Invalid, PipelineSpec};
use crate::model::short_digest;

const MOST_VERDICTS: usize = 4096;

/// The verdicts, by the digest of what they depend on.
#[derive(Default)]
pub(super) struct Compiler {
    verdicts: parking_lot::Mutex<HashMap<String, Result<(), Invalid>>>,
    /// One process runs at a time, within the operator's memory limit.
    turn: tokio::sync::Mutex<()>,
}

impl Compiler {
    /// The outer error says that there is no verdict.
    pub(super) async fn check(&self, spec: &PipelineSpec) -> std::io::Result<Result<(), Invalid>> {
        if spec.transform.is_none() {
            return Ok(crate::transform::check(spec));
        }
        let text =
            serde_json::json!({"source": spec.source, "transform": spec.transform, "sink": spec.sink}).to_string();
        let digest = short_digest(&text);
        let known = || self.verdicts.lock().get(&digest).cloned();
        if let Some(verdict) = known() {
            return Ok(verdict);
        }
        let _turn = self.turn.lock().await;
        if let Some(verdict) = known() {
            return Ok(verdict);
        }
        let verdict = compile(&text).await?;
        let mut verdicts = self.verdicts.lock();
        if verdicts.len() >= MOST_VERDICTS {
            verdicts.clear();
        }
        verdicts.insert(digest, verdict.clone());
        Ok(verdict)
    }
}

async fn compile(spec: &str) -> std::io::Result<Result<(), Invalid>> {
    let mut child = Command::new(std::env::current_exe()?)
        .arg("compile")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(spec.as_bytes()).await?;
    }
    let output = child.wait_with_output().await?;
    Ok(match serde_json::from_slice::<Vec<String>>(&output.stdout) {
        Ok(faults) => Invalid::of(faults),
        Err(_) => Err(Invalid::one("spec.transform.vrl", "it takes too much time or memory to compile: nest it less")),
    })
}
