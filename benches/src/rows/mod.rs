//! The benchmarks. To add some, write a function that calls [`Bench::run`] for each, and list it.

mod attention;
mod bandwidth;
mod convolution;
mod counted;
mod decoding;
mod field;
mod graphs;
mod imported;
mod language;
mod matmul;
mod overhead;
mod peaks;
mod recurrent;
mod runtime;
mod sampling;
mod streaming;
mod transfers;

use crate::bench::Bench;

pub(crate) const GROUPS: &[fn(&mut Bench)] = &[
    peaks::all,
    runtime::all,
    transfers::all,
    streaming::all,
    bandwidth::all,
    overhead::all,
    matmul::all,
    attention::all,
    decoding::all,
    counted::all,
    convolution::all,
    recurrent::all,
    graphs::all,
    field::all,
    imported::all,
    sampling::all,
    language::all,
];
