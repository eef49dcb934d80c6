use crate::support::*;

#[test]
fn a_wrong_client_secret_shows_in_the_status_and_the_right_one_is_rolled_out() {
    let (namespace, topic, issuer) = (Namespace::new("oauth"), Topic::new("oauth", 1), Issuer::start(60));
    let spec = |sasl: Value| topic.mirror([sink(merged(issuer.login("pod"), json!({"sasl": sasl})))]);
    let refusal = |sasl: Value| namespace.try_apply(&manifest("test", &spec(sasl))).unwrap_err();
    assert_mentions(&refusal(json!({"clientId": null})), &["spec.sink.kafka.sasl", "OAuthBearer needs"]);
    assert_mentions(&refusal(json!({"mechanism": null})), &["spec.sink.kafka.sasl", "need username and password"]);

    topic.say(0, "a b");
    namespace.set_secret("oauth", json!({"ca": lab_ca(), "secret": "hunter2"}));
    namespace.apply(&spec(json!({})));
    let refused = namespace.until("the refusal", |seen| seen.reason() == "LoginRefused");
    assert_mentions(refused.message(), &["sink Kafka", "invalid_client"]);
    assert!(!refused.status().to_string().contains("hunter2"));
    namespace.set_secret("oauth", json!({"ca": lab_ca(), "secret": CLIENT_SECRET}));
    topic.copy().await_words("a b");
}
