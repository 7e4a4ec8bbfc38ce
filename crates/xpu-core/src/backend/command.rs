//! The plain data that crosses the backend interface. The layers above have validated all of it.

use std::ffi::c_void;

use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::kinds::MemoryKind;

/// A driver's object, or an address that only the driver dereferences.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Handle(pub(crate) *mut c_void);

// SAFETY: a handle is only a name. Both APIs take it on any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// For a handle that a user gave.
    pub(crate) fn non_null(handle: *mut c_void) -> Result<Self> {
        if handle.is_null() {
            Err(Error::invalid("the handle is null"))
        } else {
            Ok(Self(handle))
        }
    }
}

/// What an [`Address`] points into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    Buffer(MemoryKind),
    /// Host memory that is only ever one end of a [`Transfer::Copy`] with a buffer.
    Staging,
}

/// A byte of memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub(crate) space: Space,
    /// A pointer, or a `cl_mem`.
    pub(crate) base: Handle,
    pub(crate) offset: usize,
}

impl Address {
    /// The alignment of OpenCL's widest type, and so of every allocation.
    pub(crate) const BASE_ALIGNMENT: usize = 128;

    pub(crate) fn new(space: Space, base: *mut c_void) -> Self {
        Self {
            space,
            base: Handle(base),
            offset: 0,
        }
    }

    pub(crate) fn add(self, bytes: usize) -> Self {
        Self {
            offset: self.offset + bytes,
            ..self
        }
    }

    pub(crate) fn is_pointer(self) -> bool {
        self.space != Space::Buffer(MemoryKind::ClMem)
    }

    /// Meaningless for a `cl_mem`.
    pub(crate) fn pointer(self) -> *mut c_void {
        self.base.0.wrapping_byte_add(self.offset)
    }

    pub(crate) fn alignment(self) -> usize {
        let position = if self.is_pointer() {
            self.pointer().addr()
        } else {
            self.offset
        };
        1 << (position | Self::BASE_ALIGNMENT).trailing_zeros()
    }
}

/// The bytes that a fill repeats: 1, 2, 4, 8 or 16 of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern {
    repeated: [u8; Self::MAX],
    len: usize,
}

impl Pattern {
    pub(crate) const MAX: usize = 16;

    /// The shortest pattern that repeats to `element`, if there is one.
    pub(crate) fn of(element: &[u8]) -> Option<Self> {
        let len = [1, 2, 4, 8, 16].into_iter().find(|&len| {
            element.len() >= len && element.chunks(len).all(|chunk| chunk == &element[..len])
        })?;
        Some(Self {
            repeated: std::array::from_fn(|i| element[i % len]),
            len,
        })
    }

    /// The same fill with a pattern of up to `len` bytes.
    pub(crate) fn widened(self, len: usize) -> Self {
        Self {
            len: 1 << len.clamp(self.len, Self::MAX).ilog2(),
            ..self
        }
    }

    pub(crate) fn shortest(self) -> Self {
        Self::of(self.bytes()).unwrap_or(self)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.repeated[..self.len]
    }

    pub(crate) fn repeated(&self) -> &[u8; Self::MAX] {
        &self.repeated
    }
}

/// Rows of bytes, a pitch apart at each end. The pitches are at least the width.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows {
    pub(crate) count: usize,
    pub(crate) width: usize,
    pub(crate) src_pitch: usize,
    pub(crate) dst_pitch: usize,
}

/// A command that moves at least one byte. Its two ends do not overlap.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Transfer {
    Copy {
        src: Address,
        dst: Address,
        bytes: usize,
    },
    CopyRows {
        src: Address,
        dst: Address,
        rows: Rows,
    },
    /// `dst` and `bytes` are multiples of the pattern's length.
    Fill {
        dst: Address,
        pattern: Pattern,
        bytes: usize,
    },
}

/// The work-items of a launch. No axis is empty.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Shape {
    pub(crate) dimensions: u32,
    pub(crate) global: [usize; 3],
    /// Divides `global`. Without it, the driver chooses.
    pub(crate) group: Option<[usize; 3]>,
}

