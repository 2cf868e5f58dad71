//! `klamm dev`, and through it the operator's code for Topics and ConsumerGroups.

mod client;
mod groups;
mod instance;
mod processes;
mod refusals;
mod topics;
