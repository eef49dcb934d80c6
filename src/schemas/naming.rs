//! Which subjects are a pipeline's, and what they are called on the other side. No I/O.

use crate::api::{PipelineSpec, TopicSelection};
use crate::model::{Problem, ProblemReason};

pub(crate) struct Naming {
    /// `None` takes all that a backup has.
    pub(super) topics: Option<TopicSelection>,
    /// The target's name, with `{topic}` for the source's.
    pub(super) template: String,
}

impl Naming {
    pub(crate) fn of(spec: &PipelineSpec) -> Result<Self, Problem> {
        let read = spec.source.kafka.as_ref().map(|source| source.selection()).transpose();
        let read = read.map_err(|error| Problem::new(ProblemReason::InvalidSpec, error.to_string()))?;
        let restored = || spec.restore()?.topics.clone().map(TopicSelection::Listed);
        let template = spec.sink.kafka.as_ref().map_or("{topic}", |sink| sink.topic()).to_owned();
        Ok(Self { topics: read.or_else(restored), template })
    }

    /// The topic and the rest, if it is named after one of the pipeline's: for its keys, its values or a record's full name.
    fn split<'a>(&self, subject: &'a str) -> Option<(&'a str, &'a str)> {
        let (topic, rest) = subject.rsplit_once('-')?;
        let is_own = self.topics.as_ref().is_none_or(|topics| topics.includes(topic));
        (is_own && (["key", "value"].contains(&rest) || rest.contains('.'))).then_some((topic, rest))
    }

    pub(super) fn includes(&self, subject: &str) -> bool {
        self.split(subject).is_some() || self.topics.is_none()
    }

    pub(super) fn on_target(&self, subject: &str) -> String {
        let renamed = |(topic, rest)| format!("{}-{rest}", self.template.replace("{topic}", topic));
        self.split(subject).map_or_else(|| subject.to_owned(), renamed)
    }
}
