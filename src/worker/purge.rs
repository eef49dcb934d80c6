//! Finds and removes what a pipeline has stored besides its output.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::assemble::{AnySink, kafka_source, settings, sink};
use crate::api::{Revision, Secrets};
use crate::connectors::kafka::KafkaSource;
use crate::model::{Inventory, Origin, Problem, ProblemReason, counted};
use crate::ports::{Access, Leftovers, Targets};
use crate::runtime::host::Host;
use crate::runtime::process::edges::{roll_call, signature_start};

pub(crate) struct Purge<'a> {
    revision: &'a Revision,
    source: Option<KafkaSource>,
    sink: AnySink,
}

impl<'a> Purge<'a> {
    pub(crate) fn new(revision: &'a Revision, secrets: &dyn Secrets) -> Result<Self, Problem> {
        let source = kafka_source(revision, secrets)?;
        Ok(Self { revision, sink: sink(revision, None, secrets)?, source })
    }

    pub(crate) async fn list(&self) -> Result<Inventory, Problem> {
        Ok(self.leftovers().await?.inventory)
    }

    pub(crate) async fn remove(&self) -> Result<Inventory, Problem> {
        let (sink, Revision { id, .. }) = (self.sink.shared(), self.revision);
        sink.connect(Access::Write).await?;
        if let Some(targets) = sink.capabilities().targets {
            let is_running = roll_call::is_running(
                &Host::new(Handle::current()),
                sink.as_ref(),
                targets.as_ref(),
                &settings(self.revision),
            )
            .await;
            if is_running.map_err(|problem| problem.at(format!("cannot tell whether pipeline {id} is running")))? {
                let message = format!(
                    "pipeline {id} is running, so nothing was removed. Delete its Pipeline, or stop `penstock run`, first"
                );
                return Err(Problem::new(ProblemReason::RequestRefused, message));
            }
        }
        self.leftovers().await?.remove().await
    }

    /// After a move, the old Pipeline has the id of the one that took its checkpoints over.
    async fn refuse_anothers_state(&self) -> Result<(), Problem> {
        let Revision { id, uid, .. } = self.revision;
        let origin = self.sink.shared().look_at_origin().await?;
        match origin.filter(|origin| origin.displaced.contains(uid)) {
            Some(Origin { owner, .. }) => Err(Problem::new(
                ProblemReason::RequestRefused,
                format!(
                    "another Pipeline (UID {owner}) has taken over the checkpoints of {id}, so nothing was removed. Just delete this one"
                ),
            )),
            None => Ok(()),
        }
    }

    /// The checkpoints go last, so that a purge that is cut short leaves a pipeline that can go on.
    async fn leftovers(&self) -> Result<Leftovers, Problem> {
        let (mut leftovers, id) = (Leftovers::default(), &self.revision.id);
        let Some(targets) = self.sink.shared().capabilities().targets else { return Ok(leftovers) };
        // The signature has the cluster's id, which a login gives.
        self.sink.shared().connect(Access::Read).await?;
        self.refuse_anothers_state().await?;
        let is_backup = matches!(&self.sink, AnySink::S3(sink) if sink.holds_a_backup().await?);
        // A source that has been shut down for good must not keep the rest from going.
        if let Some(source) = &self.source
            && let Err(problem) = source.add_leftovers(id, &signature_start(targets.as_ref(), id), &mut leftovers).await
        {
            leftovers.keep(format!("its consumer group, if there is one: {problem}"));
        }
        if is_backup {
            leftovers.keep(format!(
                "the checkpoints in {}: a restore needs them for as long as the backup's files exist",
                targets.address()
            ));
        } else {
            add_links(targets, id, &mut leftovers).await?;
        }
        match &self.sink {
            AnySink::Kafka(sink) => sink.add_leftovers(&mut leftovers).await?,
            AnySink::S3(sink) => sink.add_leftovers(is_backup, &mut leftovers).await?,
            AnySink::Iceberg(sink) => sink.store.add_leftovers(false, &mut leftovers).await?,
            AnySink::Stdout => {}
        }
        Ok(leftovers)
    }
}

async fn add_links(targets: Arc<dyn Targets>, id: &str, leftovers: &mut Leftovers) -> Result<(), Problem> {
    let (links, address) = (targets.links().await?, targets.address());
    let own = Vec::from_iter(links.iter().filter(|(_, link)| link.author.id == id && link.author.address == address));
    if !own.is_empty() {
        let written = counted("target", BTreeSet::from_iter(own.iter().map(|(_, link)| &link.target.name)));
        let removals = own.into_iter().map(|(key, _)| (key.clone(), None)).collect();
        leftovers.add(format!("the lineage entries for {written}"), async move { targets.record(removals).await });
    }
    Ok(())
}
