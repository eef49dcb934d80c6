use crate::support::*;

const EACH_PHASE: usize = 300;

#[test]
fn producers_and_a_lagging_consumer_move_east_west_east_while_both_mirrors_are_killed_and_scaled() {
    let (pair, first) = (Pair::new(Topic::new("drill", 2)), Namespace::new("out"));
    let mirrors = [first.beside("back"), first];
    mirrors.iter().zip(&pair.specs).for_each(|(mirror, spec)| mirror.apply(spec));
    let mut read = Vec::new();
    for (phase, home) in [0, 1, 0].into_iter().enumerate() {
        let side = &pair.sides[home];
        let write = |part: usize| {
            side.produce(
                (0..EACH_PHASE / 3).map(|number| record(number as i32 % 2, format!("{phase}/{part}/{number}"))),
            )
        };
        write(0);
        mirrors.iter().for_each(|mirror| mirror.scale(1 + phase % 2));
        write(1);
        for mirror in mirrors.iter().filter(|_| phase < 2) {
            let spread = mirror
                .until("its pods", |seen| seen.reason() == "Running" && seen.spread().len() == 1 + phase % 2)
                .spread();
            mirror.signal(spread.keys().next().unwrap(), "KILL");
        }
        write(2);
        read.extend(side.consume(&pair.group, EACH_PHASE * 2 / 3));
        pair.assert_both_have((phase + 1) * EACH_PHASE);
        pair.await_step();
        until("a safe moment", || mirrors[home].plugin(&["status"]), |status| status.contains("Failover: safe"));
    }
    read.extend(pair.sides[0].consume(&pair.group, EACH_PHASE));
    let mut all = pair.sides[0].values();
    all.sort();
    read.sort();
    assert_eq!(read, all, "between the two clusters it has read each record once");
    assert_mentions(&mirrors[1].plugin(&["verify"]), &["has all that its checkpoints cover"]);
}
