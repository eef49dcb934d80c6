//! Tests of the command and the repository that need no lab.

#[path = "../generated.rs"]
mod drift;

mod command;
mod generated;
mod import;
mod layout;
mod recipes;
mod reference;
mod rehearsal;
