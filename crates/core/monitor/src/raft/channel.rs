//! tokio's channels and mutex under openraft's traits. They need no runtime of their own.

use openraft_rt::{
    Mpsc, MpscReceiver, MpscSender, MpscWeakSender, Mutex, Oneshot, OneshotSender, RecvError,
    SendError, TryRecvError, Watch, WatchReceiver, WatchSender,
};
use tokio::sync::{mpsc, oneshot, watch};

pub struct Tokio;

#[derive(Clone)]
pub struct Wrapped<T>(T);

impl Mpsc for Tokio {
    type Sender<T> = Wrapped<mpsc::Sender<T>>;
    type Receiver<T> = Wrapped<mpsc::Receiver<T>>;
    type WeakSender<T> = Wrapped<mpsc::WeakSender<T>>;

    fn channel<T>(buffer: usize) -> (Self::Sender<T>, Self::Receiver<T>) {
        let (sender, receiver) = mpsc::channel(buffer);
        (Wrapped(sender), Wrapped(receiver))
    }
}

impl<T> MpscSender<Tokio, T> for Wrapped<mpsc::Sender<T>> {
    async fn send(&self, message: T) -> Result<(), SendError<T>> {
        self.0.send(message).await.map_err(|error| SendError(error.0))
    }

    fn downgrade(&self) -> Wrapped<mpsc::WeakSender<T>> {
        Wrapped(self.0.downgrade())
    }
}

impl<T> MpscReceiver<T> for Wrapped<mpsc::Receiver<T>> {
    fn recv(&mut self) -> impl Future<Output = Option<T>> {
        self.0.recv()
    }

    fn try_recv(&mut self) -> Result<T, TryRecvError> {
        self.0.try_recv().map_err(|error| match error {
            mpsc::error::TryRecvError::Empty => TryRecvError::Empty,
            mpsc::error::TryRecvError::Disconnected => TryRecvError::Disconnected,
        })
    }
}

impl<T> MpscWeakSender<Tokio, T> for Wrapped<mpsc::WeakSender<T>> {
    fn upgrade(&self) -> Option<Wrapped<mpsc::Sender<T>>> {
        self.0.upgrade().map(Wrapped)
    }
}

impl Watch for Tokio {
    type Sender<T> = Wrapped<watch::Sender<T>>;
    type Receiver<T> = Wrapped<watch::Receiver<T>>;
    type Ref<'a, T: 'a> = watch::Ref<'a, T>;

    fn channel<T>(initial: T) -> (Self::Sender<T>, Self::Receiver<T>) {
        let (sender, receiver) = watch::channel(initial);
        (Wrapped(sender), Wrapped(receiver))
    }
}

impl<T> WatchSender<Tokio, T> for Wrapped<watch::Sender<T>> {
    fn send(&self, value: T) -> Result<(), openraft_rt::watch::SendError<T>> {
        self.0.send(value).map_err(|error| openraft_rt::watch::SendError(error.0))
    }

    fn send_if_modified<F: FnOnce(&mut T) -> bool>(&self, modify: F) -> bool {
        self.0.send_if_modified(modify)
    }

    fn borrow_watched(&self) -> watch::Ref<'_, T> {
        self.0.borrow()
    }

    fn subscribe(&self) -> Wrapped<watch::Receiver<T>> {
        Wrapped(self.0.subscribe())
    }
}

impl<T> WatchReceiver<Tokio, T> for Wrapped<watch::Receiver<T>> {
    async fn changed(&mut self) -> Result<(), RecvError> {
        self.0.changed().await.map_err(|_| RecvError(()))
    }

    fn borrow_watched(&self) -> watch::Ref<'_, T> {
        self.0.borrow()
    }

    fn borrow_and_update(&mut self) -> watch::Ref<'_, T> {
        self.0.borrow_and_update()
    }
}

impl Oneshot for Tokio {
    type Sender<T> = Wrapped<oneshot::Sender<T>>;
    type Receiver<T> = oneshot::Receiver<T>;
    type ReceiverError = oneshot::error::RecvError;

    fn channel<T>() -> (Self::Sender<T>, Self::Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        (Wrapped(sender), receiver)
    }
}

impl<T> OneshotSender<T> for Wrapped<oneshot::Sender<T>> {
    fn send(self, value: T) -> Result<(), T> {
        self.0.send(value)
    }
}

impl<T: 'static> Mutex<T> for Wrapped<tokio::sync::Mutex<T>> {
    type Guard<'a> = tokio::sync::MutexGuard<'a, T>;

    fn new(value: T) -> Self {
        Self(tokio::sync::Mutex::new(value))
    }

    fn lock(&self) -> impl Future<Output = Self::Guard<'_>> {
        self.0.lock()
    }
}
