//! Text requests, by which an initiator finds the targets that admit it.

use std::io;

use bytes::Bytes;

use super::Session;
use crate::pdu::{Header, NO_TAG, PORTAL_GROUP, Pdu, field, flag, response};
use crate::server::violation;
use crate::text::{Answer, Offer, TEXT_BYTES_MAX};

/// A session has one exchange of text at a time.
const DIALOGUE_TAG: u32 = 1;

/// A request or an answer that takes several PDUs.
#[derive(Default)]
pub(super) struct Dialogue {
    heard: Vec<u8>,
    unsaid: Bytes,
}

impl Session {
    pub(super) async fn converse(
        &self,
        dialogue: &mut Dialogue,
        header: &Header,
        text: &[u8],
    ) -> io::Result<Pdu> {
        if header.word(field::TRANSFER_TAG) == NO_TAG {
            *dialogue = Dialogue::default();
        }
        if dialogue.heard.len() + text.len() > TEXT_BYTES_MAX {
            return Err(violation("its text request is too long"));
        }
        dialogue.heard.extend(text);
        if !header.has(flag::CONTINUE) && !dialogue.heard.is_empty() {
            dialogue.unsaid = self.answer(&std::mem::take(&mut dialogue.heard)).await?.0.into();
        }
        let part =
            dialogue.unsaid.split_to(dialogue.unsaid.len().min(self.terms.get().segment_bytes));
        let (flags, tag) = match (dialogue.unsaid.is_empty(), header.has(flag::FINAL)) {
            (true, true) => (flag::FINAL, NO_TAG),
            (true, false) => (0, DIALOGUE_TAG),
            (false, _) => (flag::CONTINUE, DIALOGUE_TAG),
        };
        Ok(header.answer(response::TEXT, flags).with_word(field::TRANSFER_TAG, tag).carrying(part))
    }

    async fn answer(&self, text: &[u8]) -> io::Result<Answer> {
        let mut offer = Offer::parse(text).ok_or_else(|| violation("its keys are malformed"))?;
        let mut answer = Answer::default();
        if let Some(wanted) = offer.take("SendTargets") {
            let mut portal = self.ends.portal;
            portal.set_ip(portal.ip().to_canonical());
            for name in self.targets(&wanted.to_lowercase()).await.map_err(io::Error::other)? {
                answer.put("TargetName", name);
                answer.put("TargetAddress", format_args!("{portal},{PORTAL_GROUP}"));
            }
        }
        let mut terms = self.terms.get();
        offer.rest().for_each(|(key, value)| terms.revise(key, value, &mut answer));
        self.terms.set(terms);
        Ok(answer)
    }

    async fn targets(&self, wanted: &str) -> Result<Vec<String>, crate::Error> {
        let mut names = Vec::from_iter(self.nexus.as_ref().map(|nexus| nexus.target.clone()));
        if names.is_empty() {
            let (address, reach) = (self.ends.peer.ip(), self.server.reach);
            let targets = self.server.catalog().await?.list().await?.into_iter();
            let open = targets.filter(|it| it.admission.admits(&self.initiator, address, reach));
            names.extend(open.map(|target| target.name));
        }
        names.retain(|name| ["", "all", name].contains(&wanted));
        Ok(names)
    }
}
