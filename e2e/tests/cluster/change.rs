use crate::support::*;

#[test]
fn a_scram_password_is_rotated_under_load_and_a_wrong_one_leaves_the_old_pod_working() {
    let (namespace, topic) = (Namespace::new("rotate"), Topic::new("rotate", 2));
    let set_password = |password: &str| topic.ask("password", json!({"user": topic.name, "password": password}));
    set_password("old-secret");
    namespace.set_secret("login", json!({"password": "old-secret"}));
    let login = json!({"bootstrapServers": [lab("KAFKA_SASL_BOOTSTRAP")], "sasl": {"username": {"value": topic.name}, "password": secret_ref("login", "password")}});
    let flowing = topic.flow(2);
    namespace.apply(&topic.mirror([source(login.clone()), sink(login)]));
    let old_pods = namespace.settled().spread();

    namespace.set_secret("login", json!({"password": "new-secret"}));
    assert_eq!(namespace.until("the refusal", |seen| seen.reason() == "LoginRefused").spread(), old_pods);
    let bundle = namespace.plugin(&["report"]);
    assert_mentions(&bundle, &["invalid credentials", "\"checkpoints\"", "shard is Running"]);
    assert!(!bundle.contains("-secret"));
    set_password("new-secret");
    namespace.until("the new pod to work", |seen| seen.reason() == "Running" && seen.spread() != old_pods);
    topic.copy().assert_exactly(flowing.stop());
    assert_mentions(&namespace.plugin(&["logs"]), &["[test-penstock-", "shard is Running"]);

    namespace.kubectl(&["delete", "secret", "login"]);
    namespace.until("the missing Secret", |seen| seen.reason() == "SecretMissing");
    namespace.plugin(&["suspend"]);
    namespace
        .until("a failing pipeline to be suspended", |seen| seen.is("Suspended") && seen.status()["replicas"] == 0);
}

#[test]
fn a_drain_moves_shards_first_and_an_hpa_can_drive_the_scale() {
    let (namespace, topic) = (Namespace::new("drain"), Topic::new("drain", 2));
    let flowing = topic.flow(2);
    namespace.apply(&topic.mirror([json!({"replicas": 1})]));
    namespace.settled();
    // With no metrics, an HPA still raises the scale to its minimum.
    let target = json!({"apiVersion": "penstock.dev/v1alpha1", "kind": "Pipeline", "name": "test"});
    let hpa = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "test"}, "spec": {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 3}});
    namespace.try_apply(&hpa.to_string()).unwrap();
    let three = namespace.until("three pods", |seen| seen.reason() == "Running" && seen.status()["readyReplicas"] == 3);
    assert_mentions(three.message(), &["1 of the pods have nothing to do"]);

    let starts = namespace.events("Starting");
    let holder = three.spread().into_keys().next().unwrap();
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": holder}}).to_string();
    let path = format!("/api/v1/namespaces/{}/pods/{holder}/eviction", namespace.name);
    until(
        "the budget to allow an eviction",
        || attempt("kubectl", &["create", "--raw", &path, "-f", "-"], eviction.as_bytes()),
        Result::is_ok,
    )
    .unwrap();
    let after = namespace.until("the shard to move", |seen| {
        seen.reason() == "Running" && seen.spread().len() == 2 && !seen.spread().contains_key(&holder)
    });
    assert_eq!((&after.status()["lastFailedCheckpoint"], namespace.events("Starting")), (&Value::Null, starts));
    topic.copy().assert_exactly(flowing.stop());
}

