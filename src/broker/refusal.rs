//! A Kafka error code with the words that explain it.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: i16,
    pub message: String,
    /// The records of a batch that are at fault, by index.
    pub culprits: Vec<i32>,
}

impl Refusal {
    pub fn new(error: ResponseError, message: impl ToString) -> Self {
        Self { code: error.code(), message: message.to_string(), culprits: Vec::new() }
    }

    pub fn error(&self) -> ResponseError {
        ResponseError::try_from_code(self.code).unwrap_or(ResponseError::UnknownServerError)
    }

    pub fn is(&self, error: ResponseError) -> bool {
        self.code == error.code()
    }
}

impl From<ResponseError> for Refusal {
    fn from(error: ResponseError) -> Self {
        Self::new(error, "")
    }
}

/// The two fields in which Kafka's responses report an outcome.
pub trait Outcome {
    fn error_code(&self) -> i16;
    fn error_message(&self) -> Option<StrBytes>;
}

impl<T> Outcome for Result<T, Refusal> {
    fn error_code(&self) -> i16 {
        self.as_ref().err().map_or(0, |refusal| refusal.code)
    }

    fn error_message(&self) -> Option<StrBytes> {
        // Messages quote the client's input, and old versions cannot carry a long string.
        const MAX_BYTES: usize = 2000;
        let message = &self.as_ref().err()?.message;
        let message = &message[..message.floor_char_boundary(MAX_BYTES)];
        (!message.is_empty()).then(|| message.to_owned().into())
    }
}

/// Returns a [`Refusal`] from the current function.
macro_rules! refuse {
    ($error:ident, $($message:tt)+) => {
        return Err($crate::broker::refusal::Refusal::new(
            kafka_protocol::ResponseError::$error,
            format_args!($($message)+),
        ))
    };
}
pub(crate) use refuse;
