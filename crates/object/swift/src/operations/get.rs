//! Reading an object, or ranges of it.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE};
use http::{Method, StatusCode};
use shoal_buckets::Error::{NoSuchKey, PreconditionFailed};
use shoal_buckets::{Object, Reader};
use shoal_http::{Body, Broken, Response, Room};

use super::Call;
use crate::error::{Error, Result};
use crate::range::{self, Selection, content_range};
use crate::request::Headers;
use crate::response::{self, set};
use crate::{conditions, metadata};

enum Piece {
    Text(Bytes),
    Data(Range<u64>),
}

impl Piece {
    fn length(&self) -> u64 {
        match self {
            Self::Text(text) => text.len() as u64,
            Self::Data(range) => range.end - range.start,
        }
    }
}

struct Download {
    object: Object,
    pieces: VecDeque<Piece>,
    reader: Option<Reader>,
    room: Room,
}

impl Download {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            if let Some(reader) = &mut self.reader
                && let Some(data) = reader.next().await?
            {
                return Ok(Some(self.room.lodge(data)));
            }
            self.reader = match self.pieces.pop_front() {
                Some(Piece::Data(range)) => Some(self.object.reader(range)),
                Some(Piece::Text(text)) => return Ok(Some(text)),
                None => return Ok(None),
            };
        }
    }
}

pub(super) fn unsatisfiable() -> Error {
    Error::new(
        StatusCode::RANGE_NOT_SATISFIABLE,
        "the ranges lie beyond the end, overlap, or are too many",
    )
}

impl Call<'_> {
    pub(super) fn wants_manifest(&self) -> bool {
        self.query.get("multipart-manifest") == Some("get")
    }

    pub(super) async fn get_object(&self) -> Result<Response> {
        let mut object = match self.open(self.at).await {
            Err(Error::Store(NoSuchKey)) if self.headers().text("if-match")? == Some("*") => {
                Err(PreconditionFailed)?
            }
            object => object?,
        };
        if !self.wants_manifest() {
            self.join(&mut object, &self.at.account).await?;
        } else if metadata::looks_static(&object) {
            return Ok(self.show_manifest(&object));
        }
        let (info, size) = (&object.info, object.info.size);
        conditions::check(self.headers(), info)?;
        let mut response = response::empty(StatusCode::OK);
        metadata::show(&mut response, &object);
        if conditions::is_unmodified(self.headers(), info)? {
            *response.status_mut() = StatusCode::NOT_MODIFIED;
            return Ok(response);
        }
        if self.head.method == Method::HEAD {
            response.headers_mut().insert(CONTENT_LENGTH, size.into());
            return Ok(response);
        }
        let pieces = match conditions::range(self.headers(), info)?
            .map(|header| range::select(header, size))
        {
            None | Some(Selection::Whole) => vec![Piece::Data(0..size)],
            Some(Selection::Ranges(ranges)) => self.frame(&mut response, ranges, size),
            Some(Selection::Unsatisfiable) => {
                let mut response = unsatisfiable().response();
                set(&mut response, CONTENT_RANGE, format!("bytes */{size}"));
                return Ok(response);
            }
        };
        self.send(response, object, pieces).await
    }

    fn frame(&self, response: &mut Response, ranges: Vec<Range<u64>>, size: u64) -> Vec<Piece> {
        *response.status_mut() = StatusCode::PARTIAL_CONTENT;
        if let [range] = &ranges[..] {
            set(response, CONTENT_RANGE, content_range(range, size));
            return vec![Piece::Data(range.clone())];
        }
        let host = &self.gateway.host;
        let boundary = format!("{:016x}{:016x}", host.random_u64(), host.random_u64());
        let content_type =
            String::from_utf8_lossy(response.headers()[CONTENT_TYPE].as_bytes()).into_owned();
        set(response, CONTENT_TYPE, format!("multipart/byteranges;boundary={boundary}"));
        let mut pieces = Vec::new();
        for range in ranges {
            let (gap, place) =
                (if pieces.is_empty() { "" } else { "\r\n" }, content_range(&range, size));
            let head = format!(
                "{gap}--{boundary}\r\nContent-Type: {content_type}\r\nContent-Range: {place}\r\n\r\n"
            );
            pieces.extend([Piece::Text(head.into()), Piece::Data(range)]);
        }
        pieces.push(Piece::Text(format!("\r\n--{boundary}--").into()));
        pieces
    }

    async fn send(
        &self,
        mut response: Response,
        object: Object,
        pieces: Vec<Piece>,
    ) -> Result<Response> {
        let length = pieces.iter().map(Piece::length).fold(0, u64::saturating_add);
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        let room = self.gateway.memory.room(1, Some(length)).await?;
        let mut download = Download { object, pieces: pieces.into(), reader: None, room };
        // Until the head is sent, a failure can still be an error that the client understands.
        let first = download.next().await?.unwrap_or_default();
        if first.len() as u64 == length {
            *response.body_mut() = Body::Whole(first);
            return Ok(response);
        }
        let rest = stream::try_unfold(download, async |mut download| {
            Ok(download.next().await?.map(|data| (data, download)))
        });
        let (path, id) = (self.head.uri.path().to_owned(), self.id.to_owned());
        let rest = rest.map_err(move |error: Error| {
            tracing::warn!(id, path, error = error.to_string(), "a Swift download broke off");
            Broken
        });
        *response.body_mut() = Body::Stream(stream::iter([Ok(first)]).chain(rest).boxed_local());
        Ok(response)
    }
}
