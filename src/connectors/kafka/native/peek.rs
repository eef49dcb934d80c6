//! Looks at the records of a batch that is forwarded as it is.

use super::batch::{HEADER_BYTES, Header};
use super::records::Bookmark;
use super::unpacked::Unpacked;
use crate::model::Record;
use crate::ports::SealedBatch;

pub(crate) fn visit_records(
    batch: &SealedBatch,
    record_bytes: usize,
    visit: &mut dyn FnMut(&Record<'_>),
) -> Result<(), String> {
    let header = Header::read(&batch.bytes).map_err(|flaw| format!("{flaw:?}"))?;
    let packed = batch.bytes.slice(HEADER_BYTES..);
    let (mut unpacked, mut bookmark) = (Unpacked::first(header.codec, packed, 0, record_bytes)?, Bookmark::default());
    loop {
        if bookmark.is_at_end(&unpacked.plain) && !unpacked.is_last() {
            (unpacked, bookmark) = (unpacked.next(record_bytes)?, bookmark.in_next_window());
        }
        let Some(span) = bookmark.next(&header, &unpacked.plain)? else { return Ok(()) };
        visit(&span.record(&unpacked.plain, "", 0));
    }
}
