use super::*;

const ICEBERG: &str = include_str!("../../../e2e/fixtures/import/iceberg-sink.json");

#[test]
fn an_iceberg_sink_keeps_its_catalog_table_and_partitioning() {
    let import = import(ICEBERG);
    let spec = spec(&import, 0);
    let oauth = json!({
        "clientId": secret("orders-lake-catalog", "client-id"), "clientSecret": secret("orders-lake-catalog", "client-secret"),
        "scope": "PRINCIPAL_ROLE:ALL",
    });
    let keys = json!({"accessKeyId": secret("orders-lake-s3", "access-key-id"), "secretAccessKey": secret("orders-lake-s3", "secret-access-key")});
    let expected = json!({
        "catalog": {"uri": "https://polaris.shop/api/catalog", "warehouse": "s3://lake/warehouse", "oauth": oauth},
        "table": "shop.orders",
        "store": {"bucket": "lake", "prefix": "penstock/", "region": "eu-west-1", "credentials": keys},
        "partitionBy": ["day(created_at)", "bucket(id, 16)", "country"],
    });
    assert_eq!((&spec["sink"]["iceberg"], &spec["suspend"]), (&expected, &Value::Null));
    assert_eq!(spec["source"]["kafka"]["startFrom"], json!({"consumerGroup": "connect-orders-lake"}));
    assert_eq!(not_carried(&import), ["iceberg.control.topic", "tasks.max"]);
}

#[test]
fn what_an_iceberg_sink_does_otherwise_suspends_its_pipeline() {
    for (key, value, why) in [
        ("iceberg.tables", "a.b,a.c", "several tables"),
        ("iceberg.tables.route-field", "kind", "%topic"),
        ("iceberg.tables.dynamic-enabled", "true", "%topic"),
        ("iceberg.tables.default-commit-branch", "audit", "`main` only"),
        ("iceberg.tables.upsert-mode-enabled", "true", "only appends"),
        ("iceberg.catalog.type", "hive", "needs a REST catalog"),
        ("iceberg.catalog.warehouse", "lake", "store.bucket"),
    ] {
        let mut connector: Value = serde_json::from_str(ICEBERG).unwrap();
        connector["config"][key] = json!(value);
        let import = import(connector.to_string());
        assert!(spec(&import, 0)["suspend"] == true && import.report().concat().contains(why), "{key}");
    }
}
