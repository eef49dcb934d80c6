//! Tables in the lab's Iceberg catalog, as PyIceberg and Iceberg's Java library see them.

use super::*;

#[derive(Clone, Debug)]
pub struct Table {
    pub namespace: String,
    pub name: String,
    /// For the checkpoints of a pipeline that writes it.
    pub store: Bucket,
}

fn ask_catalog(method: &str, path: &str, body: Option<Value>) -> Result<Value, Value> {
    let url = format!("{}/v1/{path}", lab("ICEBERG_CATALOG_URL"));
    let mut arguments = vec!["-sS", "-X", method, "-H", "Content-Type: application/json", &url];
    arguments.extend(body.iter().flat_map(|_| ["--data-binary", "@-"]));
    let answer = attempt("curl", &arguments, body.map(|body| body.to_string()).unwrap_or_default().as_bytes());
    let answer = answer.unwrap();
    let mut answer: Value = if answer.is_empty() { Value::Null } else { serde_json::from_str(&answer).expect(&answer) };
    if answer.get("error").is_none() { Ok(answer) } else { Err(answer["error"]["message"].take()) }
}

pub fn warehouse() -> Bucket {
    Bucket { name: "warehouse".to_owned() }
}

/// A patch for a spec's Iceberg sink.
pub fn iceberg(fields: Value) -> Value {
    json!({"sink": {"iceberg": fields}})
}

/// The values of a column that has whole numbers, in order.
pub fn numbers_in(rows: &[Value], column: &str) -> Vec<u64> {
    let mut numbers = Vec::from_iter(rows.iter().filter_map(|row| row[column].as_u64()));
    numbers.sort_unstable();
    numbers
}

impl Table {
    /// Neither it nor its namespace exists yet.
    pub fn absent(stem: &str) -> Self {
        Self { namespace: unique(stem).replace('-', "_"), name: "rows".to_owned(), store: Bucket::new(stem) }
    }

    pub fn named(&self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self.clone() }
    }

    pub fn full_name(&self) -> String {
        format!("{}.{}", self.namespace, self.name)
    }

    fn path(&self) -> String {
        format!("namespaces/{}/tables/{}", self.namespace, self.name)
    }

    /// A patch that makes this the sink.
    pub fn sink(&self, fields: Value) -> Value {
        let usual = json!({
            "catalog": {"uri": lab("ICEBERG_CATALOG_URL")}, "table": self.full_name(),
            "store": self.store.section(json!({}))["s3"],
        });
        json!({"sink": {"kafka": null, "stdout": null, "iceberg": merged(usual, fields)}})
    }

    /// `definition` is a request of the REST API's.
    #[track_caller]
    pub fn create(self, definition: Value) -> Self {
        ask_catalog("POST", "namespaces", Some(json!({"namespace": [self.namespace]}))).unwrap();
        let request = merged(definition, json!({"name": self.name}));
        ask_catalog("POST", &format!("namespaces/{}/tables", self.namespace), Some(request)).unwrap();
        self
    }

    /// Null if it does not exist.
    pub fn metadata(&self) -> Value {
        ask_catalog("GET", &self.path(), None).unwrap_or_default()["metadata"].take()
    }

    /// Commits updates of the REST API's.
    #[track_caller]
    pub fn update(&self, updates: Value) {
        ask_catalog("POST", &self.path(), Some(json!({"requirements": [], "updates": updates}))).unwrap();
    }

    #[track_caller]
    pub fn set_current(&self, snapshot: &Value) {
        self.update(
            json!([{"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": snapshot}]),
        );
    }

    #[track_caller]
    pub fn delete(&self) {
        ask_catalog("DELETE", &self.path(), None).unwrap();
    }

    /// Each column with its type, such as `customer struct<name string>`.
    pub fn columns(&self) -> Vec<String> {
        fn fields(parent: &Value) -> Vec<String> {
            items(&parent["fields"])
                .map(|it| format!("{} {}", it["name"].as_str().unwrap(), kind(&it["type"])))
                .collect()
        }
        fn kind(of: &Value) -> String {
            match of["type"].as_str() {
                Some("struct") => format!("struct<{}>", fields(of).join(", ")),
                Some("list") => format!("list<{}>", kind(&of["element"])),
                Some(_) => format!("map<{}, {}>", kind(&of["key"]), kind(&of["value"])),
                None => of.as_str().unwrap().to_owned(),
            }
        }
        let metadata = self.metadata();
        fields(items(&metadata["schemas"]).find(|schema| schema["schema-id"] == metadata["current-schema-id"]).unwrap())
    }

    /// A figure from the current snapshot's summary.
    pub fn total(&self, of: &str) -> u64 {
        let metadata = self.metadata();
        let current = items(&metadata["snapshots"]).find(|it| it["snapshot-id"] == metadata["current-snapshot-id"]);
        current.map_or(0, |it| it["summary"][format!("total-{of}")].as_str().unwrap().parse().unwrap())
    }

    #[track_caller]
    pub fn await_rows(&self, count: u64) {
        let what = format!("{count} rows in {}", self.full_name());
        assert_eq!(until(&what, || self.total("records"), |total| *total >= count), count);
    }

    /// Those that PyIceberg finds for a filter.
    #[track_caller]
    pub fn rows_where(&self, filter: &str) -> Vec<Value> {
        serde_json::from_str(&peer("table", &["rows", &self.full_name(), filter], "")).unwrap()
    }

    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        self.rows_where("true")
    }

    /// The data files that PyIceberg would read for a filter.
    #[track_caller]
    pub fn files_where(&self, filter: &str) -> Vec<String> {
        serde_json::from_str(&peer("table", &["files", &self.full_name(), filter], "")).unwrap()
    }

    /// As another writer.
    #[track_caller]
    pub fn append(&self, rows: Value) {
        peer("table", &["append", &self.full_name()], &rows.to_string());
    }

    /// The lines that a verb of `Engine.java` prints.
    #[track_caller]
    pub fn in_java(&self, verb: &str) -> Vec<String> {
        command("iceberg", &["Engine", verb, &self.full_name()]).lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn java_rows(&self) -> Vec<Value> {
        self.in_java("read").iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits for the numbers of [`Topic::feed`] below `total`, and checks that PyIceberg reads each once.
    #[track_caller]
    pub fn assert_exactly(&self, total: u64) {
        self.await_rows(total);
        assert!(numbers_in(&self.rows(), "order").into_iter().eq(0..total), "a row is lost or doubled");
    }

    /// The keys of all objects in its location.
    pub fn objects(&self) -> Vec<String> {
        let home = format!("{}/{}/", self.namespace, self.name);
        warehouse().keys().into_iter().filter(|key| key.starts_with(&home)).collect()
    }
}
