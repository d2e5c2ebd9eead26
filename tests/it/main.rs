//! Rules about the workspace as a whole. The tests of the running product are in ../python.

mod layers;