/// One argument of a kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Argument<'a> {
    Value(&'a [u8]),
    Memory(Address),
    /// A null pointer, which stands for an empty buffer.
    Null,
    /// This many bytes of local memory, at least one.
    Local(usize),
}

#[derive(Clone, Copy, Debug)]
enum Stored {
    Value { word: usize, bytes: usize },
    Other(Argument<'static>),
}

/// The arguments of a launch, kept off the heap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Arguments {
    stored: SmallVec<[Stored; 32]>,
    /// In words, since drivers read scalars through aligned pointers.
    values: SmallVec<[u64; 128]>,
}

impl Arguments {
    #[inline]
    pub(crate) fn push(&mut self, argument: Argument<'_>) {
        let stored = match argument {
            Argument::Value(value) => {
                let word = self.values.len();
                self.values.resize(word + value.len().div_ceil(8), 0);
                bytemuck::cast_slice_mut(&mut self.values[word..])[..value.len()]
                    .copy_from_slice(value);
                Stored::Value {
                    word,
                    bytes: value.len(),
                }
            }
            Argument::Memory(address) => Stored::Other(Argument::Memory(address)),
            Argument::Null => Stored::Other(Argument::Null),
            Argument::Local(bytes) => Stored::Other(Argument::Local(bytes)),
        };
        self.stored.push(stored);
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = Argument<'_>> {
        self.stored.iter().map(|stored| match *stored {
            Stored::Value { word, bytes } => {
                Argument::Value(&bytemuck::cast_slice(&self.values[word..])[..bytes])
            }
            Stored::Other(argument) => argument,
        })
    }
}

/// A specialisation constant of a SPIR-V module.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Constant {
    pub(crate) id: u32,
    pub(crate) value: Vec<u8>,
}

/// What a program is built from. It is not empty.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source<'a> {
    /// Holds no NUL.
    OpenClC(&'a str),
    /// Has passed the structural check.
    SpirV(&'a [u8], &'a [Constant]),
    Native(&'a [u8]),
}

/// How far into an allocation a program's kernels can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Offsets {
    /// Enough for one of [`Offsets::NARROW_LIMIT`] bytes. Intel GPUs before Data Center GPU Max
    /// emulate 64-bit arithmetic, so this saves them instructions.
    Narrow,
    /// Enough for any.
    Wide,
}

impl Offsets {
    /// Intel's own limit for these GPUs.
    pub(crate) const NARROW_LIMIT: u64 = (4 << 30) - (8 << 10);
}

/// When a command ran, by the device's clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timestamps {
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) ns_per_tick: f64,
    /// The counter wraps at this width, 1 to 64.
    pub(crate) valid_bits: u32,
}

impl Timestamps {
    /// The nanoseconds from tick `from` to the later tick `to`, across a wrap of the counter.
    pub(crate) fn ns_between(&self, from: u64, to: u64) -> u64 {
        let mask = u64::MAX >> (64 - self.valid_bits.clamp(1, 64));
        self.ns(to.wrapping_sub(from) & mask)
    }

    pub(crate) fn ns(&self, ticks: u64) -> u64 {
        // In fixed point, since an `f64` would round a clock that counts from the epoch.
        let scale = (self.ns_per_tick * 2f64.powi(32)) as u64;
        ((u128::from(ticks) * u128::from(scale)) >> 32).min(u64::MAX.into()) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_the_shortest_power_of_two_period() {
        let len = |element: &[u8]| Pattern::of(element).map(|pattern| pattern.bytes().len());
        assert_eq!(len(&[7; 12]), Some(1));
        assert_eq!(len(&[1, 2, 1, 2, 1, 2]), Some(2));
        assert_eq!(len(&[1, 2, 1]), None);
        assert_eq!(len(&std::array::from_fn::<u8, 32, _>(|i| i as u8)), None);
        assert_eq!(len(&[]), None);
    }

    #[test]
    fn a_wrapped_counter_gives_a_small_duration() {
        for (valid_bits, last) in [(32, u64::from(u32::MAX)), (64, u64::MAX)] {
            let clock = Timestamps {
                start: 0,
                end: 0,
                ns_per_tick: 2.0,
                valid_bits,
            };
            assert_eq!(clock.ns_between(last - 4, 5), 20);
        }
    }
}
