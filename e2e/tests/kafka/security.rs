use crate::support::*;

fn certificate(file: &str) -> String {
    std::fs::read_to_string(format!("{}/{file}", lab("LAB_CERTIFICATES"))).unwrap()
}

fn trusting(ca: &str) -> Value {
    json!({"tls": {"ca": secret_ref("tls", ca)}})
}

fn login(mechanism: &str, user: &str, password: &str) -> Value {
    json!({"sasl": {"mechanism": mechanism, "username": {"value": user}, "password": secret_ref("login", password)}})
}

/// Runs with both ends on `address`.
fn run(topic: &Topic, address: String, security: Value, extra: Value) -> Run {
    let connection = merged(security, json!({"bootstrapServers": [address]}));
    let files =
        ["ca.crt", "other-ca.crt", "client.crt", "client.key"].map(|file| (format!("tls/{file}"), certificate(file)));
    let passwords = [
        ("login/plain", "plain-secret\n"),
        ("login/256", "scram-256-secret"),
        ("login/512", "scram-512-secret"),
        ("login/wrong", "hunter2"),
    ];
    let secrets: Vec<(&str, &str)> =
        files.iter().map(|(name, text)| (name.as_str(), text.as_str())).chain(passwords).collect();
    Run::with_secrets(&topic.mirror([source(connection.clone()), sink(connection), extra]), &secrets)
}

#[test]
fn each_kind_of_listener_carries_records() {
    let client = json!({"tls": {"ca": {"value": certificate("ca.crt")}, "certificate": secret_ref("tls", "client.crt"), "key": secret_ref("tls", "client.key")}});
    for (listener, security) in [
        ("KAFKA_TLS_BOOTSTRAP", trusting("ca.crt")),
        ("KAFKA_MTLS_BOOTSTRAP", client),
        ("KAFKA_SASL_BOOTSTRAP", login("Plain", "plain", "plain")),
        ("KAFKA_SASL_BOOTSTRAP", login("ScramSha256", "scram", "256")),
        ("KAFKA_SASL_TLS_BOOTSTRAP", merged(trusting("ca.crt"), login("ScramSha512", "scram", "512"))),
    ] {
        let topic = Topic::new("secure", 1);
        topic.say(0, "a b");
        run(&topic, lab(listener), security, bounded()).exits(0);
        topic.copy().await_words("a b");
    }
}

#[test]
fn each_failure_to_get_in_names_its_cause_and_no_secret() {
    let topic = Topic::new("locked", 1);
    topic.say(0, "a");
    let cases = [
        (lab("KAFKA_TLS_BOOTSTRAP"), trusting("other-ca.crt"), ["TlsFailed", "certificate verify failed"]),
        (lab("KAFKA_TLS_BOOTSTRAP"), json!({"tls": {}}), ["TlsFailed", "certificate verify failed"]),
        // The same listener, under an address that its certificate does not name.
        ("127.0.0.1:9094".to_owned(), trusting("ca.crt"), ["TlsFailed", "certificate verify failed"]),
        (lab("KAFKA_MTLS_BOOTSTRAP"), trusting("ca.crt"), ["TlsFailed", "certificate"]),
        (
            lab("KAFKA_SASL_BOOTSTRAP"),
            login("Plain", "plain", "wrong"),
            ["LoginRefused", "Invalid username or password"],
        ),
        (lab("KAFKA_SASL_BOOTSTRAP"), login("ScramSha512", "scram", "wrong"), ["LoginRefused", "invalid credentials"]),
        ("127.0.0.1:1".to_owned(), json!({}), ["Unreachable", "Connection refused"]),
    ];
    let runs = cases.map(|(address, security, cause)| (run(&topic, address, security, json!({})), cause));
    for (run, cause) in runs {
        run.await_log(&cause);
        assert!(!run.stop().contains("hunter2"));
    }
    assert_eq!(topic.copy().words(), "");
}

#[test]
fn a_denied_topic_holds_up_only_its_own_partitions() {
    let [open, unreadable, unwritable] = ["open", "unreadable", "unwritable"].map(|stem| Topic::new(stem, 1));
    let permit = |topic: &Topic, operation: &str| topic.ask("permit", json!({"user": "plain", "operation": operation}));
    permit(&unreadable, "DESCRIBE");
    permit(&unreadable, "DESCRIBE_CONFIGS");
    permit(&unwritable.copy().create(1, json!({})), "DESCRIBE");
    [&open, &unreadable, &unwritable].iter().for_each(|topic| topic.say(0, "a"));
    let all = merged(source(json!({"topics": [open.name, unreadable.name, unwritable.name]})), json!({"shards": 1}));
    let run = run(&open, lab("KAFKA_SASL_BOOTSTRAP"), login("Plain", "plain", "plain"), all);
    run.await_log(&["AccessDenied", &format!("reading {}-0", unreadable.name)]);
    run.await_log(&["AccessDenied", &unwritable.copy().name, "allow Write"]);
    open.copy().await_words("a");
    permit(&unreadable, "READ");
    permit(&unwritable.copy(), "WRITE");
    unreadable.copy().await_words("a");
    unwritable.copy().await_words("a");
}
