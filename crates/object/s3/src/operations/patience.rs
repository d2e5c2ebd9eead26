//! Keeping a client waiting for a long copy.

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::HeaderMap;

use crate::call::Call;
use crate::error::Result;
use crate::response::{self, Body, Response};
use crate::xml::{DECLARATION, Document};

impl Call<'_> {
    /// Like AWS, answers a long copy with 200 and spaces until it ends. The document that follows may
    /// then be an error, which the SDKs look for, and the headers that come with it are lost.
    pub(super) async fn answer_patiently(
        &self,
        headers: HeaderMap,
        copy: impl Future<Output = Result<(Document, HeaderMap)>> + 'static,
    ) -> Result<Response> {
        let (host, mut copy) = (self.gateway.host.clone(), copy.boxed_local());
        let silence_max = self.gateway.options.limits.copy_silence_max;
        if let Ok(outcome) = host.timeout(silence_max, &mut copy).await {
            let (document, late) = outcome?;
            let mut response = response::xml(document);
            response.headers_mut().extend(headers);
            response.headers_mut().extend(late);
            return Ok(response);
        }
        let (resource, id) = (self.resource.to_owned(), self.id.to_owned());
        let ending = copy.map(move |outcome| {
            let document = outcome.map(|(document, _)| document).unwrap_or_else(|error| {
                error.log(&resource, &id);
                error.document(&resource, &id)
            });
            document.finish().slice(DECLARATION.len()..)
        });
        let rest = stream::unfold(Some((host, ending)), move |state| async move {
            let (host, mut ending) = state?;
            Some(match host.timeout(silence_max, &mut ending).await {
                Ok(document) => (document, None),
                Err(_) => (Bytes::from_static(b" "), Some((host, ending))),
            })
        });
        let body = stream::iter([Bytes::from_static(DECLARATION.as_bytes())]).chain(rest);
        let mut response = response::xml_body(Body::Stream(body.map(Ok).boxed_local()));
        response.headers_mut().extend(headers);
        Ok(response)
    }
}
