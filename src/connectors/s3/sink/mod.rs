//! Files in a bucket as a sink.

mod budget;
mod file;
mod protocol;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{OnceCell, Semaphore};

use self::budget::Budget;
use self::file::Staging;
use self::protocol::{Committer, SlotKeys, Takeover};
use self::writer::{Layout, Writer};
use super::bucket::Bucket;
use super::client::Settings;
use crate::api::{FileFormat, S3SinkSpec, STATE_DIRECTORY, Secrets};
use crate::model::{Problem, ProblemReason, Slot, TopicShape};
use crate::ports::{Destination, Opened, Sink, SinkSettings};
use crate::telemetry::Metrics;

const CONCURRENT_UPLOADS: usize = 16;

/// Stages files, commits them with one conditional write of a manifest, and then copies them to their final names.
pub struct S3Sink {
    bucket: Arc<Bucket>,
    layout: Arc<Layout>,
    state_prefix: String,
    settings: SinkSettings,
    probed: OnceCell<()>,
}

impl S3Sink {
    /// The sink that `spec` describes.
    pub fn from_spec(spec: &S3SinkSpec, settings: SinkSettings, secrets: &dyn Secrets) -> Result<Self, Problem> {
        let bucket = Arc::new(Bucket::new(
            Settings::new("sink", spec.connection(), secrets)?,
            spec.encryption.clone(),
            spec.storage_class.clone(),
        ));
        let staging = Staging {
            bucket: Arc::clone(&bucket),
            budget: Budget::new(settings.buffer_bytes),
            compression: spec.compression.unwrap_or_default(),
            requests: Semaphore::new(CONCURRENT_UPLOADS),
        };
        let layout = Layout {
            prefix: spec.directory(),
            path: spec
                .path()
                .map_err(|cause| Problem::new(ProblemReason::InvalidSpec, format!("spec.sink.s3.path: {cause}")))?,
            format: spec.format.unwrap_or_default(),
            target_bytes: spec.target_file_bytes().0,
            staging: Arc::new(staging),
            shapes: Mutex::default(),
            tombstones: Counter::default(),
        };
        let state_prefix = format!("{}{STATE_DIRECTORY}/{}/", layout.prefix, settings.id);
        Ok(Self { bucket, layout: Arc::new(layout), state_prefix, settings, probed: OnceCell::new() })
    }
}

#[async_trait]
impl Sink for S3Sink {
    fn settings(&self) -> Option<&SinkSettings> {
        Some(&self.settings)
    }

    fn register_metrics(&self, metrics: &Metrics) {
        metrics.register(
            "s3_tombstones",
            "Records with a null value, kept in Envelope files and left out of others",
            self.layout.tombstones.clone(),
        );
    }

    fn buffered_bytes(&self) -> usize {
        self.layout.staging.budget.used()
    }

    async fn connect(&self) -> Result<Destination, Problem> {
        self.look(Slot::Origin).await?;
        self.probed.get_or_try_init(|| protocol::probe(self.bucket.as_ref(), &self.state_prefix)).await?;
        Ok(Destination { keeps_topic_configs: self.layout.format == FileFormat::Envelope, ..Destination::default() })
    }

    async fn prepare(&self, topic: &str, shape: &TopicShape) -> Result<(), Problem> {
        self.layout.shapes.lock().insert(topic.to_owned(), shape.clone());
        Ok(())
    }

    async fn look(&self, slot: Slot) -> Result<Option<Vec<u8>>, Problem> {
        protocol::look(self.bucket.as_ref(), &SlotKeys::new(&self.state_prefix, slot)).await
    }

    async fn open(&self, slot: Slot) -> Result<Opened, Problem> {
        let Takeover { committer, document, lost } =
            Committer::take_over(Arc::clone(&self.bucket), SlotKeys::new(&self.state_prefix, slot)).await?;
        Ok(Opened { document, lost, writer: Box::new(Writer::new(Arc::clone(&self.layout), committer, slot)) })
    }
}
