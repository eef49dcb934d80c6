use crate::command::penstock;

const MM2: &str = "e2e/fixtures/import/mm2.properties";

#[test]
fn every_sample_gives_valid_pipelines_a_report_and_no_secret() {
    for entry in std::fs::read_dir("e2e/fixtures/import").unwrap() {
        let file = entry.unwrap().path().display().to_string();
        let (code, yaml, report) = penstock(&["import", &file], "");
        assert!(code == 0 && report.contains("Not carried:"), "{file}: {report}");
        assert!(!format!("{yaml}{report}").contains("hunter2"), "{yaml}");
        let (code, _, faults) = penstock(&["validate", "-"], &yaml);
        assert_eq!(code, 0, "{file}: {faults}");
    }
}

#[test]
fn the_report_says_how_to_make_each_secret() {
    let (_, yaml, report) = penstock(&["import", MM2, "--only", "east-to-west"], "");
    assert_eq!(yaml.matches("kind: Pipeline").count(), 1);
    for line in [
        "secrets/east-to-west-source/password: the value of password in east.sasl.jaas.config",
        "kubectl create secret generic east-to-west-source --from-file=secrets/east-to-west-source",
    ] {
        assert!(report.contains(line), "{report}");
    }
}

#[test]
fn a_failure_prints_no_pipeline() {
    let no_offsets = r#"{"offsets": []}"#;
    for (arguments, input, expected, cause) in [
        (["absent.properties"].as_slice(), "", 2, "absent.properties: cannot be read"),
        (&["-"], "a=b", 2, "nothing to import"),
        (&[MM2, "--only", "x"], "", 2, "only east-to-west, west-to-east"),
        (&[MM2, "--offsets", "-"], no_offsets, 2, "no position in the topics of Pipeline east-to-west"),
        (&[MM2, "--read-offsets", "--from-beginning"], "", 2, "cannot be used with"),
        (&["e2e/fixtures/import/s3-sink.json", "--offsets", "absent.json"], "", 2, "are for mirrors"),
        (&["-", "--read-offsets"], LOCKED, 1, "put it in DIR/a-to-b-target/username"),
    ] {
        let (code, yaml, errors) = penstock(&[&["import"], arguments].concat(), input);
        assert!(
            code == expected && yaml.is_empty() && errors.contains(cause),
            "wanted `{cause}`, got {code}: {errors}"
        );
    }
}

const LOCKED: &str = "clusters=a,b\nbootstrap.servers=127.0.0.1:1\nb.security.protocol=SASL_PLAINTEXT\nb.sasl.mechanism=PLAIN\na->b.enabled=true\ntopics=t";
