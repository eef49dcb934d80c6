use serde_json::Value;

use crate::drift::assert_generated;

#[test]
fn the_crd_matches_the_types() {
    let yaml = format!(
        "# Generated from src/api by `make generate`.\n{}",
        serde_saphyr::to_string(&penstock::api::crd()).unwrap()
    );
    assert_generated("crds/pipelines.yaml", &yaml);
    assert_generated("charts/penstock/files/pipelines.yaml", &yaml);
    let json = serde_json::to_string(&penstock::api::crd()).unwrap();
    assert!(json.len() < 200 << 10, "client-side apply fails at 256 KiB, and the CRD has {} bytes", json.len());
}

#[test]
fn every_field_of_the_crd_is_described() {
    fn undescribed(path: &str, schema: &Value, found: &mut Vec<String>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            found.extend(field["description"].is_null().then(|| path.clone()));
            undescribed(&path, field.get("items").unwrap_or(field), found);
        }
    }
    let mut found = Vec::new();
    for part in ["spec", "status"] {
        undescribed(
            part,
            &serde_json::json!(penstock::api::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
                [part],
            &mut found,
        );
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn the_chart_has_the_crates_version() {
    let chart: Value = serde_saphyr::from_str(include_str!("../../charts/penstock/Chart.yaml")).unwrap();
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
}
