//! Serving watch and notify, at a group's primary.

use std::future::poll_fn;
use std::time::Duration;

use shoal_ops::ObjectName;
use shoal_ops::board::Progress;
use shoal_ops::request::Reply;
use shoal_ops::watch::Call;

use crate::clients::{Responder, Target};

pub(crate) async fn serve(
    target: &Target<'_>,
    object: ObjectName,
    call: Call,
    mut client: Responder,
) {
    let (host, board, patience) = (&target.service.host, &target.osd.board, call.patience());
    let progress = target.if_active(|replica| {
        if !replica.leads() {
            return Err(target.retry("is not the primary"));
        }
        let (subject, now) = ((target.shard.pg.pool, object), host.now().as_nanos());
        let begun =
            board.borrow_mut().begin(subject, replica.term, call, Duration::from_nanos(now));
        begun.map_err(Reply::Refused)
    });
    let ticket = match progress {
        Ok(Progress::Waiting(ticket)) => ticket,
        Ok(Progress::Done(response)) => return client.reply(Reply::Watched(response)),
        Err(reply) => return client.reply(reply),
    };
    // The board has bounds of its own.
    client.release_memory();
    let ready = host.timeout(patience, poll_fn(|cx| board.borrow_mut().poll(&ticket, cx)));
    tokio::select! {
        biased;
        () = client.gone() => return board.borrow_mut().abandon(ticket),
        _ = ready => {}
    }
    let response = board.borrow_mut().finish(ticket);
    client.reply(Reply::Watched(response));
}
