use std::path::{Path, PathBuf};

/// Each module, and the others that it may use. All may use `telemetry`, and their tests `testing` and `fuzz`.
const LAYERS: &[(&str, &[&str])] = &[
    ("model", &[]),
    ("api", &["model"]),
    ("ports", &["model"]),
    ("conformance", &["model", "ports"]),
    ("format", &["model", "api", "ports"]),
    ("net", &["model", "api"]),
    ("connectors", &["model", "api", "ports", "format", "net"]),
    ("import", &["model", "api"]),
    ("runtime", &["model", "ports"]),
    ("transform", &["model", "api", "ports", "format", "net"]),
    ("operator", &["model", "api", "transform"]),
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
                    allowed.contains(&used) || [layer, "telemetry", "testing", "fuzz"].contains(&used),
                    "{} uses {used}",
                    file.display()
                );
            }
        }
    }
}
