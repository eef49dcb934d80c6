use super::*;
use crate::model::GrantId;

/// A ready worker of revision `r1` that runs these shards, each under a grant named `old`.
pub(in crate::operator) fn worker(name: &str, shards: &[u16]) -> Worker {
    let held = |shard: &u16| {
        let grant = Grant { shard: ShardId(*shard), id: GrantId("1-old".into()), floor: Floor::default(), history: 0 };
        (
            ShardId(*shard),
            ShardReport {
                state: ShardState::Running,
                uncommitted: Some(Default::default()),
                durable: Floor { epoch: 2, checkpoint_id: 9 },
                ..ShardReport::granted(grant)
            },
        )
    };
    Worker {
        pod: PodView {
            name: name.into(),
            revision: "r1".into(),
            is_running: true,
            is_ready: true,
            ..PodView::default()
        },
        report: Some(Arc::new(Report {
            pod: name.into(),
            ready: true,
            shards: shards.iter().map(held).collect(),
            ..Report::default()
        })),
        silence: None,
    }
}

pub(in crate::operator) fn fleet(shards: u16, workers: impl IntoIterator<Item = Worker>) -> Fleet {
    Fleet {
        shards,
        workers: workers.into_iter().map(|worker| (worker.pod.name.clone(), worker)).collect(),
        ..Fleet::default()
    }
}

pub(in crate::operator) fn report<'a>(fleet: &'a mut Fleet, pod: &str) -> &'a mut Report {
    Arc::make_mut(fleet.workers.get_mut(pod).unwrap().report.as_mut().unwrap())
}

pub(in crate::operator) fn held<'a>(fleet: &'a mut Fleet, pod: &str, shard: u16) -> &'a mut ShardReport {
    report(fleet, pod).shards.get_mut(&ShardId(shard)).unwrap()
}

/// The plan as "a: 0 1*", where a star marks a fresh grant.
fn plan_at(fleet: &mut Fleet, now: Instant) -> String {
    let grants = fleet.plan(now, |shard, floor| Grant { shard, id: GrantId("3-fresh".into()), floor, history: 0 });
    let show = |grant: &Grant| format!(" {}{}", grant.shard, if grant.id.0 == "3-fresh" { "*" } else { "" });
    grants
        .iter()
        .map(|(pod, grants)| format!("{pod}:{}", grants.iter().map(show).collect::<String>()))
        .collect::<Vec<_>>()
        .join(", ")
}

fn plan(fleet: &mut Fleet) -> String {
    plan_at(fleet, Instant::now())
}

#[test]
fn in_a_planned_move_the_new_pod_waits_until_the_old_one_has_let_go() {
    let mut fleet = fleet(2, [worker("a", &[0, 1]), worker("b", &[])]);
    assert_eq!(plan(&mut fleet), "a: 0, b:");
    held(&mut fleet, "a", 1).releasing = true;
    assert_eq!(plan(&mut fleet), "a: 0, b:");
    report(&mut fleet, "a").shards.remove(&ShardId(1));
    assert_eq!(plan(&mut fleet), "a: 0, b: 1*");
    assert!(fleet.moving.contains_key(&ShardId(1)));
    assert_eq!(fleet.plan(Instant::now(), Grant::fresh)["b"][0].floor, Floor { epoch: 2, checkpoint_id: 9 });
    fleet.workers.insert("b".into(), worker("b", &[1]));
    assert_eq!(plan(&mut fleet), "a: 0, b: 1");
    assert!(fleet.moving.is_empty());
}

#[test]
fn an_evicted_pod_that_lets_go_between_two_reports_makes_a_planned_move_and_a_crash_does_not() {
    for is_terminating in [true, false] {
        let mut fleet = fleet(2, [worker("a", &[0]), worker("b", &[1])]);
        assert_eq!(plan(&mut fleet), "a: 0, b: 1");
        let gone = fleet.workers.get_mut("b").unwrap();
        (gone.pod.is_terminating, gone.pod.is_ready, gone.report) = (is_terminating, false, None);
        assert_eq!(plan(&mut fleet), "a: 0 1*, b:");
        assert_eq!(fleet.moving.contains_key(&ShardId(1)), is_terminating);
    }
}

