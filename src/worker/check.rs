//! Tries the logins and permissions that a run would need. It goes on after a failure, so that one check names them all.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::assemble::{AnySink, kafka_source, schema_copier, settings, sink};
use crate::api::{Revision, Secrets};
use crate::connectors::s3::S3Source;
use crate::model::{Finding, Problem, ProblemReason, ShardMap, TopicShape};
use crate::ports::{Access, Destination, Source, Transform};
use crate::runtime::Forecast;
use crate::transform::Shaper;

/// For each step.
const PATIENCE: Duration = Duration::from_secs(60);

struct Check<'a> {
    revision: &'a Revision,
    sink: AnySink,
    /// `None` if the sink refused the login.
    destination: Option<Destination>,
    findings: Vec<Finding>,
    topics: BTreeMap<String, TopicShape>,
    first_bounds: Option<Value>,
    stored_map: Option<ShardMap>,
}

pub(crate) async fn check(revision: &Revision, secrets: &(dyn Secrets + Sync)) -> Vec<Finding> {
    let mut findings = Vec::new();
    // A login that is refused fails several steps in the same words.
    for finding in try_all(revision, secrets).await.unwrap_or_else(|problem| vec![problem.into()]) {
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    findings
}

async fn try_all(revision: &Revision, secrets: &(dyn Secrets + Sync)) -> Result<Vec<Finding>, Problem> {
    let (spec, kafka) = (&revision.spec, kafka_source(revision, secrets)?);
    let sink = sink(revision, kafka.as_ref(), secrets)?;
    let mut check = Check {
        revision,
        sink,
        destination: None,
        findings: Vec::new(),
        topics: BTreeMap::new(),
        first_bounds: None,
        stored_map: None,
    };
    check.destination =
        step("logging in to the sink", check.sink.shared().connect(Access::Read), &mut check.findings).await;

    if let Some(mut source) = kafka
        && check.foresee(&mut source).await
    {
        let checking = async {
            let mut found = source.check(&check.topics, check.first_bounds.as_ref()).await?;
            if !matches!(check.sink, AnySink::Stdout) {
                found.push(source.check_group().await?);
            }
            Ok(found)
        };
        let found = step("checking the source", checking, &mut check.findings).await;
        check.findings.splice(..0, found.unwrap_or_default());
    }
    if let Some(section) = &spec.source.s3 {
        let mut source = S3Source::from_spec(section, secrets)?;
        check.topics.extend(
            (!section.is_envelope())
                .then(|| (section.bucket.clone(), TopicShape::with_partitions(settings(revision).shards.into()))),
        );
        if check.foresee(&mut source).await {
            if let Some((shape, map)) =
                check.topics.get_mut(&section.bucket).zip(check.stored_map.as_ref()).filter(|_| !section.is_envelope())
            {
                shape.partitions = map.first_shards.into();
            }
            let found = step("checking the source", source.check(), &mut check.findings).await;
            check.findings.splice(..0, found.unwrap_or_default());
        }
    }
    if let Some(shaper) = Shaper::from_spec(spec, secrets)? {
        let is_connected =
            step("logging in to the schema registry", shaper.connect(), &mut check.findings).await.is_some();
        let of_sink = spec.sink.kafka.as_ref().and_then(|sink| sink.schema_registry.as_ref());
        let registry = spec.payloads().registry.into_iter().chain(of_sink).filter(|_| is_connected);
        check.findings.extend(
            registry.map(|registry| Finding::Ok(format!("logged in to the schema registry at {}", registry.url))),
        );
    }
    if let Some(copier) = schema_copier(revision, &check.sink, secrets)? {
        let found = step("comparing the schemas", copier.check(), &mut check.findings).await;
        check.findings.extend(found.unwrap_or_default());
    }
    let checking = async {
        match &check.sink {
            AnySink::Kafka(sink) => {
                let stored = check.stored_map.as_ref().map(|map| map.shards);
                sink.check(&check.topics, spec.shards.or(stored).unwrap_or(settings(revision).shards), stored.is_some())
                    .await
            }
            AnySink::S3(sink) if check.destination.is_some() => sink.check().await,
            AnySink::Iceberg(sink) if check.destination.is_some() => sink.check(check.topics.keys()).await,
            AnySink::S3(_) | AnySink::Iceberg(_) | AnySink::Stdout => Ok(Vec::new()),
        }
    };
    let found = step("checking the sink", checking, &mut check.findings).await;
    check.findings.extend(found.unwrap_or_default());
    Ok(check.findings)
}

impl Check<'_> {
    /// Says whether the source has logged in.
    async fn foresee(&mut self, source: &mut impl Source) -> bool {
        let (settings, destination) = (settings(self.revision), self.destination.clone().unwrap_or_default());
        let (directives, topics) = (self.revision.spec.directives(), std::mem::take(&mut self.topics));
        let mut forecast = Forecast {
            source,
            settings: &settings,
            uid: &self.revision.uid,
            directives,
            topics,
            first_bounds: None,
            stored_map: None,
        };
        let status = step("logging in to the source", forecast.log_in(&destination), &mut self.findings).await;
        if let Some(status) = &status {
            self.findings.extend(status.problems.iter().cloned().map(Finding::from));
            self.findings.extend(status.degraded.iter().map(|degradation| Finding::Note(degradation.message.clone())));
        }
        if status.is_some() && self.destination.is_some() {
            let sink = self.sink.shared();
            let beginning = step(
                "finding where a run would begin",
                forecast.beginning(sink.as_ref(), &destination),
                &mut self.findings,
            )
            .await;
            self.findings.extend(beginning);
        }
        (self.topics, self.first_bounds, self.stored_map) =
            (forecast.topics, forecast.first_bounds, forecast.stored_map);
        if let Some((from, to)) = self
            .stored_map
            .as_ref()
            .map(|map| map.shards)
            .zip(self.revision.spec.shards)
            .filter(|(from, to)| from != to)
        {
            self.findings.push(Finding::Ok(format!("would change the number of shards from {from} to {to}")));
        }
        status.is_some()
    }
}

async fn step<T>(
    doing: &str,
    work: impl Future<Output = Result<T, Problem>>,
    findings: &mut Vec<Finding>,
) -> Option<T> {
    let timed_out =
        |_| Err(Problem::new(ProblemReason::Unreachable, format!("{doing} took over {} s", PATIENCE.as_secs())));
    tokio::time::timeout(PATIENCE, work)
        .await
        .unwrap_or_else(timed_out)
        .map_err(|problem| findings.push(problem.into()))
        .ok()
}
