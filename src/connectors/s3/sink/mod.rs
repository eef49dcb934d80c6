//! Files in a bucket as a sink.

mod background;
mod budget;
mod columns;
mod edges;
mod errands;
mod file;
mod files;
mod groups;
mod inspection;
mod layout;
pub(crate) mod protocol;
mod retention;
mod segments;
pub(crate) mod table;
mod writer;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::OnceCell;

use self::budget::Budget;
use self::columns::ColumnDocuments;
use self::edges::Directories;
use self::file::Staging;
use self::groups::GroupRecorder;
use self::layout::Layout;
use self::protocol::{Committer, SlotKeys, Takeover};
use self::retention::Retention;
pub use self::table::IcebergSink;
use self::writer::{Filer, Writer};
use super::bucket::Bucket;
use super::client::StoreSettings;
use super::lineage::LINEAGE_NAME;
use super::schemas::SchemaBackup;
use crate::api::{FileFormat, PathTemplate, S3SinkSpec, Secrets, as_directory};
use crate::model::{Problem, ProblemReason, Slot, short_digest};
use crate::ports::{
    Access, Capabilities, Destination, GroupReader, Opened, SchemaStore, Sink, SinkSettings, SinkStatus,
};

const LARGEST_ROW_GROUP_BYTES: usize = 128 << 20;

/// Stages files, commits them with one conditional write of a manifest, and then copies them to their final names.
pub struct S3Sink {
    bucket: Arc<Bucket>,
    layout: Arc<Layout>,
    directories: Arc<Directories>,
    columns: Arc<ColumnDocuments>,
    state_prefix: String,
    default_state_prefix: String,
    settings: SinkSettings,
    probed: OnceCell<()>,
    groups: Option<Arc<GroupRecorder>>,
}

impl S3Sink {
    /// The sink that `spec` describes.
    pub fn from_spec(spec: &S3SinkSpec, settings: SinkSettings, secrets: &dyn Secrets) -> Result<Self, Problem> {
        Self::in_store(StoreSettings::new("sink", spec.connection(), secrets)?, spec, settings)
    }

    fn in_store(store: StoreSettings, spec: &S3SinkSpec, settings: SinkSettings) -> Result<Self, Problem> {
        let bucket = Arc::new(Bucket::new(store, spec.encryption.clone(), spec.storage_class.clone()));
        let staging = Staging::new(Arc::clone(&bucket), Budget::new(settings.buffer_bytes));
        let layout = Arc::new(Layout {
            prefix: spec.directory(),
            signature: short_digest(format!("{} {}", settings.id, spec.directory())),
            path: spec
                .path()
                .map_err(|cause| Problem::new(ProblemReason::InvalidSpec, format!("spec.sink.s3.path: {cause}")))?,
            format: spec.format.unwrap_or_default(),
            compression: spec.compression.unwrap_or_default(),
            row_group_bytes: (settings.buffer_bytes / 4).min(LARGEST_ROW_GROUP_BYTES),
            dead_letters: OnceLock::new(),
            target_bytes: spec.target_file_bytes().0,
            staging,
            shapes: Mutex::default(),
            tombstones: Counter::default(),
            generation: AtomicU64::new(0),
        });
        let [state_prefix, default_state_prefix] = [spec.state_directory(), spec.default_state_directory()]
            .map(|directory| format!("{directory}{}/", settings.id));
        let directories = Directories {
            layout: Arc::clone(&layout),
            state_prefix: state_prefix.clone(),
            lineage_key: format!("{}{LINEAGE_NAME}", spec.state_directory()),
            refreshed: Mutex::default(),
            retention: spec.backup.as_ref().and_then(|backup| Some(Retention::new(&layout, backup.retention?.0))),
        };
        Ok(Self {
            columns: Arc::new(ColumnDocuments::new(&bucket, &state_prefix, layout.path.has_topic())),
            bucket,
            layout,
            directories: Arc::new(directories),
            state_prefix,
            default_state_prefix,
            settings,
            probed: OnceCell::new(),
            groups: None,
        })
    }

