//! Spreads shards over pods: evenly, and with the fewest moves.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::ShardId;

/// The pod that each of `shards` should be on. No two pods' counts differ by more than one. Empty if there are no pods.
pub(crate) fn assign<'pod>(
    shards: &[ShardId],
    pods: &[&'pod str],
    owners: &BTreeMap<ShardId, &str>,
) -> BTreeMap<ShardId, &'pod str> {
    let mut hands: Vec<(&'pod str, Vec<ShardId>)> = pods
        .iter()
        .map(|pod| (*pod, shards.iter().copied().filter(|shard| owners.get(shard) == Some(pod)).collect()))
        .collect();
    // Those who hold the most get the larger shares, and so give up the least.
    hands.sort_by_key(|(pod, held)| (Reverse(held.len()), *pod));
    let share = |rank: usize| shards.len() / pods.len() + usize::from(rank < shards.len() % pods.len());

    let mut assigned = BTreeMap::new();
    for (rank, (pod, held)) in hands.iter().enumerate() {
        assigned.extend(held.iter().take(share(rank)).map(|shard| (*shard, *pod)));
    }
    let loose: Vec<ShardId> = shards.iter().copied().filter(|shard| !assigned.contains_key(shard)).collect();
    let vacancies = hands
        .iter()
        .enumerate()
        .flat_map(|(rank, (pod, held))| std::iter::repeat_n(*pod, share(rank).saturating_sub(held.len())));
    assigned.extend(loose.into_iter().zip(vacancies));
    assigned
}

#[cfg(test)]
mod tests {
    use super::*;

    const PODS: [&str; 4] = ["a", "b", "c", "d"];

    fn counts(assigned: &BTreeMap<ShardId, &str>, pods: &[&str]) -> Vec<usize> {
        pods.iter().map(|pod| assigned.values().filter(|owner| *owner == pod).count()).collect()
    }

    fn moves(before: &BTreeMap<ShardId, &str>, after: &BTreeMap<ShardId, &str>) -> usize {
        before.iter().filter(|(shard, pod)| after.get(shard) != Some(pod)).count()
    }

    fn is_even(assigned: &BTreeMap<ShardId, &str>, pods: &[&str]) -> bool {
        let counts = counts(assigned, pods);
        counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1
    }

    /// Every way to give five shards to these pods.
    fn all_assignments<'a>(pods: &'a [&'a str]) -> impl Iterator<Item = BTreeMap<ShardId, &'a str>> {
        let base = pods.len();
        (0..base.pow(5)).map(move |code| {
            ShardId::all(5).map(|shard| (shard, pods[code / base.pow(shard.0.into()) % base])).collect()
        })
    }

    #[test]
    fn scaling_moves_only_what_it_must() {
        let shards: Vec<ShardId> = ShardId::all(12).collect();
        let one = assign(&shards, &PODS[..1], &BTreeMap::new());
        let four = assign(&shards, &PODS, &one);
        let two = assign(&shards, &PODS[2..], &four);
        assert_eq!((counts(&four, &PODS), moves(&one, &four)), (vec![3; 4], 9));
        assert_eq!((counts(&two, &PODS), moves(&four, &two)), (vec![0, 0, 6, 6], 6));
        assert!(assign(&shards, &[], &two).is_empty());
    }

    #[test]
    fn from_any_start_the_result_is_complete_even_stable_and_nearest() {
        let (shards, pods): (Vec<ShardId>, _) = (ShardId::all(5).collect(), &PODS[..3]);
        let even: Vec<_> = all_assignments(pods).filter(|assignment| is_even(assignment, pods)).collect();
        for before in all_assignments(&PODS) {
            let after = assign(&shards, pods, &before);
            assert!(even.contains(&after), "{before:?} gave {after:?}");
            assert_eq!(Some(moves(&before, &after)), even.iter().map(|other| moves(&before, other)).min());
            assert_eq!(assign(&shards, pods, &after), after);
        }
    }
}
