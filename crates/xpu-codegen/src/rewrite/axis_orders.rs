//! Between channels-first and channels-last.

/// The permutation that moves the channels, axis 1, to the end.
pub(super) fn to_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// The permutation that moves them back.
pub(super) fn from_last(rank: usize) -> Vec<usize> {
    [0, rank - 1].into_iter().chain(1..rank - 1).collect()
}
