mod checker;
mod costs;
mod rare;
mod seeds;
