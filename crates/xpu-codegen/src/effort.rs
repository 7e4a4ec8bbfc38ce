//! Counts the steps of the compiler's loops, so that tests can compare work without timing it.
//! Outside tests it does nothing.

#[cfg(test)]
thread_local! {
    static STEPS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// [`IdVec`](crate::id::IdVec) calls this for each item that it hands out, which covers most loops.
/// A search of any other collection that grows with the graph should call it too.
#[inline(always)]
pub(crate) fn count(_steps: usize) {
    #[cfg(test)]
    STEPS.set(STEPS.get() + _steps);
}

/// The steps that this thread has taken.
#[cfg(test)]
pub(crate) fn steps() -> usize {
    STEPS.get()
}
