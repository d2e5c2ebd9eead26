//! Generations, sealing and destroying, while writers split the table.

use futures_util::future::join;
use shoal_io::sim;
use shoal_table::{Batch, Error, Generation};

use crate::rig::{LATEST_WRITE, NAME, QUEUE, Rig, SMALL, key, put, rows, shape};

#[test]
fn a_seal_and_a_write_to_the_column_that_must_be_empty_never_both_succeed() {
    let mut sealed_count = 0;
    for seed in sim::seeds(60) {
        sealed_count += sim::run(seed, async |world| {
            let rig = Rig::new(world).await;
            let (writer, sealer) = (rig.process("a", shape(8)), rig.process("b", shape(8)));
            for key in (0..18).map(key) {
                writer.table.apply(&Batch::new().put(QUEUE, &key, "")).await.unwrap();
            }
            let sealing = sealer.tables.table(NAME, Generation(1));
            let write = async {
                rig.pause(40).await;
                writer.table.apply(&put(17)).await
            };
            let (written, sealed) = join(write, sealing.seal(&[SMALL])).await;
            match sealed {
                Ok(()) => assert_eq!(written, Err(Error::Stale)),
                _ => assert_eq!((&written, &sealed), (&Ok(()), &Err(Error::NotEmpty))),
            }

            let later = writer.tables.table(NAME, Generation(2));
            later.apply(&put(0)).await.unwrap();
            later.advance().await.unwrap();
            assert_eq!(rows(&later, QUEUE).await.unwrap().len(), 18);
            assert_eq!(sealer.table.get([(QUEUE, &key(17))]).await, Err(Error::Stale));
            assert_eq!(sealer.table.apply(&put(17)).await, Err(Error::Stale));
            u64::from(sealed.is_ok())
        });
    }
    let runs = sim::seeds(60).count() as u64;
    assert!(runs < 60 || (1..runs).contains(&sealed_count), "one side always won");
}

#[test]
fn a_table_that_is_destroyed_while_it_splits_leaves_nothing_after_a_sweep() {
    for seed in sim::seeds(30) {
        sim::run(seed, async |world| {
            let rig = Rig::new(world.clone()).await;
            let (writer, destroyer) = (rig.process("a", shape(8)), rig.process("b", shape(8)));
            rig.model.set_faults_per_1000(seed % 3 * 30);
            let write = async {
                for number in 0.. {
                    if let Err(Error::Gone | Error::Stale) = writer.table.apply(&put(number)).await
                    {
                        break;
                    }
                }
            };
            let destroy = async {
                rig.pause(600).await;
                while destroyer.table.destroy().await.is_err() {}
            };
            join(write, destroy).await;
            rig.model.set_faults_per_1000(0);
            assert_eq!(writer.table.get([(SMALL, &key(0))]).await, Err(Error::Gone));
            world.sleep(LATEST_WRITE).await;
            destroyer.tables.sweep(async |_| Ok::<_, Error>(false)).await.unwrap();
            assert_eq!(rig.object_names(), [""; 0]);
        });
    }
}