    /// Keeps dead letters as `Envelope` files under `prefix`, from the root of the bucket.
    #[must_use]
    pub fn with_dead_letters(self, prefix: &str) -> Self {
        self.keep_dead_letters(prefix);
        self
    }

    /// Keeps the history of these groups' offsets.
    pub(crate) fn with_groups(self, reader: Box<dyn GroupReader>) -> Self {
        Self { groups: Some(Arc::new(GroupRecorder::new(reader, &self))), ..self }
    }

    pub(crate) fn schema_store(&self) -> Box<dyn SchemaStore> {
        let (prefix, state_prefix) = (self.layout.prefix.clone(), self.state_prefix.clone());
        Box::new(SchemaBackup { bucket: Arc::clone(&self.bucket), prefix, state_prefix })
    }

    fn keep_dead_letters(&self, prefix: &str) {
        self.layout.dead_letters.get_or_init(|| (as_directory(prefix), PathTemplate::envelope()));
    }

    /// Finds a form of conditional write that the store honours.
    async fn probe(&self) -> Result<(), Problem> {
        for unquotes in [false, true] {
            self.bucket.unquote_etags(unquotes);
            if protocol::probe(self.bucket.as_ref(), &self.state_prefix).await? {
                return Ok(());
            }
        }
        Err(self.bucket.problem(ProblemReason::RequestRefused, "it refuses writes whose If-Match holds".to_owned()))
    }

    /// A Pipeline that was made again with a `stagingPrefix` would find no checkpoint, and write everything twice.
    async fn refuse_moved_state(&self) -> Result<(), Problem> {
        let keys = SlotKeys::new(&self.default_state_prefix, Slot::Origin);
        // A login need not be allowed to read there.
        if self.state_prefix != self.default_state_prefix
            && let Ok(Some(_)) = protocol::look(self.bucket.as_ref(), &keys).await
        {
            let message = format!(
                "this pipeline's checkpoints are under {}: remove stagingPrefix, or move them there",
                self.default_state_prefix
            );
            return Err(self.bucket.problem(ProblemReason::InvalidSpec, message));
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for S3Sink {
    fn capabilities(&self) -> Capabilities {
        let help = "Records with a null value, kept in Envelope files and left out of others";
        let retention = self.directories.retention.iter().map(|retention| Arc::clone(retention) as _);
        Capabilities {
            settings: Some(self.settings.clone()),
            segments: Some(self.directories.clone()),
            targets: Some(self.directories.clone()),
            slots: Some(self.directories.clone()),
            columns: Some(self.columns.clone()),
            coverage: (self.layout.format == FileFormat::Envelope).then(|| self.directories.clone() as _),
            chores: retention.chain(self.groups.iter().map(|groups| Arc::clone(groups) as _)).collect(),
            counters: vec![("s3_tombstones", help, self.layout.tombstones.clone())],
        }
    }

    fn status(&self) -> SinkStatus {
        SinkStatus { buffered_bytes: self.layout.staging.budget.used(), forwarding: None }
    }

    async fn connect(&self, access: Access) -> Result<Destination, Problem> {
        if self.look(Slot::Origin).await?.is_none() {
            self.refuse_moved_state().await?;
        }
        if access == Access::Write {
            self.probed.get_or_try_init(|| self.probe()).await?;
        }
        Ok(Destination { keeps_topic_configs: self.layout.format == FileFormat::Envelope, ..Destination::default() })
    }

    async fn look(&self, slot: Slot) -> Result<Option<Vec<u8>>, Problem> {
        protocol::look(self.bucket.as_ref(), &SlotKeys::new(&self.state_prefix, slot)).await
    }

    async fn open(&self, slot: Slot) -> Result<Opened, Problem> {
        let Takeover { committer, document, lost } =
            Committer::take_over(Arc::clone(&self.bucket), SlotKeys::new(&self.state_prefix, slot)).await?;
        let filer = Filer::new(&self.layout, &committer.keys, slot);
        Ok(Opened { document, lost, writer: Box::new(Writer::new(filer, committer)) })
    }
}
