//! The error that sets the exit status apart.

/// Arguments that clap accepts but that make no sense together. It exits with 2, as clap's own errors do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Returns a [`UsageError`] from the function, with the arguments of `format!`.
macro_rules! bail_usage {
    ($($message:tt)*) => {
        return Err($crate::error::UsageError(format!($($message)*)).into())
    };
}
