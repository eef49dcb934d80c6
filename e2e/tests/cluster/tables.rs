use std::fs::File;
use std::process::{Child, Command};

use tempfile::NamedTempFile;

use crate::support::*;

/// Iceberg's Java library, compacting a table and expiring all but its latest snapshot.
struct Maintainer(Child, NamedTempFile);

impl Maintainer {
    fn start(table: &Table) -> Self {
        let output = NamedTempFile::new().unwrap();
        let mut command = Command::new("iceberg");
        command.args(["Engine", "maintain", &table.full_name()]).stdout(File::create(&output).unwrap());
        Self(command.stderr(std::process::Stdio::null()).spawn().unwrap(), output)
    }

    fn rounds(&self) -> usize {
        std::fs::read_to_string(&self.1).unwrap().lines().count()
    }
}

impl Drop for Maintainer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A new field every 500 records, at the top and inside an object, and now and then a value of the wrong type.
const DRIFT: &str = r#"
    order = int!(.order)
    name = "f" + to_string(to_int(order / 500))
    . = set!(., [name], order)
    . = set!(., ["nested", name], [true])
    .mixed = if mod(order, 100) == 99 { {"odd": order} } else { order }
"#;

#[test]
fn drifting_json_lands_once_while_pods_fail_answers_are_dropped_and_others_use_the_table() {
    let (namespace, topic, table) = (Namespace::new("table"), Topic::new("table", 4), Table::absent("table"));
    let proxy = StoreProxy::before(&lab("ICEBERG_CATALOG_URL"));
    let unclear = [Fate::Disconnect, Fate::Belie(409), Fate::Belie(504), Fate::Pass, Fate::Pass];
    proxy.set(move |head| if head.starts_with("post ") { fastrand::choice(unclear).unwrap() } else { Fate::Pass });
    let fields = json!({
        "catalog": {"uri": proxy.endpoint}, "store": namespace.s3_login(), "partitionBy": ["partition"],
        "schema": [{"name": "mixed", "type": "int64"}],
    });
    let settings = json!({"shards": 4, "replicas": 2, "checkpoint": {"interval": "2s"}, "transform": {"vrl": DRIFT}});
    let flowing = topic.flow_by(4, 12);
    namespace.apply(&topic.mirror([table.sink(fields), settings]));
    let spread_over = |pods: usize| {
        let is_spread = |seen: &Snapshot| seen.spread().len() == pods && seen.spread().values().sum::<usize>() == 4;
        namespace.until(&format!("{pods} pods to have the shards"), is_spread).spread().pop_first().unwrap().0
    };
    let disturb = |meanwhile: &mut dyn FnMut()| {
        let mut go_on = || {
            meanwhile();
            await_growth(|| table.total("records") as usize);
        };
        namespace.signal(&spread_over(2), "KILL");
        go_on();
        namespace.scale(3);
        let frozen = spread_over(3);
        let process = namespace.process_of(&frozen);
        command("kill", &["-s", "STOP", &process]);
        namespace.until("its shards to move", |seen| {
            !seen.spread().contains_key(&frozen) && seen.spread().values().sum::<usize>() == 4
        });
        go_on();
        // Its pod may have been replaced by now.
        drop(attempt("kill", &["-s", "CONT", &process], b""));
        namespace.scale(2);
        go_on();
    };
    await_growth(|| table.total("records") as usize);
    disturb(&mut || {});

    let (maintainer, mut foreign) = (Maintainer::start(&table), 0);
    disturb(&mut || {
        table.append(json!([{"mixed": -1, "partition": 0}]));
        foreign += 1;
        await_growth(|| maintainer.rounds());
    });
    let total = flowing.stop();
    table.await_rows(total + foreign);
    let rescued = until(
        "the count",
        || namespace.snapshot().status()["skipped"]["rescuedValues"].as_u64(),
        |count| *count >= Some(total / 100),
    );
    assert_eq!(rescued, Some(total / 100));
    drop(maintainer);
    namespace.edit(json!({"suspend": true}));
    namespace.at_rest();
    for rows in [table.rows(), table.java_rows()] {
        assert!(numbers_in(&rows, "order").into_iter().eq(0..total), "a row is lost or doubled");
        assert_eq!(rows.iter().filter(|row| row["mixed"] == -1).count() as u64, foreign);
        for (row, order) in rows.iter().filter_map(|row| Some((row, row["order"].as_u64()?))) {
            let name = format!("f{}", order / 500);
            assert!(row[&name] == order && row["nested"][&name] == json!([true]), "{row}");
            assert_eq!(row["_rescued"].is_string(), order % 100 == 99, "{row}");
        }
    }
}
