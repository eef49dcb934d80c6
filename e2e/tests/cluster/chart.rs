use crate::drift::assert_generated;
use crate::support::*;

const NAMESPACE: &str = "\
# Generated from charts/penstock by `make generate`.
apiVersion: v1
kind: Namespace
metadata:
  name: penstock-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
";

#[test]
fn the_install_manifest_matches_the_chart() {
    let rendered = command("helm", &["template", "penstock", "charts/penstock", "--namespace", OPERATOR_NAMESPACE]);
    assert_generated("manifests/install.yaml", &format!("{NAMESPACE}{rendered}"));
}

#[test]
fn the_packaged_chart_installs_where_pods_must_be_restricted() {
    let (namespace, packages) = (Namespace::new("packaged"), tempfile::TempDir::new().unwrap());
    let directory = packages.path().to_str().unwrap();
    command("helm", &["package", "charts/penstock", "--destination", directory]);
    let package = format!("{directory}/penstock-{}.tgz", env!("CARGO_PKG_VERSION"));
    let values = "crd.install=false,namespaceScoped=true,networkPolicy.enabled=true,operator.replicas=2,imagePullSecrets[0].name=registry";
    command("helm", &["install", &namespace.name, &package, "--namespace", &namespace.name, "--set", values, "--wait"]);

    let leader = || {
        attempt(
            "kubectl",
            &["-n", &namespace.name, "get", "lease/penstock-operator", "-o", "jsonpath={.spec.holderIdentity}"],
            b"",
        )
        .unwrap_or_default()
    };
    let first = until("a leader", leader, |leader| !leader.is_empty());
    assert_eq!(namespace.kubectl(&["logs", "-l", "app.kubernetes.io/name=penstock"]).matches("leading").count(), 1);
    namespace.kubectl(&["delete", "pod", &first]);
    until("another to take over", leader, |leader| !leader.is_empty() && *leader != first);
    assert_mentions(
        &namespace.kubectl(&["get", "deployments", "-o", "yaml"]),
        &["--worker-image-pull-secret=registry", "- name: registry"],
    );
    let account = format!("--as=system:serviceaccount:{0}:{0}-penstock", namespace.name);
    let may_read_secrets =
        |place: &str| attempt("kubectl", &["auth", "can-i", "list", "secrets", &account, "-n", place], b"").is_ok();
    assert!(may_read_secrets(&namespace.name) && !may_read_secrets("default"));
    assert!(!namespace.kubectl(&["logs", "-l", "app.kubernetes.io/name=penstock"]).contains("orbidden"));
    assert_eq!(namespace.get("networkpolicies")["items"][0]["spec"]["policyTypes"], json!(["Ingress"]));
    assert_mentions(
        &attempt("helm", &["template", &package, "--set", "workers.holdImages=true"], b"").unwrap_err(),
        &["holdImages"],
    );
    command("helm", &["uninstall", &namespace.name, "--namespace", &namespace.name, "--wait"]);
}

#[test]
fn the_operator_may_do_no_more_than_it_needs() {
    let account = format!("--as=system:serviceaccount:{OPERATOR_NAMESPACE}:penstock");
    let may = |action: &str| {
        attempt(
            "kubectl",
            &[&["auth", "can-i", &account, "-n", "default"], &action.split(' ').collect::<Vec<_>>()[..]].concat(),
            b"",
        )
        .is_ok()
    };
    assert!(may("patch pipelines --subresource=status"));
    for action in [
        "patch pipelines",
        "delete pipelines",
        "create pods",
        "create pods --subresource=exec",
        "delete deployments",
        "get nodes",
        "create leases",
        "create roles",
    ] {
        assert!(!may(action), "{action}");
    }
}
