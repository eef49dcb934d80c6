use std::collections::BTreeSet;
use std::time::Instant;

use crate::support::*;

fn run(spec: &Value) -> Run {
    Run::with_secrets(spec, &[("oauth/ca", &lab_ca()), ("oauth/secret", CLIENT_SECRET), ("oauth/wrong", "hunter2")])
}

#[test]
fn a_mirror_outlives_several_short_lived_tokens() {
    let (topic, late) = (Topic::new("tokens", 2), Topic::absent("tokens-late"));
    let (issuer, proxy, began) = (Issuer::start(6), KafkaProxy::before(&lab("KAFKA_SASL_BOOTSTRAP")), Instant::now());
    let overheard = json!({
        "bootstrapServers": [proxy.address], "topics": [topic.name, late.name],
        "sasl": {"extensions": {"identityPoolId": "pool-1", "logicalCluster": "lkc-1"}},
    });
    let mut reader = merged(issuer.login("reader"), overheard);
    reader["tls"].take();
    let (run, flowing) = (run(&topic.mirror([source(reader), sink(issuer.login("writer"))])), topic.flow(2));
    // One is issued every three seconds or so, so by now three have expired, and the broker has ended their sessions.
    until(
        "five tokens for each side",
        || ["reader", "writer"].map(|side| issuer.tokens_of(side).len()),
        |counts| counts.iter().all(|count| *count >= 5),
    );
    // This takes new admin clients, and old ones that have been idle.
    let late = late.create(1, json!({}));
    late.say(0, "a b");
    late.copy().await_words("a b");
    topic.copy().assert_exactly(flowing.stop());

    let (log, tokens) = (run.stop(), [issuer.tokens_of("reader"), issuer.tokens_of("writer")].concat());
    assert!(
        !log.contains("LoginRefused")
            && !log.contains(CLIENT_SECRET)
            && !tokens.iter().any(|token| log.contains(token))
    );
    assert!(
        tokens.len() as u64 <= began.elapsed().as_secs() + 2,
        "a side's clients share its tokens: {}",
        tokens.len()
    );
    let logins = proxy.logins();
    let presented = BTreeSet::from_iter(logins.iter().map(|login| {
        let is_in = |token: &&String| {
            login.contains(&format!("\x01auth=Bearer {token}\x01identityPoolId=pool-1\x01logicalCluster=lkc-1\x01\x01"))
        };
        tokens.iter().find(is_in).unwrap_or_else(|| panic!("a login is malformed: {login:?}"))
    }));
    assert!(presented.len() >= 3, "{}", presented.len());
}

#[test]
fn an_outage_of_the_issuer_stops_a_mirror_only_once_its_token_has_expired() {
    let (topic, issuer) = (Topic::new("issuer-down", 1), Issuer::start(12));
    topic.say(0, "a");
    let run = run(&topic.mirror([source(issuer.login("reader")), sink(issuer.login("writer"))]));
    topic.copy().await_words("a");
    issuer.go_down();
    for side in ["source Kafka", "sink Kafka"] {
        run.await_log(&[side, "503 Service Unavailable", "the present token lasts"]);
    }
    topic.say(0, "b");
    topic.copy().await_words("a b");
    run.await_log(&["Unreachable", "getting a token from https://", "503 Service Unavailable"]);
    topic.say(0, "c");
    issuer.come_back();
    topic.copy().await_words("a b c");
}

#[test]
fn each_failure_to_get_or_use_a_token_names_its_cause_and_no_secret() {
    let (topic, issuer) = (Topic::new("no-token", 1), Issuer::start(60));
    topic.say(0, "a");
    let oauth = |sasl: Value| merged(issuer.login("app"), json!({"sasl": sasl}));
    // The keys are the lab's own, from the SDK's chain. This broker is no MSK, so it refuses what they sign.
    let mut msk = issuer.login("app");
    msk["sasl"] = json!({"mechanism": "AwsMskIam"});
    let cases = [
        (
            oauth(json!({"clientSecret": secret_ref("oauth", "wrong")})),
            ["LoginRefused", "check clientId and clientSecret"],
        ),
        (oauth(json!({"tokenEndpointTls": null})), ["TlsFailed", "getting a token from"]),
        (oauth(json!({"tokenEndpoint": "https://127.0.0.1:1/token"})), ["Unreachable", "Connection refused"]),
        (oauth(json!({"audience": "other"})), ["LoginRefused", "invalid_token"]),
        (msk, ["LoginRefused", "invalid_token"]),
    ];
    for (run, cause) in cases.map(|(login, cause)| (run(&topic.mirror([sink(login)])), cause)) {
        run.await_log(&cause);
        let log = run.stop();
        assert!(!log.contains("hunter2") && !issuer.tokens_of("app").iter().any(|token| log.contains(token)));
    }
    assert_eq!(topic.copy().words(), "");
}
