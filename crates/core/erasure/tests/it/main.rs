mod costs;
mod golden;
mod model;