#[test]
fn a_pod_that_lets_go_before_the_watch_shows_its_eviction_makes_a_planned_move() {
    let mut fleet = fleet(2, [worker("a", &[0]), worker("b", &[1])]);
    assert_eq!(plan(&mut fleet), "a: 0, b: 1");
    let report = Arc::make_mut(fleet.workers.get_mut("b").unwrap().report.as_mut().unwrap());
    (report.draining, report.shards) = (true, BTreeMap::new());
    assert_eq!(plan(&mut fleet), "a: 0 1*, b:");
    assert!(fleet.moving.contains_key(&ShardId(1)));
}

#[test]
fn a_pod_that_was_given_up_loses_its_shards_at_once() {
    let mut fleet =
        fleet(2, [worker("a", &[0]), Worker { report: None, silence: Some("timed out".into()), ..worker("b", &[]) }]);
    assert_eq!(plan(&mut fleet), "a: 0 1*, b:");
    assert!(fleet.moving.is_empty());
}

#[test]
fn a_new_operator_grants_nothing_until_every_ready_pod_has_reported() {
    let mut fleet = fleet(2, [worker("a", &[0]), Worker { report: None, ..worker("b", &[]) }]);
    assert_eq!(plan(&mut fleet), "");
}

#[test]
fn a_zombie_loses_to_the_later_grant() {
    let mut fleet = fleet(1, [worker("a", &[0]), worker("b", &[0])]);
    held(&mut fleet, "b", 0).grant.id = GrantId("2-later".into());
    assert_eq!(plan(&mut fleet), "a:, b: 0");
}

#[test]
fn a_fenced_owner_gets_fresh_grants_with_backoff() {
    let (mut fleet, start) = (fleet(1, [worker("a", &[0])]), Instant::now());
    held(&mut fleet, "a", 0).state = ShardState::Fenced;
    let seconds: Vec<u64> =
        (0..20).filter(|second| plan_at(&mut fleet, start + Duration::from_secs(*second)) == "a: 0*").collect();
    assert_eq!(seconds, [0, 1, 3, 7, 15]);
}

#[test]
fn shards_with_work_are_balanced_among_themselves() {
    let mut fleet = fleet(4, [worker("a", &[]), worker("b", &[])]);
    for pod in ["a", "b"] {
        report(&mut fleet, pod).idle_shards = [ShardId(2), ShardId(3)].into();
    }
    assert_eq!(plan(&mut fleet), "a: 0* 2*, b: 1* 3*");
}

#[test]
fn only_a_pod_that_has_logged_in_and_is_staying_gets_shards() {
    let mut fleet = fleet(2, [worker("a", &[]), worker("b", &[]), worker("c", &[])]);
    report(&mut fleet, "a").ready = false;
    fleet.workers.get_mut("b").unwrap().pod.is_terminating = true;
    assert_eq!(plan(&mut fleet), "a:, b:, c: 0* 1*");
}

#[test]
fn a_rewind_starts_only_when_every_earlier_pod_has_let_go() {
    let mut fleet = fleet(2, [worker("a", &[0]), worker("b", &[1]), worker("c", &[])]);
    fleet.rewind = Some("fix".into());
    assert_eq!(plan(&mut fleet), "a: 0, b: 1, c:");
    report(&mut fleet, "c").rewind_id = Some("fix".into());
    report(&mut fleet, "a").shards.clear();
    assert_eq!(plan(&mut fleet), "a:, b:, c:");
    report(&mut fleet, "b").shards.clear();
    assert_eq!(plan(&mut fleet), "a:, b:, c: 0* 1*");
}

#[test]
fn a_stopped_pipeline_takes_its_shards_from_working_pods_even_if_no_other_is_ready() {
    let mut fleet = fleet(1, [worker("a", &[0])]);
    fleet.errand_revision = Some("r2".into());
    assert_eq!(plan(&mut fleet), "a:");
}

#[test]
fn shards_that_are_idle_under_another_count_are_not_taken_for_idle() {
    let mut fleet = fleet(2, [worker("a", &[])]);
    report(&mut fleet, "a").idle_shards = ShardId::all(15).collect();
    report(&mut fleet, "a").idle_among = Some(16);
    assert_eq!(fleet.idle_shards(), None);
    report(&mut fleet, "a").idle_shards = [ShardId(1)].into();
    report(&mut fleet, "a").idle_among = Some(2);
    assert_eq!(fleet.idle_shards(), Some([ShardId(1)].into()));
}
