//! Rows of text in aligned columns.

use std::fmt;

use super::printable;

pub struct Table<const COLUMNS: usize> {
    headings: [&'static str; COLUMNS],
    rows: Vec<[String; COLUMNS]>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    /// A heading that begins with `>` aligns its column to the right.
    pub fn new(headings: [&'static str; COLUMNS]) -> Self {
        Self { headings, rows: vec![headings.map(|heading| heading.replace('>', ""))] }
    }

    pub fn row(&mut self, cells: [&dyn fmt::Display; COLUMNS]) {
        self.rows.push(cells.map(|cell| printable(cell.to_string().as_bytes())));
    }
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        for row in &self.rows {
            let cells = row.iter().zip(widths).zip(self.headings);
            let cells = cells.map(|((cell, width), heading)| match heading.starts_with('>') {
                true => format!("{cell:>width$}  "),
                false => format!("{cell:<width$}  "),
            });
            writeln!(f, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}

/// A line for each value that is not empty, after its label.
pub fn labelled(lines: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let lines = lines.into_iter().filter(|(_, value)| !value.is_empty());
    lines.map(|(label, value)| format!("{label:<13} {}\n", printable(value.as_bytes()))).collect()
}
