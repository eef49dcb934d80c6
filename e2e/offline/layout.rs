use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Each module, and the others that it may use. All may use `telemetry` and `meter`, and their tests `testing`, `fuzz` and `flaw`.
const LAYERS: &[(&str, &[&str])] = &[
    ("model", &[]),
    ("api", &["model"]),
    ("ports", &["model"]),
    ("conformance", &["model", "ports"]),
    ("format", &["model", "api", "ports"]),
    ("net", &["model", "api"]),
    ("connectors", &["model", "api", "ports", "format", "net"]),
    ("schemas", &["model", "api", "ports", "format", "net"]),
    ("import", &["model", "api"]),
    ("runtime", &["model", "ports"]),
    ("transform", &["model", "api", "ports", "format", "net"]),
    ("operator", &["model", "api", "net", "transform"]),
];

fn rust_files(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] }).collect()
}

#[test]
fn modules_use_only_the_layers_below_them() {
    let path = regex::Regex::new(r"(?m)^\s*[^/\s].*?\bcrate::(\w+)").unwrap();
    for (layer, allowed) in LAYERS {
        for file in rust_files(&Path::new("src").join(layer)) {
            for found in path.captures_iter(&std::fs::read_to_string(&file).unwrap()) {
                let used = &found[1];
                assert!(
                    allowed.contains(&used) || [layer, "meter", "telemetry", "testing", "fuzz", "flaw"].contains(&used),
                    "{} uses {used}",
                    file.display()
                );
            }
        }
    }
}

/// The names from `src` down to a file's module.
fn module_of(file: &Path) -> Vec<String> {
    let names = file.with_extension("");
    names.iter().skip(1).map(|name| name.to_str().unwrap().to_owned()).filter(|name| name != "mod").collect()
}

/// For each module directly under `parent`, the others there that it names.
fn imports_within(parent: &[&str]) -> BTreeMap<String, BTreeSet<String>> {
    let path = regex::Regex::new(r"\b(crate::|(?:super::)+)(\w+(?:::\w+)*)").unwrap();
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for file in rust_files(&Path::new("src").join(parent.join("/"))) {
        let (module, text) = (module_of(&file), std::fs::read_to_string(&file).unwrap());
        let Some(own) = module.get(parent.len()) else { continue };
        if module.iter().any(|name| name == "tests") {
            continue;
        }
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for found in path.captures_iter(code) {
            let kept = if &found[1] == "crate::" { 0 } else { module.len() - found[1].matches("super").count() };
            let named = Vec::from_iter(module[..kept].iter().map(String::as_str).chain(found[2].split("::")));
            let other = named.strip_prefix(parent).and_then(<[_]>::first).filter(|other| *other != own);
            imports.entry(own.clone()).or_default().extend(other.map(|other| (*other).to_owned()));
        }
    }
    imports
}

#[test]
fn no_connector_imports_another() {
    let imports = imports_within(&["connectors"]);
    assert!(imports.contains_key("kafka") && imports.values().all(BTreeSet::is_empty), "{imports:?}");
}

#[test]
fn the_parts_of_the_kafka_connector_and_of_the_runtime_form_no_cycle() {
    for (parent, (user, used)) in [
        (&["connectors", "kafka"][..], ("sink", "native")),
        (&["runtime"], ("shard", "process")),
        (&["runtime", "process"], ("origin", "edges")),
    ] {
        let mut imports = imports_within(parent);
        assert!(imports[user].contains(used));
        // A name that the parent passes on would hide where it comes from.
        assert!(imports.values().flatten().all(|used| used.starts_with(char::is_lowercase)), "{imports:?}");
        while let Some(leaf) = imports.keys().find(|part| imports[*part].iter().all(|used| !imports.contains_key(used)))
        {
            imports.remove(&leaf.clone());
        }
        assert!(imports.is_empty(), "{imports:?}");
    }
}

#[test]
fn a_transform_knows_no_sink_and_the_runtime_no_connectors_features() {
    for (folder, words) in
        [("src/transform", r"\.sink\b|SinkSpec"), ("src/ports", "Kafka|Envelope"), ("src/runtime", "Kafka|Envelope")]
    {
        let words = regex::Regex::new(words).unwrap();
        for file in rust_files(Path::new(folder)).iter().filter(|file| !file.to_str().unwrap().contains("tests")) {
            assert!(!words.is_match(&std::fs::read_to_string(file).unwrap()), "{}", file.display());
        }
    }
}

#[test]
fn only_its_own_folder_names_rdkafka() {
    let path = regex::Regex::new(r"\brdkafka(_sys)?::").unwrap();
    let mut users = rust_files(Path::new("src"));
    users.retain(|file| path.is_match(&std::fs::read_to_string(file).unwrap()));
    assert!(
        !users.is_empty() && users.iter().all(|file| file.starts_with("src/connectors/kafka/librdkafka")),
        "{users:?}"
    );
}

#[test]
fn the_runtime_has_no_clock_randomness_or_executor_but_its_hosts() {
    let own = regex::Regex::new(
        r"Instant::now|\.elapsed\(\)|tokio::time|fastrand::|tokio::spawn|JoinSet|select! \{\s*[^b\s]",
    )
    .unwrap();
    // These run on threads of their own, or outside a pipeline.
    let exempt = ["host", "threads", "parked", "builder", "forecast", "tests"];
    for file in rust_files(Path::new("src/runtime")) {
        let text = std::fs::read_to_string(&file).unwrap();
        let found = own.find(text.split("#[cfg(test)]\nmod tests {").next().unwrap());
        assert!(
            found.is_none() || exempt.iter().any(|name| file.ends_with(format!("{name}.rs"))),
            "{}: {found:?}",
            file.display()
        );
    }
}
