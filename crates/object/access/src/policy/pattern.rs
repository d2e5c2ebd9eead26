//! Text with wildcards and `${variables}`. What a variable brings in is never a wildcard.

use super::Malformed;
use super::inquiry::Inquiry;
use super::parse::malformed;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Plain,
    Variables,
}

#[derive(Debug)]
pub struct Pattern(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Symbol(Symbol),
    Variable { key: String, fallback: Option<String> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Symbol {
    Just(char),
    AnyOne,
    AnyRun,
}

impl Pattern {
    pub fn wild(text: &str, dialect: Dialect) -> Result<Self, Malformed> {
        Self::parse(text, dialect, |character| match character {
            '*' => Symbol::AnyRun,
            '?' => Symbol::AnyOne,
            _ => Symbol::Just(character),
        })
    }

    pub fn exact(text: &str, dialect: Dialect) -> Result<Self, Malformed> {
        Self::parse(text, dialect, Symbol::Just)
    }

    fn parse(text: &str, dialect: Dialect, symbol: fn(char) -> Symbol) -> Result<Self, Malformed> {
        let (mut pieces, mut rest) = (Vec::new(), text);
        while let Some(character) = rest.chars().next() {
            let Some(inner) = rest.strip_prefix("${").filter(|_| dialect == Dialect::Variables)
            else {
                pieces.push(Piece::Symbol(symbol(character)));
                rest = &rest[character.len_utf8()..];
                continue;
            };
            let Some((inner, after)) = inner.split_once('}') else {
                return malformed(format!("a variable in {text:?} is not closed"));
            };
            let (key, fallback) =
                inner.split_once(',').map_or((inner, None), |(a, b)| (a, Some(b)));
            let fallback = fallback.map(|text| text.trim().trim_matches('\'').into());
            pieces.push(match inner {
                "*" | "?" | "$" => Piece::Symbol(Symbol::Just(inner.as_bytes()[0].into())),
                _ => Piece::Variable { key: key.trim().to_lowercase(), fallback },
            });
            rest = after;
        }
        Ok(Self(pieces))
    }

    /// It stands for one text, whoever asks.
    pub fn is_fixed(&self) -> bool {
        self.0.iter().all(|piece| matches!(piece, Piece::Symbol(Symbol::Just(_))))
    }

    pub fn matches(&self, text: &str, inquiry: &Inquiry<'_>) -> bool {
        self.matches_by(text, inquiry, |a, b| a == b)
    }

    pub fn matches_in_any_case(&self, text: &str, inquiry: &Inquiry<'_>) -> bool {
        self.matches_by(text, inquiry, |a, b| a.to_lowercase().eq(b.to_lowercase()))
    }

    /// It steps back only to the last `*`, so the time is at worst the product of the lengths.
    fn matches_by(&self, text: &str, inquiry: &Inquiry<'_>, same: fn(char, char) -> bool) -> bool {
        let Some(symbols) = self.resolve(inquiry) else { return false };
        let (mut place, mut rest, mut last_run) = (0, text.chars(), None);
        while inquiry.spend(1) {
            if symbols.get(place) == Some(&Symbol::AnyRun) {
                place += 1;
                last_run = Some((place, rest.clone()));
                continue;
            }
            match (symbols.get(place), rest.next(), &mut last_run) {
                (wanted, None, _) => return wanted.is_none(),
                (Some(Symbol::AnyOne), Some(_), _) => place += 1,
                (Some(Symbol::Just(wanted)), Some(found), _) if same(*wanted, found) => place += 1,
                (_, Some(_), Some((after, from))) => {
                    from.next();
                    (place, rest) = (*after, from.clone());
                }
                (_, Some(_), None) => return false,
            }
        }
        false
    }

    /// `None` if a variable has no value, or if the values are too long to match anything.
    fn resolve(&self, inquiry: &Inquiry<'_>) -> Option<Vec<Symbol>> {
        const SYMBOLS_MAX: usize = 64 << 10;
        let mut symbols = Vec::with_capacity(self.0.len());
        for piece in &self.0 {
            match piece {
                Piece::Symbol(symbol) => symbols.push(*symbol),
                Piece::Variable { key, fallback } => {
                    let value = inquiry.values(key).pop().or_else(|| fallback.clone())?;
                    symbols.extend(value.chars().map(Symbol::Just));
                }
            }
            if symbols.len() > SYMBOLS_MAX {
                return None;
            }
        }
        inquiry.spend(symbols.len()).then_some(symbols)
    }
}
