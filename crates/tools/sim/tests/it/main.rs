mod checker;
mod rare;
mod seeds;
