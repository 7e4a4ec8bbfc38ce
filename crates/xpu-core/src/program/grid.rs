//! The work-items of a launch.

use super::kernel::Kernel;
use crate::backend::Shape;
use crate::error::{Error, Result};

const LINEAR_GROUP: usize = 256;

/// How many work-items a launch has, and how they form work-groups. A grid with an empty axis
/// launches nothing.
///
/// ```
/// use xpu_core::{Grid, Stream};
///
/// let stream = Stream::current()?;
/// let source = "kernel void ids(global uint *x) { x[get_global_id(0)] = get_group_id(0); }";
/// let ids = stream.device().compile(source)?.kernel("ids")?;
/// let mut x = stream.zeros::<u32>(6)?;
/// // SAFETY: there is one element for each work-item.
/// unsafe { stream.launch(&ids, Grid::groups([3, 1, 1], [2, 1, 1]), (&mut x,))? };
/// assert_eq!(stream.download(&x)?, [0, 0, 1, 1, 2, 2]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid(Form);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Form {
    AtLeast(usize),
    Exact([usize; 3]),
    Groups {
        counts: [usize; 3],
        size: [usize; 3],
    },
}

impl Grid {
    /// At least `items` work-items on one axis.
    ///
    /// The number is **rounded up** to whole work-groups of a size that suits the kernel, so the
    /// kernel must compare its index with the length.
    pub fn linear(items: usize) -> Self {
        Self(Form::AtLeast(items))
    }

    /// Exactly this many work-items on each axis. The driver picks a work-group size that divides
    /// them, which is slow on a GPU if they have no small factors.
    pub fn exact(items: [usize; 3]) -> Self {
        Self(Form::Exact(items))
    }

    /// `counts` work-groups on each axis, each of `size` work-items.
    pub fn groups(counts: [usize; 3], size: [usize; 3]) -> Self {
        Self(Form::Groups { counts, size })
    }

    /// Whether it has no work-items, so that a launch over it never reaches the driver.
    pub fn is_empty(self) -> bool {
        match self.0 {
            Form::AtLeast(items) => items == 0,
            Form::Exact(counts) | Form::Groups { counts, .. } => counts.contains(&0),
        }
    }

    /// `None` for an empty grid.
    #[inline]
    pub(crate) fn shape(self, kernel: &Kernel) -> Result<Option<Shape>> {
        let required = kernel.required_work_group_size();
        let (counts, group) = match (self.0, required) {
            (Form::AtLeast(items), _) => {
                let limit = kernel
                    .max_work_group_size()
                    .min(kernel.device().properties().max_work_item_sizes[0]);
                let group = required.unwrap_or([limit.clamp(1, LINEAR_GROUP), 1, 1]);
                if group[1..] != [1, 1] {
                    return Err(Error::invalid(format!(
                        "the grid is linear, and the kernel requires work-groups of {group:?}"
                    )));
                }
                ([items.div_ceil(group[0]), 1, 1], Some(group))
            }
            (Form::Exact(items), Some(group)) => {
                if (0..3).any(|axis| !items[axis].is_multiple_of(group[axis])) {
                    return Err(Error::invalid(format!(
                        "the grid {items:?} is no multiple of the required work-group {group:?}"
                    )));
                }
                (
                    std::array::from_fn(|axis| items[axis] / group[axis]),
                    Some(group),
                )
            }
            (Form::Exact(items), None) => (items, None),
            (Form::Groups { counts, size }, _) => (counts, Some(size)),
        };
        if let Some(group) = group {
            check_group(kernel, counts, group)?;
        }
        if counts.contains(&0) {
            return Ok(None);
        }
        let size = group.unwrap_or([1; 3]);
        if counts
            .iter()
            .chain(&size)
            .try_fold(1usize, |all, &n| all.checked_mul(n))
            .is_none()
        {
            return Err(Error::invalid(format!(
                "the grid of {counts:?} groups of {size:?} overflows"
            )));
        }
        let global: [usize; 3] = std::array::from_fn(|axis| counts[axis] * size[axis]);
        let dimensions = global.iter().rposition(|&items| items > 1).unwrap_or(0) as u32 + 1;
        Ok(Some(Shape {
            dimensions,
            global,
            group,
        }))
    }
}

#[inline]
fn check_group(kernel: &Kernel, counts: [usize; 3], group: [usize; 3]) -> Result<()> {
    let device = kernel.device().properties();
    let (axes, items) = (device.max_work_item_sizes, kernel.max_work_group_size());
    let exceeds =
        |sizes: [usize; 3], limits: [usize; 3]| (0..3).any(|axis| sizes[axis] > limits[axis]);
    let problem = if group.contains(&0) {
        "has an empty axis".to_owned()
    } else if let Some(required) = kernel
        .required_work_group_size()
        .filter(|&required| required != group)
    {
        format!("is not the kernel's required {required:?}")
    } else if exceeds(group, axes) {
        format!("exceeds the device's limits of {axes:?}")
    } else if group.iter().fold(1usize, |all, &n| all.saturating_mul(n)) > items {
        format!("exceeds the kernel's limit of {items} work-items")
    } else if let Some(limits) = device
        .max_group_counts
        .filter(|&limits| exceeds(counts, limits))
    {
        format!("stands {counts:?} times in the grid, and the device allows {limits:?}")
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!(
        "the work-group {group:?} {problem}"
    )))
}
