//! librados: the handles of a cluster and of a pool.

mod objects;

use std::ffi::{OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use shoal_client::{Config, PoolId};

use crate::boundary::{
    Errno, Result, enter, hand_out, handle, lock, optional_bytes, reclaim, text,
};
use crate::engine::Engine;

/// `rados_t`
#[derive(Default)]
pub struct Cluster {
    config: Mutex<Option<Config>>,
    engine: OnceLock<Arc<Engine>>,
}

/// `rados_ioctx_t`
pub struct Pool {
    pub engine: Arc<Engine>,
    pub name: String,
    id: PoolId,
    pub namespace: Mutex<Bytes>,
}

/// A program may well name Ceph's file. Only one that ends in `.toml` is taken for ours.
fn load(path: Option<&Path>) -> Result<Config> {
    let ours = path.filter(|path| path.extension().is_some_and(|ending| ending == "toml"));
    ours.map_or_else(Config::from_env, Config::load).map_err(|error| {
        Errno::explained(libc::ENOENT, format_args!("{error}; SHOAL_CONF names the file"))
    })
}

/// The client file says who the client is, so `id` is not used.
#[unsafe(no_mangle)]
unsafe extern "C" fn rados_create(out: *mut *mut Cluster, _id: *const c_char) -> c_int {
    // SAFETY: the interface's contract.
    enter(|| unsafe { hand_out(out, || Ok(Cluster::default())) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_create2(
    out: *mut *mut Cluster,
    _cluster: *const c_char,
    name: *const c_char,
    _flags: u64,
) -> c_int {
    // SAFETY: the contracts are the same.
    unsafe { rados_create(out, name) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_conf_read_file(cluster: *const Cluster, path: *const c_char) -> c_int {
    enter(|| {
        // SAFETY: the interface's contract.
        let (cluster, path) = unsafe { (handle(cluster)?, optional_bytes(path)) };
        let config = load(path.as_ref().map(|path| Path::new(OsStr::from_bytes(path))))?;
        *lock(&cluster.config) = Some(config);
        Ok(())
    })
}

/// Ceph's settings tune what Shoal lacks, such as a cache, or repeat what the client file says.
#[unsafe(no_mangle)]
extern "C" fn rados_conf_set(
    _: *const Cluster,
    _key: *const c_char,
    _value: *const c_char,
) -> c_int {
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_connect(cluster: *const Cluster) -> c_int {
    enter(|| {
        // SAFETY: the interface's contract.
        let cluster = unsafe { handle(cluster) }?;
        let config = lock(&cluster.config).clone();
        let engine = Engine::start(config.map_or_else(|| load(None), Ok)?)?;
        engine.call(async |local| local.client().await.map(drop))?;
        cluster.engine.set(Arc::new(engine)).map_err(|_| Errno(libc::EISCONN))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_shutdown(cluster: *mut Cluster) {
    // SAFETY: the interface's contract.
    enter(|| unsafe { reclaim(cluster) }.map(drop));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_ioctx_create(
    cluster: *const Cluster,
    name: *const c_char,
    out: *mut *mut Pool,
) -> c_int {
    let find = |cluster: &Cluster, name: String| {
        let engine = cluster.engine.get().ok_or(Errno(libc::ENOTCONN))?.clone();
        let sought = name.clone();
        let id =
            engine.call(async move |local| Ok(local.client().await?.pool_id(&sought).await?))?;
        Ok(Pool { engine, name, id, namespace: Mutex::default() })
    };
    // SAFETY: the interface's contract.
    enter(|| unsafe { hand_out(out, || find(handle(cluster)?, text(name)?)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_ioctx_destroy(pool: *mut Pool) {
    // SAFETY: the interface's contract.
    enter(|| unsafe { reclaim(pool) }.map(drop));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rados_ioctx_set_namespace(pool: *const Pool, namespace: *const c_char) {
    enter(|| {
        // SAFETY: the interface's contract.
        let (pool, namespace) = unsafe { (handle(pool)?, optional_bytes(namespace)) };
        *lock(&pool.namespace) = namespace.unwrap_or_default();
        Ok(())
    });
}
