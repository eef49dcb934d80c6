//! `penstock compile`, which the operator runs: a spec on standard input, and a JSON list of its program's faults out.

use std::process::ExitCode;

use super::heap;
use crate::api::parse_spec;
use crate::transform;

const CPU_SECONDS: u64 = 5;
/// This counts the compiler's whole stack, of which little is ever touched.
const DATA_BYTES: u64 = 96 << 20;

pub(super) fn compile() -> anyhow::Result<ExitCode> {
    heap::confine(CPU_SECONDS, DATA_BYTES)?;
    let invalid =
        parse_spec(&serde_json::from_reader(std::io::stdin().lock())?).and_then(|spec| transform::check(&spec));
    serde_json::to_writer(std::io::stdout(), invalid.err().unwrap_or_default().faults())?;
    Ok(ExitCode::SUCCESS)
}
