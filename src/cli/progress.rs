//! A progress bar for a backfill under `penstock run`. It draws only on a terminal.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::model::Progress;
use crate::runtime::Monitor;

const TEMPLATE: &str = "{wide_bar} {binary_bytes}/{binary_total_bytes}, {msg}, {eta} left";

/// Never returns. Dropping it takes the bar away.
pub(super) async fn show(monitor: &Monitor) -> std::convert::Infallible {
    let (mut bar, mut by_shard) = (None, BTreeMap::new());
    loop {
        by_shard.extend(monitor.report().shards.into_iter().filter_map(|(shard, held)| Some((shard, held.progress?))));
        if !by_shard.is_empty() {
            let style = || ProgressStyle::with_template(TEMPLATE).expect("the template is fixed");
            let bar = bar
                .get_or_insert_with(|| ProgressBar::new(0).with_style(style()).with_finish(ProgressFinish::AndClear));
            let progress: Progress = by_shard.values().copied().sum();
            bar.set_length(progress.total_bytes);
            bar.set_position(progress.bytes);
            bar.set_message(format!("{}/{} objects", progress.objects, progress.total_objects));
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
