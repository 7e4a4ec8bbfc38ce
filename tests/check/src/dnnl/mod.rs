//! The real oneDNN on the CPU, through the C interface of version 2, opened at run time.

mod layout;
mod library;
pub(crate) mod operations;
pub(crate) mod rnn;

pub(crate) use layout::Layout;
pub(crate) use library::require;
