//! The sink's part in `penstock check` and `penstock purge`.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::super::bucket::Bucket;
use super::super::coverage::NOTE_NAME;
use super::super::group_history::start_of;
use super::super::lineage;
use super::super::schemas::{MARK, SCHEMAS_DIRECTORY};
use super::super::store::ObjectStore;
use super::S3Sink;
use super::protocol::{Committer, MANIFEST_NAME, Manifest, SlotKeys};
use crate::api::FileFormat;
use crate::format::envelope::parse_name;
use crate::model::{Finding, Problem, ProblemReason, ShardId, Slot, Stored, several};
use crate::ports::Leftovers;

const CONCURRENT_DELETES: usize = 16;

/// Whether a key, given from a pipeline's directory on, is one that a sink writes. A `stagingPrefix` may be shared.
fn is_own(key: &str) -> bool {
    let Some((slot, rest)) = key.split_once('/') else { return key.starts_with("probe-") };
    if start_of(key).is_some()
        || key == MARK
        || key.strip_prefix(SCHEMAS_DIRECTORY).is_some_and(|id| id.parse::<u32>().is_ok())
    {
        return true;
    }
    (slot == "origin" || slot.parse::<u16>().is_ok())
        && ([MANIFEST_NAME, NOTE_NAME].contains(&rest)
            || ["segments/", "staged/", "columns/"].iter().any(|start| rest.starts_with(start)))
}

impl S3Sink {
    pub(crate) async fn check(&self) -> Result<Vec<Finding>, Problem> {
        let mut findings = self.check_writing(Some(("files", &self.layout.prefix))).await?;
        if let Some(groups) = &self.groups {
            findings.push(groups.check().await);
        }
        Ok(findings)
    }

    /// Tries the state's directory, the dead letters', and one more.
    pub(super) async fn check_writing(&self, output: Option<(&str, &String)>) -> Result<Vec<Finding>, Problem> {
        let (bucket, state) = (&self.bucket, &self.state_prefix);
        // AWS answers for an absent key without asking whether it may be read.
        if let Some(entry) = bucket.list(state, None, None).await?.entries.first() {
            bucket.head(&entry.key).await?;
        }
        let mut findings = vec![Finding::Ok(format!("logged in to {}", bucket.settings.place))];
        let letters = self.layout.dead_letters.get().map(|(prefix, _)| ("dead letters", prefix));
        for (what, directory) in output.into_iter().chain([("checkpoints and staged files", state)]).chain(letters) {
            findings.push(Finding::of(
                bucket.try_writing(directory).await.map(|()| format!("would write {what} under {directory:?}")),
            ));
        }
        findings.extend(bucket.try_deleting(state).await.unwrap_or_else(|problem| Some(problem.into())));
        Ok(findings)
    }

    /// Whether the state belongs to a backup that still has files. A restore needs it to prove that they are complete.
    pub(crate) async fn holds_a_backup(&self) -> Result<bool, Problem> {
        if self.layout.format != FileFormat::Envelope {
            return Ok(false);
        }
        let mut token = None;
        loop {
            let page = self.bucket.list(&self.layout.prefix, None, token).await?;
            if page.entries.iter().any(|entry| entry.key.rsplit('/').next().and_then(parse_name).is_some()) {
                return Ok(true);
            }
            token = page.next;
            if token.is_none() {
                return Ok(false);
            }
        }
    }

    /// Committed files are published first. With `keeps_state`, only staged files go.
    pub(crate) async fn add_leftovers(&self, keeps_state: bool, leftovers: &mut Leftovers) -> Result<(), Problem> {
        let (state, place) = (&self.state_prefix, &self.bucket.settings.place);
        let mut keys = BTreeSet::from_iter(self.bucket.list_all(state).await?.into_iter().map(|entry| entry.key));
        keys.retain(|key| key.strip_prefix(state).is_some_and(is_own));
        let shard_of =
            |key: &String| key.strip_prefix(state)?.strip_suffix(MANIFEST_NAME)?.trim_end_matches('/').parse().ok();
        for slot in Vec::from_iter(keys.iter().filter_map(shard_of).map(|shard| Slot::Shard(ShardId(shard)))) {
            let stored = self.bucket.get(&format!("{state}{slot}/{MANIFEST_NAME}")).await?;
            // A manifest that cannot be read may name committed files, whose only copies are the staged ones.
            let unreadable = |cause| {
                self.bucket.problem(
                    ProblemReason::RequestRefused,
                    format!("the manifest of shard {slot} cannot be read: {cause}"),
                )
            };
            let Manifest { pending, appends, .. } =
                stored.map(|(bytes, _)| Manifest::decode(&bytes)).transpose().map_err(unreadable)?.unwrap_or_default();
            if let Some(append) = appends.first() {
                let message = format!(
                    "shard {slot} has committed rows that may not be in table {} yet. Run the pipeline until they are",
                    append.table
                );
                return Err(self.bucket.problem(ProblemReason::RequestRefused, message));
            }
            if !pending.is_empty() {
                let (bucket, slot_keys) = (Arc::clone(&self.bucket), SlotKeys::new(state, slot));
                let what = format!(
                    "the staged copies of {} of shard {slot}, after publishing them",
                    several(pending.len(), "committed file")
                );
                leftovers.add(what, async move { Committer::take_over(bucket, slot_keys).await.map(drop) });
            }
        }
        if keeps_state {
            keys.retain(|key| key[state.len()..].contains("/staged/"));
        }
        if !keys.is_empty() {
            let (bucket, state, lineage_key) =
                (Arc::clone(&self.bucket), state.clone(), self.directories.lineage_key.clone());
            let what = format!("{} under {state:?} in {place}", several(keys.len(), "object"));
            leftovers.add(what, async move {
                remove(&bucket, &state, keys).await?;
                let (links, version) = lineage::read(bucket.as_ref(), &lineage_key).await?;
                // If another pipeline has just added a link, it adds it again.
                if links.is_empty() && version.is_some() { bucket.hide(&lineage_key).await.map(drop) } else { Ok(()) }
            });
        }
        Ok(())
    }
}

/// In a versioned bucket the checkpoints' versions stay, as the bucket's owner intends.
async fn remove(bucket: &Bucket, state: &str, keys: BTreeSet<String>) -> Result<(), Problem> {
    let delete = |key: String| async move {
        if key[state.len()..].contains("/staged/") {
            bucket.delete(&key).await
        } else {
            bucket.hide(&key).await.map(drop)
        }
    };
    stream::iter(keys).map(delete).buffered(CONCURRENT_DELETES).try_collect::<()>().await?;
    bucket.abandon_uploads(state, &format!("{state}{}", char::MAX)).await;
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_keys_that_a_sink_writes_are_its_own() {
        let own =
            ["origin/manifest", "3/coverage", "3/segments/a", "3/staged/1-a", "probe-1", "schemas/7", "groups/1-a"];
        let others = ["3/a.ndjson", "2026/manifest.json", "eu/manifest", "manifest", "schemas/a.avsc", "groups/a"];
        assert!(own.into_iter().all(super::is_own) && !others.into_iter().any(super::is_own));
    }
}
