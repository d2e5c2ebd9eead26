//! Tasks and time.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use shoal_io::{Elapsed, Host};
use tokio::sync::oneshot;

contract!(
    a_dropped_task_stops_and_a_detached_one_goes_on,
    a_started_future_runs_at_once_and_goes_on_after_a_wait,
    timers_never_fire_early,
    yielding_lets_ready_tasks_run
);

async fn a_dropped_task_stops_and_a_detached_one_goes_on(host: Host, _: PathBuf) {
    let (held, released) = oneshot::channel::<()>();
    drop(host.spawn(async move {
        let _held = held;
        std::future::pending::<()>().await;
    }));
    assert!(released.await.is_err());

    let (sender, receiver) = oneshot::channel();
    host.spawn(async move { sender.send(7) }).detach();
    assert_eq!(receiver.await, Ok(7));
    assert_eq!(host.spawn(async { 8 }).await, 8);
}

async fn a_started_future_runs_at_once_and_goes_on_after_a_wait(host: Host, _: PathBuf) {
    let ((first, mut begun), (last, ended), (go, released)) =
        (oneshot::channel(), oneshot::channel(), oneshot::channel());
    host.start(async move {
        first.send(()).unwrap();
        last.send(released.await).unwrap();
    });
    assert_eq!(begun.try_recv(), Ok(()));
    host.yield_now().await;
    go.send(7).unwrap();
    assert_eq!(ended.await, Ok(Ok(7)));
}

async fn timers_never_fire_early(host: Host, _: PathBuf) {
    let (start, limit) = (host.now(), Duration::from_millis(20));
    assert_eq!(host.timeout(limit, std::future::pending::<()>()).await, Err(Elapsed));
    assert!(host.now() - start >= limit);
    assert_eq!(host.timeout(Duration::MAX, host.sleep(limit)).await, Ok(()));
    assert_eq!(host.timeout(Duration::ZERO, async { 1 }).await, Ok(1));
}

async fn yielding_lets_ready_tasks_run(host: Host, _: PathBuf) {
    let count = Rc::new(Cell::new(0));
    for count in std::iter::repeat_n(count.clone(), 20) {
        host.spawn(async move { count.set(count.get() + 1) }).detach();
    }
    host.yield_now().await;
    assert_eq!(count.get(), 20);
}
