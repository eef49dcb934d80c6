//! `penstock validate`.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::EXIT_INVALID;
use crate::api::{ManifestError, Pipeline, parse_manifest};
use crate::transform;
use crate::worker::check_offline;

/// Kubernetes stores no object of even half this size.
const LARGEST_MANIFEST_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Manifests in YAML or JSON; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub(super) fn validate(arguments: &Arguments) -> ExitCode {
    let mut code = ExitCode::SUCCESS;
    for file in &arguments.files {
        let Some(pipelines) = load(file) else {
            code = EXIT_INVALID.into();
            continue;
        };
        for pipeline in pipelines {
            let _ = writeln!(std::io::stdout(), "{}: pipeline {} is valid", file.display(), pipeline.id());
        }
    }
    code
}

/// The Pipelines in a file. If anything is wrong with it, that is printed instead.
fn load(file: &Path) -> Option<Vec<Pipeline>> {
    check(file).map_err(|faults| faults.iter().for_each(|fault| eprintln!("{}: {fault}", file.display()))).ok()
}

/// As `load`, for a command that takes one Pipeline.
pub(super) fn load_one(file: &Path) -> Option<Pipeline> {
    let [pipeline] = <[Pipeline; 1]>::try_from(load(file)?)
        .map_err(|all| eprintln!("{}: has {} Pipelines, and this command takes one", file.display(), all.len()))
        .ok()?;
    Some(pipeline)
}

fn check(file: &Path) -> Result<Vec<Pipeline>, Vec<String>> {
    let bytes = read(file).map_err(|error| vec![format!("cannot be read: {error}")])?;
    let pipelines = parse_manifest(&bytes).map_err(|error| match error {
        ManifestError::Invalid(invalid) => invalid.faults().to_vec(),
        other => vec![other.to_string()],
    })?;
    pipelines
        .iter()
        .try_for_each(|pipeline| transform::check(&pipeline.spec))
        .map_err(|invalid| invalid.faults().to_vec())?;
    pipelines.iter().try_for_each(|pipeline| check_offline(&pipeline.spec)).map_err(|problem| vec![problem.message])?;
    Ok(pipelines)
}

pub(super) fn read(file: &Path) -> std::io::Result<Vec<u8>> {
    let input: Box<dyn Read> =
        if file == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
    let mut bytes = Vec::new();
    if input.take(LARGEST_MANIFEST_BYTES + 1).read_to_end(&mut bytes)? as u64 > LARGEST_MANIFEST_BYTES {
        return Err(std::io::Error::other("it is over 4 MiB, which is too large for a manifest"));
    }
    Ok(bytes)
}
