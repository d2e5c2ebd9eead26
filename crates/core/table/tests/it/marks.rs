//! Taking a mark off while work is being queued.

use futures_util::future::join;
use shoal_io::sim;
use shoal_table::{Batch, Shape};

use crate::rig::{QUEUE, Rig, key};

#[test]
fn a_shard_is_listed_whenever_it_has_work_and_not_once_it_is_unmarked() {
    for seed in sim::seeds(4) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world).await;
            let [writer, worker] = ["a", "b"].map(|name| rig.process(name, Shape::default()));
            let queue = Batch::new().put(QUEUE, &key(0), "work").mark();
            let finish = async || {
                let marks = worker.tables.marks(None).await.unwrap();
                worker.table.apply(&Batch::new().remove(QUEUE, &key(0))).await.unwrap();
                marks.into_iter().next().expect("a shard with work has a mark")
            };
            writer.table.apply(&queue).await.unwrap();
            for _ in 0..300 {
                let mark = finish().await;
                let write = async {
                    rig.pause(10).await;
                    writer.table.apply(&queue).await
                };
                let outcomes = join(write, worker.table.unmark(&mark, &[QUEUE])).await;
                assert_eq!(outcomes, (Ok(()), Ok(())));
            }
            worker.table.unmark(&finish().await, &[QUEUE]).await.unwrap();
            assert!(worker.tables.marks(None).await.unwrap().is_empty());
        });
    }
}
