//! Runs with just the permissions that docs/security.md lists.

use crate::support::*;

const MANUAL: &str = include_str!("../../../docs/security.md");

#[test]
fn the_documented_kafka_acls_are_enough() {
    let topic = Topic::new("least", 1);
    let permit = |resource: &str, name: &str, pattern: &str, operation: &str| {
        topic
            .named(name)
            .ask("permit", json!({"user": "least", "resource": resource, "pattern": pattern, "operation": operation}));
    };
    // The lab opens whatever has no ACL at all, so the cluster needs one for its rights to be withheld.
    topic
        .named("kafka-cluster")
        .ask("permit", json!({"user": "nobody", "resource": "Cluster", "operation": "Describe"}));
    for row in MANUAL.lines().filter(|line| line.contains("| Literal |") || line.contains("| Prefixed |")) {
        let cells: Vec<&str> = row.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
        let name =
            cells[2].replace("SOURCE", &topic.name).replace("TARGET", &topic.copy().name).replace("ID", &topic.name);
        cells[4].split(", ").for_each(|operation| permit(cells[1], &name, cells[3], operation));
    }
    let login = json!({"bootstrapServers": [lab("KAFKA_SASL_BOOTSTRAP")], "sasl": {"mechanism": "Plain", "username": {"value": "least"}, "password": secret_ref("login", "key")}});
    topic.say(0, "a");
    let run = Run::with_secrets(&topic.mirror([source(login.clone()), sink(login)]), &[("login/key", "least-secret")]);
    topic.copy().await_words("a");
    topic.ask("grow", json!({"partitions": 2}));
    topic.say(1, "b");
    topic.copy().await_words("a | b");
    assert!(!run.stop().contains("AccessDenied"));
    assert_eq!(topic.ask("committed", json!({"group": format!("penstock.{}", topic.name)})), json!([1, 1]));
}

#[test]
fn the_documented_s3_permissions_are_enough() {
    let (topic, bucket) = (Topic::new("least", 1), Bucket::new("least"));
    let run = |policy: usize, spec: &dyn Fn(Value) -> Value| {
        let policy = MANUAL
            .split("```json")
            .nth(policy)
            .unwrap()
            .split("```")
            .next()
            .unwrap()
            .replace("BUCKET", &bucket.name)
            .replace("PREFIX", "p");
        let (root, policy) =
            (format!("{}:{}", lab("AWS_ACCESS_KEY_ID"), lab("AWS_SECRET_ACCESS_KEY")), format!("Policy={policy}"));
        let session = [
            "-fsS",
            "--aws-sigv4",
            "aws:amz:us-east-1:sts",
            "--user",
            &root,
            "-d",
            "Action=AssumeRole&Version=2011-06-15",
            "--data-urlencode",
            &policy,
            &format!("{}/", lab("S3_ENDPOINT")),
        ];
        let answer = command("curl", &session);
        let field = |name: &str| answer.split(&format!("<{name}>")).nth(1).unwrap().split('<').next().unwrap();
        let keys = json!({"accessKeyId": {"value": field("AccessKeyId")}, "secretAccessKey": secret_ref("s3", "key"), "sessionToken": secret_ref("s3", "token")});
        Run::with_secrets(
            &spec(json!({"prefix": "p/", "credentials": keys})),
            &[("s3/key", field("SecretAccessKey")), ("s3/token", field("SessionToken"))],
        )
    };
    topic.produce((0..80).map(|_| record(0, bytes(noise(75_000)).to_string())));
    let archive =
        |fields: Value| topic.mirror([bounded(), bucket.sink(merged(fields, json!({"compression": "None"})))]);
    run(2, &archive).await_log(&["AccessDenied"]);
    assert!(!run(1, &archive).exits(0).contains("WARN"));
    let mut reader = run(2, &|fields| bucket.backfill(fields, []));
    reader.exits(0);
    assert_eq!((reader.values().len(), bucket.staged().len()), (80, 0));
}
