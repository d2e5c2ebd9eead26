//! openraft's own tests of the storage contract, on a simulated disk.

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};

use super::log::Log;
use super::{Machine, Store, Types, runtime, within};

struct FreshVolume;

impl StoreBuilder<Types, Log, Machine> for FreshVolume {
    async fn build(&self) -> Result<((), Log, Machine), StorageError<Types>> {
        let host = runtime::host();
        let volume = host.volume(format!("/{}", host.random_u64())).await.unwrap();
        let store = Store::open(&volume).await.unwrap();
        Ok((
            (),
            Log::open(&host, store.clone()).await.unwrap(),
            Machine::open(store).await.unwrap(),
        ))
    }
}

#[test]
fn the_log_and_the_machine_keep_the_storage_contract_of_openraft() {
    shoal_io::sim::run(0, |world| within(&world.host("a"), Suite::test_all(FreshVolume))).unwrap();
}
