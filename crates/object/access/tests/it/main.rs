mod decisions;
mod fuzz;
mod language;
