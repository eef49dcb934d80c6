//! The columns that all of a pipeline's shards agree on before they use them.

use std::sync::Arc;

use super::Setback;
use crate::model::{Table, Wish};

/// A sink's side of that. It is called on pipeline threads, so it never waits: it starts the work, and says to come again.
pub(crate) trait SharedColumns: Send + Sync {
    /// The columns for a topic's records, as this process last saw them.
    fn agreed(&self, topic: &str) -> Result<Arc<Table>, Setback>;

    /// Asks for more. A wish may be passed over while another is being granted, so the caller looks again and repeats it.
    fn propose(&self, topic: &str, wish: Wish) -> Setback;
}
