mod checker;
mod rare;
