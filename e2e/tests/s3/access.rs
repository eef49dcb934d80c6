use crate::support::*;

#[test]
fn an_assumed_role_signs_with_its_own_keys() {
    let (bucket, proxy) = (Bucket::new("role"), StoreProxy::start());
    bucket.put("a", "1");
    // Only the token service may be asked with the keys from the environment.
    proxy.set(|head| {
        if head.starts_with("post / ") || head.contains("x-amz-security-token") {
            Fate::Pass
        } else {
            Fate::Refuse(403, "AccessDenied")
        }
    });
    let role = json!({"endpoint": proxy.endpoint, "assumeRole": {"arn": "arn:aws:iam::123456789012:role/reader", "externalId": "shop"}});
    let mut run = Run::start(&bucket.backfill(role, []));
    run.exits(0);
    assert_eq!((run.output().len(), proxy.disturbed()), (1, 0));
}

#[test]
fn a_private_ca_is_trusted_only_when_it_is_given() {
    let (topic, bucket, ca) =
        (Topic::new("https", 1), Bucket { name: unique("https") }, format!("{}/ca.crt", lab("LAB_CERTIFICATES")));
    let (url, login) = (
        format!("{}/{}", lab("S3_TLS_ENDPOINT"), bucket.name),
        format!("{}:{}", lab("AWS_ACCESS_KEY_ID"), lab("AWS_SECRET_ACCESS_KEY")),
    );
    command(
        "curl",
        &["-fsS", "--cacert", &ca, "--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &login, "-X", "PUT", &url],
    );
    topic.say(0, "1 2");
    let endpoint = json!({"endpoint": lab("S3_TLS_ENDPOINT")});
    let trusting = |pem: String| merged(endpoint.clone(), json!({"tls": {"ca": {"value": pem}}}));
    Run::start(&topic.mirror([bucket.sink(endpoint.clone())])).await_log(&["TlsFailed", "UnknownIssuer"]);
    let broken = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n".to_owned();
    assert_mentions(&Run::start(&topic.mirror([bucket.sink(trusting(broken))])).exits(2), &["spec.sink.s3.tls.ca"]);

    let trusted = trusting(std::fs::read_to_string(ca).unwrap());
    Run::start(&topic.mirror([bounded(), bucket.sink(trusted.clone())])).exits(0);
    let mut reader = Run::start(&bucket.backfill(trusted, []));
    reader.exits(0);
    assert_eq!(reader.values(), ["1", "2"]);
}

#[test]
fn each_refusal_names_its_cause_and_no_secret() {
    let (bucket, proxy) = (Bucket::new("refused"), StoreProxy::start());
    bucket.put("a", "1");
    proxy.when(&["/a?"], Fate::Refuse(403, "AccessDenied"));
    let keys = json!({"credentials": {"accessKeyId": {"value": lab("AWS_ACCESS_KEY_ID")}, "secretAccessKey": secret_ref("s3", "key")}});
    let cases = [
        (keys, ["LoginRefused", "SignatureDoesNotMatch"]),
        (json!({"bucket": "absent"}), ["BucketMissing", "source bucket absent"]),
        (json!({"endpoint": "http://127.0.0.1:1"}), ["Unreachable", "Connection refused"]),
        (json!({"endpoint": proxy.endpoint}), ["AccessDenied", "reading a: 403"]),
    ];
    let runs =
        cases.map(|(fields, cause)| (Run::with_secrets(&bucket.backfill(fields, []), &[("s3/key", "hunter2")]), cause));
    for (run, cause) in &runs {
        run.await_log(cause);
        assert!(!run.log().contains("hunter2"));
    }
    proxy.heal();
    let [.., (mut healed, _)] = runs;
    healed.exits(0);
    assert_eq!(healed.values(), ["1"]);
}
