//! Skips: what the spec allows a source to leave out, and the count of what was.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{Incident, IncidentReason, Partition, ShardId, shard_of_partition, short_digest};

/// Records that did not reach the sink.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Skipped {
    /// They could not be read or written.
    pub bad_records: u64,
    /// They were gone before they were read, counted in offsets.
    pub lost_records: u64,
    /// Files that were committed, but removed before they were published or restored.
    pub lost_files: u64,
    /// They had no value, and the sink's format has only values.
    pub tombstones: u64,
    /// Not records, but their fields that had no column.
    #[serde(skip_serializing_if = "is_none")]
    pub fields: u64,
    /// Objects whose rest could not be read, with an unknown number of records.
    #[serde(skip_serializing_if = "is_none")]
    pub rests_of_objects: u64,
    /// Not records, but values that fit no column, and are in `_rescued`.
    #[serde(skip_serializing_if = "is_none")]
    pub rescued_values: u64,
}

fn is_none(count: &u64) -> bool {
    *count == 0
}

impl Skipped {
    /// Whether nothing was skipped.
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl std::fmt::Display for Skipped {
    /// Such as `2 bad records, the rest of an object`.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let counts = [
            (self.bad_records, "bad record"),
            (self.lost_records, "lost record"),
            (self.lost_files, "lost file"),
            (self.tombstones, "tombstone"),
            (self.fields, "field"),
            (self.rescued_values, "rescued value"),
        ];
        let counted = counts.into_iter().filter(|(count, _)| *count > 0);
        let mut parts =
            Vec::from_iter(counted.map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" })));
        match self.rests_of_objects {
            0 if parts.is_empty() => parts.push("nothing".to_owned()),
            0 => {}
            1 => parts.push("the rest of an object".to_owned()),
            count => parts.push(format!("the rest of {count} objects")),
        }
        f.write_str(&parts.join(", "))
    }
}

impl AddAssign for Skipped {
    fn add_assign(&mut self, more: Self) {
        self.bad_records = self.bad_records.saturating_add(more.bad_records);
        self.lost_records = self.lost_records.saturating_add(more.lost_records);
        self.lost_files = self.lost_files.saturating_add(more.lost_files);
        self.tombstones = self.tombstones.saturating_add(more.tombstones);
        self.fields = self.fields.saturating_add(more.fields);
        self.rescued_values = self.rescued_values.saturating_add(more.rescued_values);
        self.rests_of_objects = self.rests_of_objects.saturating_add(more.rests_of_objects);
    }
}

/// An incident that was skipped. It is stored with the cut that moves past it, and so is counted once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skip {
    /// What would have stopped the lane.
    pub incident: Incident,
    /// What it cost.
    pub counts: Skipped,
}

impl Incident {
    /// Moves on to an id that has had no answer. Every process comes to the same one.
    pub(crate) fn renew_id(&mut self, is_answered: impl Fn(&String) -> bool) {
        while is_answered(&self.id) {
            self.id = short_digest(&self.id);
        }
    }
}

/// Names a shard's incidents, and says which of them to skip.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remedies {
    /// The pipeline's latest rewind, with which earlier answers lapse. A shard's own would not survive a reshard.
    pub(crate) era: String,
    pub(crate) skips: BTreeSet<String>,
    /// The incidents that have been answered before.
    pub(crate) applied: BTreeSet<String>,
    pub(crate) skips_data_loss: bool,
    pub(crate) passes_bad_records: bool,
    /// Set once the pipeline has been resharded.
    pub(crate) first_shards: Option<u16>,
}

impl Remedies {
    /// As [`Incident::new`], for a shard that has been opened. Its id is one that has not been answered before.
    pub fn incident(
        &self,
        shard: ShardId,
        reason: IncidentReason,
        occasion: impl fmt::Display,
        message: impl Into<String>,
    ) -> Incident {
        let mut incident = self.standing_incident(shard, reason, occasion, message);
        // An answer acts once, and a Reset or an object that is uploaded again can bring its occasion back.
        incident.renew_id(|id| self.applied.contains(id));
        incident
    }

    /// One that keeps its id when it has been answered, for [`skip_each_part`](Self::skip_each_part).
    pub(crate) fn standing_incident(
        &self,
        shard: ShardId,
        reason: IncidentReason,
        occasion: impl fmt::Display,
        message: impl Into<String>,
    ) -> Incident {
        Incident::new(shard, reason, format!("{}/{occasion}", self.era), message)
    }

    /// An incident that holds one partition, and keeps its id when that moves to another shard.
    pub(crate) fn incident_in(
        &self,
        (shard, lane): (ShardId, &Partition),
        reason: IncidentReason,
        occasion: impl fmt::Display,
        message: String,
    ) -> Incident {
        let first = self.first_shards.map_or(shard, |shards| shard_of_partition(lane, shards));
        Incident { shard, ..self.incident(first, reason, format!("{lane}/{occasion}"), message).holding(lane) }
    }

    /// Whether a record that cannot be framed is to be [handed out](crate::ports::Batch::unreadable), not raised.
    pub fn passes_bad_records(&self) -> bool {
        self.passes_bad_records
    }

    /// The skip to hand out with the next batch if the spec allows it, or else the incident back.
    pub fn skip(&self, incident: Incident, counts: Skipped) -> Result<Skip, Incident> {
        let is_allowed =
            self.skips.contains(&incident.id) || (self.skips_data_loss && incident.reason == IncidentReason::DataLost);
        if is_allowed { Ok(Skip { incident, counts }) } else { Err(incident) }
    }

    /// As [`skip`](Self::skip), for an incident that several lanes meet once each. An answer holds for those that come later.
    pub(crate) fn skip_each_part(&self, incident: Incident, counts: Skipped) -> Result<Skip, Incident> {
        if self.applied.contains(&incident.id) { Ok(Skip { incident, counts }) } else { self.skip(incident, counts) }
    }
}
