//! Beginning and ending sessions.

use serde::Deserialize;
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::call::{Call, Outcome, data, done};
use crate::failure::Failure::{Broken, Invalid, Throttled, Unauthorized, Unavailable};
use crate::service::{PATIENCE, SESSION_LIFETIME};
use crate::{Admin, accounts};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Login {
    name: String,
    password: String,
}

pub async fn log_in(admin: &Admin, call: &Call) -> Outcome {
    // The parser's own error might quote the password.
    let Login { name, password } =
        call.body().map_err(|_| Invalid("send `name` and `password`, as JSON strings".into()))?;
    let address = call.peer.address;
    admin.throttle.borrow_mut().admit(address, admin.host.now()).map_err(Throttled)?;
    let accounts = admin.accounts().await?;
    if accounts.is_empty() {
        return Err(Unauthorized(
            "there is no account yet: run `shoal dashboard passwd` on this host",
        ));
    }
    let turn = admin.host.timeout(PATIENCE, admin.hashing.clone().acquire_owned()).await;
    let turn = turn.map_err(|_| Unavailable("too many logins are under way".into()))?;
    let verdict = spawn_blocking(move || {
        let _turn = turn;
        accounts::verify(accounts, &name, &password)
    });
    let Some(account) = verdict.await.map_err(|error| Broken(error.to_string()))? else {
        // Not the name either, since people type passwords there.
        tracing::warn!("a login to the dashboard from {address} has failed");
        return Err(Unauthorized("the name or the password is wrong"));
    };
    admin.throttle.borrow_mut().forgive(address);
    tracing::info!("{:?} has logged in to the dashboard from {address}", account.name);
    let token = admin.sessions.borrow_mut().issue(account);
    data(json!({ "token": token, "lifetime_s": SESSION_LIFETIME.as_secs() }))
}

pub fn log_out(admin: &Admin, call: &Call) -> Outcome {
    admin.sessions.borrow_mut().take(&call.token);
    done()
}
