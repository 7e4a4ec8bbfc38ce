//! A model's inputs and outputs, as its file declares them.

use std::fmt;

use xpu_codegen::DataType;

/// The declared size of an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dimension {
    /// Always this size.
    Fixed(usize),
    /// A size with a name, such as `batch`, that may differ from run to run.
    Named(String),
    /// Any size.
    Unknown,
}

/// An input or an output of a [`Model`](crate::Model). It prints as `ids: i64[batch, 128]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub(crate) name: String,
    pub(crate) dtype: Option<DataType>,
    pub(crate) shape: Option<Vec<Dimension>>,
}

impl Port {
    /// The name that a run knows it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements, unless the file has none, or one that is not supported.
    pub fn data_type(&self) -> Option<DataType> {
        self.dtype
    }

    /// Its axes, if the file has them.
    pub fn shape(&self) -> Option<&[Dimension]> {
        self.shape.as_deref()
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Named(name) => write!(f, "{}", name.escape_debug()),
            Self::Unknown => f.write_str("?"),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtype = self.dtype.map_or("?".into(), |dtype| dtype.to_string());
        write!(f, "{}: {dtype}", self.name.escape_debug())?;
        let Some(shape) = &self.shape else {
            return f.write_str(" of any shape");
        };
        let sizes: Vec<String> = shape.iter().map(Dimension::to_string).collect();
        write!(f, "[{}]", sizes.join(", "))
    }
}
