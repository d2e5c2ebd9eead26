mod decisions;
mod language;
