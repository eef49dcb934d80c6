//! Turns the configuration of MirrorMaker 2, or of Connect's S3 or Iceberg sink, into Pipelines. It does no I/O.
//!
//! A value reaches the output only by being taken for a field that holds no secret. Messages name settings, never values.

mod client;
mod documents;
mod draft;
mod iceberg_sink;
mod login;
mod mirror;
mod patterns;
mod positions;
mod properties;
mod reasons;
mod s3_files;
mod s3_sink;
mod settings;
mod sink_connector;
mod strimzi;

use self::documents::{Document, Kind};
pub(crate) use self::draft::Draft;
use self::draft::Drafts;
pub(crate) use self::positions::{OffsetStore, OffsetsFile, Positions};
use self::settings::Settings;

/// The error tells the user what to change.
type Outcome<T> = Result<T, String>;

pub(crate) struct Import {
    pub(crate) drafts: Vec<Draft>,
    /// A line for each setting or document that no Pipeline carries.
    not_carried: Vec<String>,
}

/// The Connect cluster that runs a connector. Its settings are empty if it was not given.
#[derive(Clone, Default)]
struct Worker {
    settings: Settings,
    is_known: bool,
}

impl Import {
    /// Each file is a name and its bytes. `bootstrap_servers` stands for a Connect worker's.
    pub(crate) fn new(files: &[(String, Vec<u8>)], bootstrap_servers: Option<&str>) -> Outcome<Self> {
        let mut documents = Vec::new();
        for (name, bytes) in files {
            documents.extend(documents::parse(name, bytes).map_err(|fault| format!("{name}: {fault}"))?);
        }
        let mut drafts = Drafts::default();
        for document in &documents {
            translate(document, &documents, bootstrap_servers, &mut drafts)
                .map_err(|fault| format!("{}: {fault}", document.place))?;
        }
        let not_carried: Vec<String> = documents.iter().flat_map(not_carried).collect();
        if drafts.0.is_empty() {
            let wanted = "there is nothing to import. It takes MirrorMaker 2's properties, which set `clusters`; a \
                          KafkaMirrorMaker2; or the configuration of an S3 sink, an Iceberg sink or a MirrorSourceConnector";
            let others = documents.iter().filter(|document| matches!(document.kind, Kind::Other(_)));
            return Err(others.flat_map(self::not_carried).fold(wanted.to_owned(), |all, line| all + "\n" + &line));
        }
        Ok(Self { drafts: drafts.0, not_carried })
    }

    /// Drops every Pipeline but one.
    pub(crate) fn keep_only(&mut self, name: &str) -> Outcome<()> {
        let names = Vec::from_iter(self.drafts.iter().map(|draft| draft.name.as_str())).join(", ");
        self.drafts.retain(|draft| draft.name == name);
        if self.drafts.is_empty() { Err(format!("there is no Pipeline {name}, only {names}")) } else { Ok(()) }
    }

    /// What a person must know, as lines that are safe in a YAML comment and on a terminal.
    pub(crate) fn report(&self) -> Vec<String> {
        let mut lines: Vec<String> = self.drafts.iter().flat_map(Draft::report).collect();
        if !self.not_carried.is_empty() {
            lines.push("Not carried:".to_owned());
            lines.extend(self.not_carried.iter().map(|line| format!("  {line}")));
        }
        let is_safe = |character: char| character == ' ' || character.is_ascii_graphic() || character.is_alphanumeric();
        lines.iter().map(|line| line.replace(|character| !is_safe(character), "?")).collect()
    }

    /// The report as comments, and then the Pipelines.
    pub(crate) fn yaml(&self) -> Outcome<String> {
        let mut text: String = self.report().iter().map(|line| format!("# {line}\n")).collect();
        for draft in &self.drafts {
            draft.spec()?;
            text += "---\n";
            text += &serde_saphyr::to_string(&draft.manifest()).map_err(|error| error.to_string())?;
        }
        Ok(text)
    }
}

fn translate(document: &Document, all: &[Document], bootstrap: Option<&str>, drafts: &mut Drafts) -> Outcome<()> {
    match document.kind {
        Kind::MirrorMaker => mirror::dedicated(&document.settings, drafts),
        Kind::StrimziMirrorMaker => strimzi::mirrors(document, drafts),
        Kind::S3Sink => s3_sink::translate(document, &worker(document, all, bootstrap)?, drafts),
        Kind::IcebergSink => iceberg_sink::translate(document, &worker(document, all, bootstrap)?, drafts),
        Kind::MirrorSource => mirror::connector(document, &worker(document, all, bootstrap)?, drafts),
        Kind::Worker | Kind::StrimziWorker | Kind::Other(_) => Ok(()),
    }
}

fn worker(connector: &Document, all: &[Document], bootstrap: Option<&str>) -> Outcome<Worker> {
    let runs_it = |document: &&Document| match document.kind {
        Kind::Worker => true,
        Kind::StrimziWorker => connector.connect_cluster.as_ref().is_none_or(|name| {
            document.name.as_ref() == Some(name)
                && document.namespace.as_ref().zip(connector.namespace.as_ref()).is_none_or(|(one, other)| one == other)
        }),
        _ => false,
    };
    let mut worker = match Vec::from_iter(all.iter().filter(runs_it)).as_slice() {
        [] => Worker::default(),
        [one] if one.kind == Kind::Worker => Worker { settings: one.settings.clone(), is_known: true },
        [one] => Worker { settings: strimzi::worker(one)?, is_known: true },
        _ => return Err("several Connect workers are given: give only the one that runs this connector".to_owned()),
    };
    if let Some(servers) = bootstrap {
        worker.settings =
            worker.settings.then(&Settings::implied("--bootstrap-servers", [("bootstrap.servers", servers)]));
    }
    Ok(worker)
}

fn not_carried(document: &Document) -> Vec<String> {
    let place = &document.place;
    match document.kind {
        Kind::Other(why) => vec![format!("{place}: {why}")],
        _ => document.settings.not_carried().map(|(name, why)| format!("{place}: {name}: {why}")).collect(),
    }
}

#[cfg(test)]
mod tests;
