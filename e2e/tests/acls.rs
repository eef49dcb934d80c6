//! `syncAcls`.

use crate::support::*;

fn right(user: &str, operation: &str) -> Value {
    json!({"user": user, "operation": operation})
}

#[track_caller]
fn await_acls(topic: &Topic, expected: &[&str]) {
    until(&format!("{expected:?} on {}", topic.name), || topic.ask("acls", json!({})), |acls| *acls == json!(expected));
}

fn often() -> Value {
    sink(json!({"syncAcls": {"interval": "1s"}}))
}

#[test]
fn a_one_way_target_gets_the_readers_acls_and_loses_only_those_that_were_copied() {
    let (topic, group) = (Topic::new("acls", 1), unique("billing"));
    let (target, by_prefix) = (topic.remote_copy(), topic.named(&topic.name[..topic.name.len() - 1]));
    topic.say(0, "a");
    for granted in [
        right("reader", "Read"),
        right("writer", "Write"),
        right("both", "Read"),
        merged(right("banned", "Read"), json!({"permission": "Deny"})),
    ] {
        topic.ask("permit", granted);
    }
    by_prefix.ask("permit", merged(right("admin", "All"), json!({"pattern": "Prefixed"})));
    topic.named(&group).ask("permit", merged(right("reader", "Read"), json!({"resource": "Group"})));
    target.ask("permit", right("both", "Read"));
    let spec = topic.mirror([syncing(json!({"groups": [group]})), often()]);
    let run = Run::start(&spec);
    let of_admin = ["ALLOW User:admin DESCRIBE", "ALLOW User:admin DESCRIBE_CONFIGS", "ALLOW User:admin READ"];
    await_acls(
        &target,
        &[&of_admin[..], &["ALLOW User:both READ", "ALLOW User:reader READ", "DENY User:banned READ"]].concat(),
    );
    await_acls(&target.named(&group), &["ALLOW User:reader READ"]);
    drop(run);

    for user in ["reader", "both"] {
        topic.ask("revoke", right(user, "Read"));
    }
    let _run = Run::start(&spec);
    await_acls(&target, &[&of_admin[..], &["ALLOW User:both READ", "DENY User:banned READ"]].concat());
}

#[test]
fn a_two_way_mirror_copies_writers_too_and_never_brings_a_revoked_right_back() {
    let pair = Pair::new(Topic::new("acls", 1));
    let ([east, west], [out, back]) = (&pair.sides, pair.specs.clone().map(|spec| merged(spec, often())));
    east.ask("permit", right("shop", "Write"));
    let (outgoing, _returning) = (Run::start(&out), Run::start(&back));
    await_acls(west, &["ALLOW User:shop WRITE"]);
    outgoing.stop();
    east.ask("revoke", right("shop", "Write"));
    west.ask("permit", right("later", "Read"));
    await_acls(east, &["ALLOW User:later READ"]);
    let _outgoing = Run::start(&out);
    for side in [west, east] {
        await_acls(side, &["ALLOW User:later READ"]);
    }
}
