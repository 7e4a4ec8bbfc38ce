//! Support code that is copied into every Rust wrapper.

use std::fmt;
use std::sync::OnceLock;

use xpu_core::{Access, ArgList, Buffer, BuildOptions, Device, Grid, Kernel, Pod, Stream, View};

/// Why the model could not be loaded or run.
#[non_exhaustive]
pub enum Error {
    /// The inputs do not fit the graph. Nothing was queued.
    InvalidInput(String),
    /// The runtime or its driver failed, in a kernel or in a primitive.
    Runtime(xpu_core::Error),
    /// A primitive refused its problem.
    Primitive(Box<dyn std::error::Error + Send + Sync>),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidInput(message) => f.write_str(message),
            Self::Runtime(error) => write!(f, "{error}"),
            Self::Primitive(error) => write!(f, "{error}"),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<xpu_core::Error> for Error {
    fn from(error: xpu_core::Error) -> Self {
        Self::Runtime(error)
    }
}

pub(super) fn overflow() -> Error {
    Error::InvalidInput("a size overflows with these symbol values".into())
}

pub(super) fn convert<T, U: TryFrom<T>>(size: T) -> Result<U, Error> {
    U::try_from(size).map_err(|_| overflow())
}

/// The sum of the terms, each the product of its factors.
pub(super) fn size(terms: &[&[i64]]) -> Result<i64, Error> {
    let product = |factors: &[i64]| factors.iter().copied().try_fold(1, i64::checked_mul);
    let sum = terms
        .iter()
        .try_fold(0i64, |sum, factors| sum.checked_add(product(factors)?));
    sum.ok_or_else(overflow)
}

pub(super) fn require(size: i64, message: &str) -> Result<(), Error> {
    if size < 0 {
        Err(Error::InvalidInput(message.into()))
    } else {
        Ok(())
    }
}

/// The graph's kernels in both languages.
#[derive(Debug)]
pub(super) struct Source {
    pub spirv: &'static [u8],
    pub opencl_c: &'static str,
}

#[derive(Debug)]
pub(super) struct Programs {
    pub names: &'static [&'static str],
    /// For aligned buffers and 32-bit indices, and then for any.
    pub sources: [Source; 2],
}

#[derive(Debug)]
pub(super) struct Kernels {
    pub device: Device,
    programs: &'static Programs,
    built: [OnceLock<Vec<Kernel>>; 2],
}

impl Kernels {
    pub(super) fn new(device: &Device, programs: &'static Programs) -> Self {
        Self {
            device: device.clone(),
            programs,
            built: Default::default(),
        }
    }

    /// Builds them on first use.
    pub(super) fn get(&self, general: bool) -> Result<&[Kernel], Error> {
        let Programs { names, sources } = self.programs;
        let (source, built) = (
            &sources[usize::from(general)],
            &self.built[usize::from(general)],
        );
        if names.is_empty() || built.get().is_some() {
            return Ok(built.get_or_init(Vec::new));
        }
        let options = BuildOptions::new().exact_division();
        let program = if self.device.properties().spirv {
            // SAFETY: the generator writes valid modules.
            unsafe { self.device.load_spirv(source.spirv, &options) }?
        } else {
            self.device.compile_with(source.opencl_c, &options)?
        };
        let kernels = names
            .iter()
            .map(|name| program.kernel(name))
            .collect::<Result<_, _>>()?;
        Ok(built.get_or_init(|| kernels))
    }

    pub(super) fn check(&self, what: fmt::Arguments<'_>, device: &Device) -> Result<(), Error> {
        if *device == self.device {
            return Ok(());
        }
        Err(Error::InvalidInput(format!(
            "{what} is on {device}, but the model is on {}",
            self.device
        )))
    }

    pub(super) fn input<'a, T: Pod>(
        &self,
        name: &str,
        view: View<'a, T>,
        len: i64,
    ) -> Result<View<'a, u8>, Error> {
        self.check(format_args!("input {name:?}"), view.device())?;
        if usize::try_from(len) != Ok(view.len()) {
            return Err(Error::InvalidInput(format!(
                "input {name:?} needs {len} elements, not {}",
                view.len()
            )));
        }
        Ok(view.into_bytes())
    }
}

pub(super) fn any_misaligned(inputs: &[View<'_, u8>], alignment: usize) -> bool {
    inputs
        .iter()
        .any(|view| !view.is_empty() && view.alignment() < alignment)
}

/// # Safety
///
/// No byte is read before it is written.
pub(super) unsafe fn allocate(stream: &Stream, bytes: i64) -> Result<Buffer<u8>, Error> {
    let bytes = convert(bytes)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { stream.uninit(bytes) }?)
}

/// The grid has a work-group of `group` work-items for every `per_group` items.
///
/// # Safety
///
/// The arguments are those that the generator planned for this kernel.
pub(super) unsafe fn launch(
    stream: &Stream,
    kernel: &Kernel,
    (items, per_group, group): (i64, usize, usize),
    reads: &[View<'_, u8>],
    writes: &[View<'_, u8>],
    symbols: &[i64],
) -> Result<(), Error> {
    let groups = convert::<_, usize>(items)?.div_ceil(per_group);
    let mut args = ArgList::new();
    for &view in reads {
        args.push_based(view, Access::Read);
    }
    for &view in writes {
        args.push_based(view, Access::Write);
    }
    for &symbol in symbols {
        args.push(symbol);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { stream.launch(kernel, Grid::groups([groups, 1, 1], [group, 1, 1]), &args) }?)
}
