//! On a stand-in for Confluent's registry, with the rules that its server has for modes and ids.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use axum::http::{Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::needs::{Needs, Part, ids_in};
use super::{Copier, Naming, Registry};
use crate::api::{SchemaRegistry, SecretsDirectory, TopicSelection};
use crate::model::{Record, SchemaId, ShardId};
use crate::ports::Chore;

#[derive(Default)]
struct Server {
    versions: Vec<Value>,
    /// The global one is under the empty name.
    modes: BTreeMap<String, String>,
    requests: usize,
}

impl Server {
    fn answer(&mut self, method: &Method, uri: &Uri, body: Value) -> Result<Value, u16> {
        self.requests += 1;
        let with_deleted = uri.query().is_some_and(|query| query.contains("deleted=true"));
        let path = percent_encoding::percent_decode_str(uri.path()).decode_utf8_lossy();
        let all = self.versions.clone();
        let listed = || all.iter().filter(|it| with_deleted || it["deleted"] != true);
        let under = |subject: &str| Vec::from_iter(listed().filter(|it| it["subject"] == subject));
        let with_id = |id: &str| Vec::from_iter(all.iter().filter(|it| it["id"].as_u64() == id.parse().ok()));
        match (method.as_str(), &*Vec::from_iter(path.split('/').skip(1))) {
            ("GET", ["subjects"]) => Ok(json!(BTreeSet::from_iter(listed().map(|it| it["subject"].as_str())))),
            ("GET", ["subjects", subject, "versions"]) if under(subject).is_empty() => Err(40401),
            ("GET", ["subjects", subject, "versions"]) => {
                Ok(under(subject).iter().map(|it| it["version"].clone()).collect())
            }
            ("GET", ["subjects", subject, "versions", version]) => under(subject)
                .into_iter()
                .find(|it| it["version"].as_u64() == version.parse().ok())
                .cloned()
                .ok_or(40402),
            ("GET", ["schemas", "ids", id]) => with_id(id).first().copied().cloned().ok_or(40403),
            ("GET", ["schemas", "ids", id, "versions"]) => Ok(json!(with_id(id))),
            ("POST", ["subjects", subject]) => {
                under(subject).into_iter().find(|it| it["schema"] == rewritten(&body)).cloned().ok_or(40403)
            }
            ("POST", ["subjects", subject, "versions"]) => {
                let mode = self.modes.get(*subject).or(self.modes.get(""));
                let has = |it: &Value| {
                    all.iter().any(|old| (&old["subject"], &old["version"]) == (&it["subject"], &it["version"]))
                };
                if mode.is_none_or(|mode| mode != "IMPORT")
                    || !body["references"].as_array().into_iter().flatten().all(has)
                {
                    return Err(42205);
                }
                let mut added = body.clone();
                (added["subject"], added["schema"]) = ((*subject).into(), rewritten(&body).into());
                self.versions.push(added);
                Ok(body)
            }
            ("DELETE", ["subjects", subject, "versions", version]) => {
                let is_it =
                    |it: &&mut Value| it["subject"] == *subject && it["version"].as_u64() == version.parse().ok();
                self.versions
                    .iter_mut()
                    .find(is_it)
                    .map(|it| it["deleted"] = true.into())
                    .map(|()| json!(1))
                    .ok_or(40402)
            }
            ("GET", ["mode", subject @ ..]) => {
                self.modes.get(&subject.concat()).map(|it| json!({"mode": it})).ok_or(40409)
            }
            ("PUT", ["mode", _]) if body["mode"] == "IMPORT" && uri.query() != Some("force=true") => Err(42205),
            ("PUT", ["mode", subject]) => {
                Ok(json!(self.modes.insert((*subject).to_owned(), body["mode"].as_str().unwrap().to_owned())))
            }
            ("DELETE", ["mode", subject]) => self.modes.remove(*subject).map(Value::from).ok_or(40401),
            _ => Err(40400),
        }
    }

    fn places(&self) -> Vec<String> {
        let mark = |it: &Value| if it["deleted"] == true { " deleted" } else { "" };
        let place =
            |it: &Value| format!("{} {} {}{}", it["subject"].as_str().unwrap(), it["version"], it["id"], mark(it));
        self.versions.iter().map(place).collect()
    }
}

