//! Deleting many objects and containers in one request.

use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde_json::json;
use shoal_http::{Inbound, Response};

use super::Call;
use crate::address::{Address, Level};
use crate::error::{Error, Result};
use crate::limits::{DELETIONS_BYTES_MAX, DELETIONS_MAX, IN_FLIGHT_MAX};
use crate::listing::Format;
use crate::request::{self, decode};
use crate::response::{self, XML_DECLARATION};

/// As much of a malformed line as the answer repeats.
const ECHOED_BYTES_MAX: usize = 2048;

#[derive(Default)]
pub struct Report {
    deleted: usize,
    absent: usize,
    /// Each with its path, percent-encoded.
    failures: Vec<(String, StatusCode)>,
}

impl Report {
    fn note(&mut self, at: &Address, outcome: Result<()>, id: &str) {
        match outcome {
            Ok(()) => self.deleted += 1,
            Err(error) if error.is_absence() => self.absent += 1,
            Err(error) => {
                let path = format!("/{}", at.encoded());
                error.log(&path, id);
                self.failures.push((path, error.status()));
            }
        }
    }

    pub fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    /// Its own status is always 200. The one that counts is in the body.
    pub fn response(&self, format: Format) -> Response {
        let Self { deleted, absent, failures } = self;
        let status = match failures.iter().map(|(_, status)| status.is_server_error()).max() {
            None => StatusCode::OK,
            Some(false) => StatusCode::BAD_REQUEST,
            Some(true) => StatusCode::BAD_GATEWAY,
        };
        let failures = failures.iter().map(|(path, status)| [path.clone(), status.to_string()]);
        let text = match format {
            Format::Json => json!({
                "Number Deleted": deleted,
                "Number Not Found": absent,
                "Response Body": "",
                "Response Status": status.to_string(),
                "Errors": failures.collect::<Vec<_>>(),
            })
            .to_string(),
            Format::Plain => format!(
                "Number Deleted: {deleted}\nNumber Not Found: {absent}\nResponse Body: \nResponse Status: {status}\nErrors:\n{}",
                failures.map(|[path, status]| format!("{path}, {status}\n")).collect::<String>()
            ),
            Format::Xml | Format::TextXml => format!(
                "{XML_DECLARATION}<delete><number_deleted>{deleted}</number_deleted>\
                 <number_not_found>{absent}</number_not_found><response_body></response_body>\
                 <response_status>{status}</response_status><errors>{}</errors></delete>",
                failures
                    .map(|[path, status]| format!(
                        "<object><name>{path}</name><status>{status}</status></object>"
                    ))
                    .collect::<String>()
            ),
        };
        response::document(format.media_type(), text)
    }
}

impl Call<'_> {
    pub(super) async fn bulk_delete(&self, body: &mut Inbound) -> Result<Response> {
        if self.caller.is_anonymous() {
            return Err(self.caller.refusal());
        }
        let (format, mut report) = (Format::choose(self.query, self.headers())?, Report::default());
        let addresses = self.read_addresses(body, &mut report).await?;
        let (objects, containers) =
            addresses.into_iter().partition(|at| at.level() == Level::Object);
        self.delete_objects(objects, &mut report).await;
        for at in &containers {
            report.note(at, self.delete_container(at).await, self.id);
        }
        Ok(report.response(format))
    }

    /// One on each line.
    async fn read_addresses(
        &self,
        body: &mut Inbound,
        report: &mut Report,
    ) -> Result<Vec<Address>> {
        let _room = self.gateway.memory.room(1, body.length()).await?;
        let text = request::gather(body, "a list to delete", DELETIONS_BYTES_MAX).await?;
        let lines = text
            .split(|byte| *byte == b'\n')
            .map(<[u8]>::trim_ascii)
            .filter(|line| !line.is_empty());
        match lines.clone().count() {
            0 => return Err(Error::bad("the list to delete is empty")),
            1..=DELETIONS_MAX => {}
            _ => {
                let why = format!("one request deletes at most {DELETIONS_MAX} objects");
                return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, why));
            }
        }
        let parse = |line| {
            let path = decode(str::from_utf8(line).ok()?).ok()?;
            let at = Address::within(&self.at.account, path.trim_start_matches('/')).ok()?;
            Some(at).filter(|at| at.level() != Level::Account)
        };
        let mut addresses = Vec::new();
        for line in lines {
            match parse(line) {
                Some(at) => addresses.push(at),
                None => {
                    let start = String::from_utf8_lossy(&line[..line.len().min(ECHOED_BYTES_MAX)]);
                    report
                        .failures
                        .push((request::encode_path(&start), StatusCode::PRECONDITION_FAILED));
                }
            }
        }
        Ok(addresses)
    }

    pub(super) async fn delete_objects(&self, objects: Vec<Address>, report: &mut Report) {
        let deletions =
            stream::iter(&objects).map(|at| async move { (at, self.delete_object(at).await) });
        let mut deletions = deletions.buffered(IN_FLIGHT_MAX);
        while let Some((at, outcome)) = deletions.next().await {
            report.note(at, outcome, self.id);
        }
    }
}
