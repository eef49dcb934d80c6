use super::*;

fn catalog_proxy() -> StoreProxy {
    StoreProxy::before(&lab("ICEBERG_CATALOG_URL"))
}

/// Refuses each request whose head lacks `part`.
fn demand(proxy: &StoreProxy, part: String) {
    proxy.set(move |head| if head.contains(&part.to_lowercase()) { Fate::Pass } else { Fate::Refuse(401, "Unknown") });
}

#[test]
fn a_table_that_is_denied_holds_up_only_its_own_records() {
    let (topic, tables, catalog, storage) =
        (Topic::new("denied", 2), Table::absent("denied"), catalog_proxy(), StoreProxy::start());
    let [good, bad] = ["good", "bad"].map(|name| tables.named(name));
    let fields = json!({
        "table": format!("{}.{{topic}}", tables.namespace), "catalog": {"uri": catalog.endpoint}, "store": {"endpoint": storage.endpoint},
    });
    let routing = json!({"transform": {"vrl": r#"%topic = if .partition == 0 { "good" } else { "bad" }"#}});
    let run = Run::start(&topic.mirror([brisk(), routing, tables.sink(fields)]));
    let denials: [(_, &[&str], _); 4] = [
        (&catalog, &["/tables/bad"], "loading table"),
        (&catalog, &["post ", "/tables/bad"], "committing to table"),
        (&storage, &["put ", "/bad/data/"], "AccessDenied"),
        (&storage, &["put ", "/bad/metadata/"], "/metadata/"),
    ];
    for ((proxy, parts, cause), start) in denials.into_iter().zip((0..).step_by(40)) {
        proxy.when(parts, Fate::Refuse(403, "AccessDenied"));
        for from in [start, start + 20] {
            topic.feed(2, from..from + 20);
            good.await_rows((from + 20) / 2);
            run.await_log(&[&bad.name, cause]);
        }
        assert_eq!(bad.total("records"), start / 2);
        proxy.heal();
        bad.await_rows(start / 2 + 20);
    }
    assert!(numbers_in(&[good.rows(), bad.rows()].concat(), "order").into_iter().eq(0..160));
}

#[test]
fn a_catalog_that_is_down_or_refuses_the_token_is_named_and_nothing_is_lost() {
    let (topic, table, proxy) = (Topic::new("token", 1), Table::absent("token"), catalog_proxy());
    let spec = topic.mirror([
        brisk(),
        table.sink(json!({"catalog": {"uri": proxy.endpoint, "token": secret_ref("catalog", "token")}})),
    ]);
    let secrets = [("catalog/token", "hush-hush\n")];
    demand(&proxy, "authorization: Bearer another\r\n".to_owned());
    assert_mentions(&Run::errand(&["check"], &spec, &secrets, 1), &["catalog", "logging in", "401"]);
    demand(&proxy, "authorization: Bearer hush-hush\r\n".to_owned());
    let (flowing, run) = (topic.flow_by(1, 10), Run::with_secrets(&spec, &secrets));
    // A gateway's 404 is no dropped table.
    for status in [503, 401, 404] {
        await_growth(|| table.total("records") as usize);
        proxy.set(move |_| Fate::Refuse(status, "Injected"));
        run.await_log(&["catalog", &proxy.endpoint, &format!(": {status} ")]);
        proxy.heal();
    }
    table.assert_exactly(flowing.stop());
    assert!(!run.stop().contains("hush"));
}

#[test]
fn oauth_tokens_are_renewed_before_they_end() {
    let (topic, table, proxy, issuer) =
        (Topic::new("oauth", 1), Table::absent("oauth"), catalog_proxy(), Issuer::start(4));
    let oauth = json!({
        "tokenEndpoint": issuer.url, "tokenEndpointTls": {"ca": secret_ref("oauth", "ca")}, "scope": "kafka",
        "clientId": {"value": "lake"}, "clientSecret": secret_ref("oauth", "secret"),
    });
    let spec = topic.mirror([brisk(), table.sink(json!({"catalog": {"uri": proxy.endpoint, "oauth": oauth}}))]);
    let (sender, heads) = std::sync::mpsc::channel();
    proxy.set(move |head| sender.send(head.to_owned()).map_or(Fate::Disconnect, |()| Fate::Pass));
    let (flowing, run) =
        (topic.flow_by(1, 10), Run::with_secrets(&spec, &[("oauth/ca", &lab_ca()), ("oauth/secret", CLIENT_SECRET)]));
    until("two renewals", || issuer.tokens_of("lake").len(), |count| *count > 2);
    table.assert_exactly(flowing.stop());
    run.stop();
    let tokens = issuer.tokens_of("lake");
    let used = heads
        .try_iter()
        .map(|head| tokens.iter().position(|token| head.contains(&format!("bearer {}\r", token.to_lowercase()))));
    assert_eq!(std::collections::BTreeSet::from_iter(used), (0..tokens.len()).map(Some).collect());
}

#[test]
fn requests_are_signed_for_the_catalogs_service_with_the_stores_login() {
    let (topic, table, proxy) = (Topic::new("signed", 1), Table::absent("signed"), catalog_proxy());
    demand(&proxy, "/eu-north-1/glue/aws4_request".to_owned());
    topic.feed(1, 0..10);
    let catalog = json!({"uri": proxy.endpoint, "sigv4": {"service": "glue", "region": "eu-north-1"}});
    Run::finish(&topic.mirror([bounded(), table.sink(json!({"catalog": catalog}))]));
    assert_eq!((table.total("records"), proxy.disturbed()), (10, 0));
}

/// Temporary keys from MinIO, as a catalog vends them.
fn temporary_keys(endpoint: &str) -> Value {
    let login = format!("{}:{}", lab("AWS_ACCESS_KEY_ID"), lab("AWS_SECRET_ACCESS_KEY"));
    let request = "Action=AssumeRole&Version=2011-06-15";
    let answer = command(
        "curl",
        &["-fsS", "--aws-sigv4", "aws:amz:us-east-1:sts", "--user", &login, "-d", request, &lab("S3_ENDPOINT")],
    );
    let part = |name: &str| answer.split(&format!("<{name}>")).nth(1).unwrap().split('<').next().unwrap().to_owned();
    json!({
        "s3.access-key-id": part("AccessKeyId"), "s3.secret-access-key": part("SecretAccessKey"), "s3.session-token": part("SessionToken"),
        "s3.endpoint": endpoint, "s3.path-style-access": "true",
    })
}

#[test]
fn vended_keys_write_the_table_and_are_renewed() {
    let (topic, table, catalog) = (Topic::new("vended", 1), Table::absent("vended"), catalog_proxy());
    let (own, vended) = (StoreProxy::start(), StoreProxy::start());
    own.when(&["/warehouse/"], Fate::Refuse(403, "AccessDenied"));
    let spec = topic.mirror([
        brisk(),
        table.sink(json!({"catalog": {"uri": catalog.endpoint}, "store": {"endpoint": own.endpoint}})),
    ]);
    let run = Run::start(&spec);
    let rounds = [0, 10].map(|start| {
        let keys = temporary_keys(&vended.endpoint);
        let text = |name: &str| keys[name].as_str().unwrap().to_owned();
        let (id, secret) = (text("s3.access-key-id"), text("s3.secret-access-key"));
        catalog.edit_answers(move |answer| {
            if let Some(location) = answer.pointer("/metadata/location").cloned() {
                answer["storage-credentials"] = json!([{"prefix": location, "config": keys}]);
            }
        });
        demand(&vended, format!("Credential={id}/"));
        topic.feed(1, start..start + 10);
        table.assert_exactly(start + 10);
        secret
    });
    let log = run.stop();
    assert!(own.disturbed() == 0 && rounds.iter().all(|secret| !log.contains(secret)), "{log}");
}