fn rewritten(body: &Value) -> String {
    body["schema"].as_str().unwrap().replace(' ', "")
}

async fn serve(versions: Vec<Value>) -> (Arc<Mutex<Server>>, Box<Registry>) {
    let server = Arc::new(Mutex::new(Server { versions, ..Server::default() }));
    let shared = Arc::clone(&server);
    let answer = async move |method: Method, uri: Uri, body: String| match shared.lock().answer(
        &method,
        &uri,
        serde_json::from_str(&body).unwrap_or_default(),
    ) {
        Ok(found) => (StatusCode::OK, found.to_string()),
        Err(code) => (StatusCode::from_u16(code / 100).unwrap(), json!({"error_code": code}).to_string()),
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let spec =
        SchemaRegistry { url: format!("http://{}", listener.local_addr().unwrap()), ..SchemaRegistry::default() };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (server, Box::new(Registry::new(&spec, &SecretsDirectory::default()).unwrap()))
}

/// From `orders` to `dr.orders`.
async fn pair(source: Vec<Value>, target: Vec<Value>) -> (Arc<Copier>, [Arc<Mutex<Server>>; 2]) {
    let ((east, from), (west, to)) = (serve(source).await, serve(target).await);
    let naming = Naming { topics: Some(TopicSelection::Listed(vec!["orders".into()])), template: "dr.{topic}".into() };
    (Copier::new("syncSchemas", (from, to), naming, (Duration::ZERO, false)), [east, west])
}

fn version(subject: &str, version: u32, id: u32, references: &[(&str, u32)]) -> Value {
    let reference = |(subject, version): &(&str, u32)| json!({"name": "n", "subject": subject, "version": version});
    let references = Vec::from_iter(references.iter().map(reference));
    json!({"subject": subject, "version": version, "id": id, "schema": format!("schema {id}"), "references": references})
}

async fn round(copier: &Copier) -> String {
    copier.round(&[ShardId(0)].into()).await.0.into_iter().map(|degraded| degraded.message).collect()
}

#[tokio::test]
async fn subjects_follow_what_they_refer_to_and_keep_their_numbers_rules_and_modes() {
    let mut ruled = version("orders-value", 3, 9, &[("money", 2), ("orders-key", 1)]);
    ruled["ruleSet"] = json!({"domainRules": [{"name": "encrypt"}]});
    let mut deleted = version("orders-value", 1, 4, &[]);
    deleted["deleted"] = true.into();
    let plain = [("money", 1, 1), ("money", 2, 2), ("money", 3, 3), ("orders-key", 1, 7), ("orders-eu-value", 1, 8)];
    let source = plain
        .map(|(subject, number, id)| version(subject, number, id, &[]))
        .into_iter()
        .chain([deleted, ruled.clone()]);
    let (copier, [_, west]) = pair(source.collect(), Vec::new()).await;
    let modes =
        BTreeMap::from([("", "READONLY"), ("money", "READWRITE")].map(|(name, mode)| (name.into(), mode.into())));
    west.lock().modes = modes.clone();
    assert_eq!(round(&copier).await, "");
    let copied = ["dr.orders-key 1 7", "dr.orders-value 1 4 deleted", "money 1 1", "money 2 2", "dr.orders-value 3 9"];
    assert_eq!(west.lock().places(), copied);
    assert_eq!(west.lock().modes, modes);
    assert_eq!(west.lock().versions[4]["ruleSet"], ruled["ruleSet"]);

    west.lock().versions.clear();
    assert_eq!(round(&copier).await, "");
    assert_eq!(west.lock().versions.len(), copied.len());
}

#[tokio::test]
async fn a_subject_that_a_crash_has_left_in_import_mode_is_opened_to_producers_again() {
    let (copier, [_, west]) =
        pair(vec![version("orders-key", 1, 7, &[])], vec![version("dr.orders-key", 1, 7, &[])]).await;
    west.lock().modes.insert("dr.orders-key".into(), "IMPORT".into());
    assert_eq!((round(&copier).await, west.lock().modes.len()), (String::new(), 0));
}

async fn provide(copier: &Copier, part: Part, ids: &[u32]) -> Vec<String> {
    copier.provide("orders", &[(part, ids.iter().copied().map(SchemaId::Number).collect())].into()).await.unwrap();
    copier.known.read().conflicts.values().flat_map(|of_topic| of_topic.values().cloned()).collect()
}

#[tokio::test]
async fn a_taken_id_is_a_conflict_for_all_that_refers_to_it_and_a_taken_version_only_gets_another_number() {
    let source = [(1, None), (2, None), (3, Some(2)), (4, Some(1)), (5, Some(5))].map(|(number, earlier)| {
        version("orders-value", number, number, &Vec::from_iter(earlier.map(|earlier| ("orders-value", earlier))))
    });
    let mut other = version("local", 1, 2, &[]);
    other["schema"] = "other".into();
    let (copier, [_, west]) = pair(source.into(), vec![version("dr.orders-value", 1, 6, &[]), other]).await;
    let conflicts = provide(&copier, Part::Value, &[1, 2, 3, 4, 5]).await;
    assert_eq!(
        west.lock().places(),
        ["dr.orders-value 1 6", "local 1 2", "dr.orders-value 2 1", "dr.orders-value 4 4"]
    );
    assert_eq!(west.lock().versions[3]["references"][0]["version"], 2);
    let causes = ["another schema with id 2", "another schema with id 2", "refers to itself"];
    assert!(conflicts.len() == 3 && conflicts.iter().zip(causes).all(|(why, it)| why.contains(it)), "{conflicts:?}");
}

#[tokio::test]
async fn a_subject_that_is_made_again_is_followed_and_a_registry_that_is_made_again_is_a_conflict() {
    let (copier, [east, west]) = pair(vec![version("orders-value", 1, 1, &[])], Vec::new()).await;
    provide(&copier, Part::Value, &[1]).await;
    east.lock().versions = vec![version("orders-value", 1, 2, &[])];
    assert!(provide(&copier, Part::Value, &[2]).await.is_empty());
    assert_eq!(west.lock().places(), ["dr.orders-value 1 1", "dr.orders-value 2 2"]);
    east.lock().versions[0]["schema"] = "other".into();
    assert!(round(&copier).await.contains("another schema with id 2") && copier.known.read().copied.is_empty());
}

#[tokio::test]
async fn a_guid_that_the_target_lacks_is_a_conflict_and_a_long_key_is_not_another_topics_id() {
    let (guid, mut with_guid) = (uuid::Uuid::from_u128(7), version("orders-value", 1, 1, &[]));
    with_guid["guid"] = json!(guid);
    let (copier, [_, west]) = pair(vec![with_guid, version("other-value", 1, 2, &[])], Vec::new()).await;
    assert!(provide(&copier, Part::LongKey, &[2]).await.is_empty() && west.lock().versions.is_empty());
    copier.provide("orders", &[(Part::Value, [SchemaId::Guid(guid)].into())].into()).await.unwrap();
    assert!(provide(&copier, Part::Value, &[1]).await[0].contains("does not have that guid"));
}

#[tokio::test]
async fn binary_keys_that_look_like_ids_cost_few_requests_and_do_not_hide_a_schema_that_comes_later() {
    let (copier, [east, west]) = pair(Vec::new(), Vec::new()).await;
    let mut needs = Needs::default();
    for number in 0..10_000_u64 {
        for key in [number, number << 24] {
            let record = Record { key: Some(key.to_be_bytes().to_vec().into()), ..Record::default() };
            ids_in(&record).for_each(|(part, id)| needs.add("orders", part, id));
        }
    }
    copier.provide("orders", &needs.0["orders"]).await.unwrap();
    copier.provide("orders", &needs.0["orders"]).await.unwrap();
    assert_eq!(east.lock().requests, 19);
    east.lock().versions.push(version("orders-key", 1, 70, &[]));
    copier.provide("orders", &needs.0["orders"]).await.unwrap();
    assert_eq!(west.lock().places(), ["dr.orders-key 1 70"]);
}
