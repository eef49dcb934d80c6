//! Drafts a schema from records, for `penstock schema`.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::Shaper;
use crate::api::ColumnSpec;
use crate::model::{Output, Problem, Record, SourceObject, Wish};
use crate::ports::{Setback, Transform};

/// Notes the columns that each record calls for, and gives no output. Its clones share their notes.
#[derive(Clone)]
pub(crate) struct Drafter {
    shaper: Arc<Shaper>,
    /// With the number of records that it stands for.
    wish: Arc<Mutex<(Wish, usize)>>,
}

impl Drafter {
    /// The shaper's columns must be shared ones that may grow.
    pub(crate) fn new(shaper: Shaper) -> Self {
        Self { shaper: Arc::new(shaper), wish: Arc::default() }
    }

    pub(crate) fn records(&self) -> usize {
        self.wish.lock().1
    }

    pub(crate) fn schema(&self) -> Vec<ColumnSpec> {
        let own = Wish { added: Vec::new(), ..self.wish.lock().0.clone() };
        own.granted(&[]).iter().flatten().map(ColumnSpec::of).collect()
    }
}

#[async_trait]
impl Transform for Drafter {
    async fn connect(&self) -> Result<(), Problem> {
        self.shaper.connect().await
    }

    fn apply<'a>(
        &self,
        record: &Record<'a>,
        object: Option<&SourceObject>,
        _: &mut Vec<Output<'a>>,
    ) -> Result<(), Setback> {
        let (wishes, mut noted) = (self.shaper.wishes(record, object)?, self.wish.lock());
        wishes.iter().for_each(|wish| noted.0.include(wish));
        noted.1 += 1;
        Ok(())
    }

    fn look_ahead(&self, records: &[Record<'_>]) {
        self.shaper.look_ahead(records);
    }
}
