//! One connection, from its first request to its close.

use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::EXPECT;
use http::{Request, Version};
use http_body::{Body as _, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use shoal_io::Stream;
use tokio::io::AsyncWriteExt;

use super::watch::{Busy, Watch, Watched};
use crate::error::Error;
use crate::gateway::Gateway;
use crate::limits::{HEAD_BYTES_MAX, HEADERS_MAX};
use crate::response::Body;

const LINGER_MAX: Duration = Duration::from_secs(30);

pub async fn serve(gateway: Rc<Gateway>, mut stream: Stream, watch: Rc<Watch>) {
    let peer = stream.peer_address();
    let service = service_fn(|request: Request<Incoming>| {
        if awaits_continue_for_nothing(&request) {
            watch.send_continue();
        }
        let (gateway, busy) = (&gateway, watch.begin());
        async move {
            let response = gateway.answer(request).await;
            Ok::<_, Infallible>(response.map(|body| Outbound { body, _busy: busy }))
        }
    });
    let connection = http1::Builder::new()
        .header_read_timeout(None)
        .auto_date_header(false)
        .max_headers(HEADERS_MAX)
        .max_header_size(HEAD_BYTES_MAX)
        .serve_connection(TokioIo::new(Watched { stream: &mut stream, watch: &watch }), service);
    let outcome = tokio::select! {
        biased;
        outcome = connection => outcome,
        () = watch.expired() => return tracing::debug!(%peer, "closing a silent S3 connection"),
    };
    if let Err(error) = outcome {
        tracing::debug!(%peer, %error, "an S3 connection failed");
        if !error.is_parse() {
            return;
        }
    }
    // Closing with unread input resets the connection, and the client would lose our refusal.
    let linger = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = gateway.host.timeout(LINGER_MAX, linger).await;
}

/// hyper omits `100 Continue` before an empty body, as HTTP allows. botocore then misreads the next
/// answer on that connection, and hangs.
fn awaits_continue_for_nothing(request: &Request<Incoming>) -> bool {
    let expectation = request.headers().get(EXPECT);
    expectation.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
        && request.body().is_end_stream()
        && request.version() == Version::HTTP_11
}

/// An answer's body, which keeps the connection busy until hyper has taken all of it.
struct Outbound {
    body: Body,
    _busy: Busy,
}

impl http_body::Body for Outbound {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match &mut self.body {
            Body::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Body::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Body::Stream(stream) => stream.poll_next_unpin(cx).map_ok(Frame::data),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.body, Body::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.body {
            Body::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Body::Stream(_) => SizeHint::default(),
        }
    }
}
