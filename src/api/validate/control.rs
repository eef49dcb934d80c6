//! The checks of rewinds, recoveries, autoscaling and pod settings.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Invalid, position};
use crate::api::{ALLOWED_ENV, LogEnd, PipelineSpec, PodOptions, Position, Span};
use crate::model::Action;

const MOST_RECOVERIES: usize = 256;

pub(super) fn check(spec: &PipelineSpec, found: &mut Invalid) {
    let selection = spec.source.kafka.as_ref().and_then(|source| source.selection().ok());
    let check_position = |path: &str, to: &Position, found: &mut Invalid| {
        position(path, to, selection.as_ref(), found);
        found.require(
            spec.source.s3.is_none() || to.position == Some(LogEnd::Earliest),
            path,
            "an S3 source can only go to position: Earliest",
        );
    };
    if let Some(rewind) = &spec.rewind {
        found.label("spec.rewind.id", Some(&rewind.id), 63);
        check_position("spec.rewind.to", &rewind.to, found);
    }
    found.require(
        spec.recover.len() <= MOST_RECOVERIES,
        "spec.recover",
        format!("has over {MOST_RECOVERIES} entries; remove those that were applied"),
    );
    let mut ids = BTreeSet::new();
    for (index, entry) in spec.recover.iter().enumerate() {
        let path = format!("spec.recover[{index}]");
        found.label(&format!("{path}.id"), Some(&entry.id), 63);
        found.require(ids.insert(&entry.id), &path, format!("incident {} is answered twice", entry.id));
        found.require(
            entry.to.is_some() == (entry.action == Action::Reset),
            &path,
            "Reset needs `to`, and the other actions take none",
        );
        entry.to.iter().for_each(|to| check_position(&format!("{path}.to"), to, found));
    }
    if let Some(autoscale) = &spec.autoscale {
        let times = Span(Duration::from_secs(5))..=Span(Duration::from_secs(86_400));
        found.within("spec.autoscale.maxReplicas", Some(autoscale.max_replicas), &(1..=256));
        found.within("spec.autoscale.minReplicas", autoscale.min_replicas, &(0..=autoscale.max_replicas));
        found.within("spec.autoscale.targetLagSeconds", autoscale.target_lag_seconds, &(1..=86_400));
        found.within("spec.autoscale.wakeInterval", autoscale.wake_interval, &times);
        found.within("spec.autoscale.cooldown", autoscale.cooldown, &times);
    }
    spec.pod.iter().for_each(|options| pod(options, found));
}

fn pod(options: &PodOptions, found: &mut Invalid) {
    for variable in options.env.iter().filter(|variable| !ALLOWED_ENV.contains(&variable.name.as_str())) {
        found.add("spec.pod.env", format!("`{}` cannot be set; these can: {}", variable.name, ALLOWED_ENV.join(", ")));
    }
    // These ask the kubelet, the container runtime or the network plugin for less confinement or for more devices.
    let asks_the_node = |name: &&String| {
        let domain = name.split('/').next().unwrap_or_default();
        ["security.alpha.kubernetes.io", "security.beta.kubernetes.io", "cni.cncf.io", "cdi.k8s.io"]
            .iter()
            .any(|end| domain.ends_with(end))
            || name.starts_with("io.kubernetes.")
            || name.starts_with("io.katacontainers.")
    };
    for name in options.annotations.iter().flatten().map(|(name, _)| name).filter(asks_the_node) {
        found.add("spec.pod.annotations", format!("`{name}` cannot be set: it could ask for privilege or host access"));
    }
    let is_system = options.priority_class_name.as_ref().is_some_and(|class| class.starts_with("system-"));
    found.require(!is_system, "spec.pod.priorityClassName", "the system classes are for the cluster's own pods");
}
