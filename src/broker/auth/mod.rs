//! Who a client is, what it may do, and how fast.

mod quota;
mod rights;
mod scram;

pub use quota::{Meter, Meters};
pub use rights::{Identity, Rights};
pub use scram::Challenge;
