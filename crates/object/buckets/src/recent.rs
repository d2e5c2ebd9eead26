//! What the catalog said of a name a moment ago.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use shoal_io::{Host, Instant};

use crate::Error;
use crate::limits::NAME_BYTES_MAX;

const KNOWN_LIFETIME: Duration = Duration::from_secs(3);
const UNKNOWN_LIFETIME: Duration = Duration::from_secs(1);
const NAMES_MAX: usize = 20_000;

/// Look-ups and when they expire.
type Answers<T> = RefCell<BTreeMap<String, (Instant, Option<T>)>>;

/// Unknown names are apart, so that a flood of them evicts nothing else.
pub(crate) struct Recent<T> {
    known: Answers<T>,
    unknown: Answers<T>,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { known: RefCell::default(), unknown: RefCell::default() }
    }
}

impl<T: Clone> Recent<T> {
    pub async fn get(
        &self,
        host: &Host,
        name: &str,
        look_up: impl AsyncFnOnce() -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        if name.len() > NAME_BYTES_MAX {
            return Ok(None);
        }
        let asked = host.now();
        for answers in [&self.known, &self.unknown] {
            if let Some((_, answer)) = answers.borrow().get(name).filter(|it| asked < it.0) {
                return Ok(answer.clone());
            }
        }
        let answer = Box::pin(look_up()).await?;
        let (mut answers, lifetime) = match answer {
            Some(_) => (self.known.borrow_mut(), KNOWN_LIFETIME),
            None => (self.unknown.borrow_mut(), UNKNOWN_LIFETIME),
        };
        if answers.len() >= NAMES_MAX {
            answers.clear();
        }
        answers.insert(name.into(), (asked + lifetime, answer.clone()));
        Ok(answer)
    }

    pub fn clear(&self) {
        self.known.take();
        self.unknown.take();
    }
}