#[test]
fn a_burst_takes_a_pipeline_from_no_pods_to_several_and_back() {
    let (namespace, topic, proxy) = (Namespace::new("burst"), Topic::new("burst", 4), KafkaProxy::start());
    let autoscale =
        json!({"minReplicas": 0, "maxReplicas": 3, "targetLagSeconds": 1, "wakeInterval": "10s", "cooldown": "6s"});
    namespace.apply(&topic.mirror([
        sink(json!({"bootstrapServers": [proxy.address]})),
        json!({"shards": 4, "autoscale": autoscale, "limits": {"bufferBytes": "8Mi"}}),
    ]));
    let asleep = |seen: &Snapshot| seen.reason() == "Idle" && seen.is("Ready") && seen.status()["replicas"] == 0;
    namespace.until("no pods", asleep);
    proxy.delay_writes(std::time::Duration::from_millis(700));
    // A fixed backlog could be gone before the pod's load has been measured.
    let mut fed = 0;
    let keep_behind = || {
        let ends = topic.copy().try_to("ends", json!({})).unwrap_or_default();
        if fed < items(&ends).filter_map(Value::as_u64).sum::<u64>() + 150_000 {
            topic.feed(4, fed..fed + 50_000);
            fed += 50_000;
        }
        namespace.snapshot()
    };
    let busy = until("several pods", keep_behind, |seen| seen.spread().len() > 1);
    assert_mentions(busy.status()["autoscale"]["reason"].as_str().unwrap(), &["behind"]);
    proxy.heal();
    topic.copy().assert_exactly(fed);
    assert_eq!(namespace.until("no pods again", asleep).0["spec"]["replicas"], Value::Null);
}

#[test]
fn an_upgrade_restarts_pipelines_in_turn_or_holds_them_and_an_uninstall_leaves_them_flowing() {
    let namespace = Namespace::with_the_operator_to_itself("upgrade");
    let (other, topics) = (namespace.beside("upgrade"), [Topic::new("upgrade", 1), Topic::new("upgrade", 1)]);
    let both = [&namespace, &other];
    let flowing = [topics[0].flow(1), topics[1].flow(1)];
    both.iter().zip(&topics).for_each(|(namespace, topic)| namespace.apply(&topic.mirror([])));
    let pods = both.map(|namespace| namespace.settled().spread());
    let helm = |arguments: &[&str]| command("helm", &[arguments, &["--namespace", OPERATOR_NAMESPACE]].concat());
    let values = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&values, helm(&["get", "values", "penstock", "-o", "yaml"])).unwrap();
    let install = |extra: &str| {
        helm(&[
            "upgrade",
            "--install",
            "penstock",
            "charts/penstock",
            "--wait",
            "-f",
            values.path().to_str().unwrap(),
            "--set",
            extra,
        ])
    };

    // The same image has a second tag, the version.
    let newer = format!("image.tag={},workers.concurrentUpgrades=1", env!("CARGO_PKG_VERSION"));
    install(&format!("{newer},workers.holdImage=true"));
    until(
        "the old operator to go",
        || command("kubectl", &["-n", OPERATOR_NAMESPACE, "get", "pods", "-o", "name"]).lines().count(),
        |count| *count == 1,
    );
    namespace.scale(2);
    namespace.until("the new operator to scale it", |seen| {
        seen.reason() == "Running" && seen.status()["readyReplicas"] == 2
    });
    assert_eq!(both.map(|namespace| namespace.settled().spread()), pods);
    namespace.scale(1);
    install(&newer);
    let rolling = |deployment: &Value| deployment["status"]["replicas"] != deployment["status"]["updatedReplicas"];
    let upgraded = || {
        let all: Value = serde_json::from_str(&command(
            "kubectl",
            &["get", "deployments", "-A", "-l", "penstock.dev/pipeline", "-o", "json"],
        ))
        .unwrap();
        assert!(
            items(&all["items"]).filter(|deployment| rolling(deployment)).count() <= 1,
            "two pipelines were restarted at once"
        );
        both.iter().zip(&pods).all(|(namespace, old)| {
            Some(namespace.snapshot()).is_some_and(|seen| {
                seen.reason() == "Running" && seen.spread().keys().all(|pod| !old.contains_key(pod))
            })
        })
    };
    until("both to be on the new image", upgraded, |done| *done);

    helm(&["uninstall", "penstock", "--wait"]);
    namespace.snapshot();
    flowing.into_iter().zip(&topics).for_each(|(flowing, topic)| topic.copy().assert_exactly(flowing.stop()));
    install("workers.holdImage=false");
}
