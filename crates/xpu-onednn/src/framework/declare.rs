//! The public types and methods that all kinds of primitive have in common.

/// Declares the public type of a primitive and its builder, which wraps the
/// [`Problem`](super::Problem). Each primitive adds its own `builder` function and settings.
macro_rules! primitive {
    ($(#[$doc:meta])* $name:ident, $builder:ident, $problem:ty) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name($crate::framework::Primitive);

        #[doc = concat!("The settings of a [`", stringify!($name), "`].")]
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $builder($problem);

        impl $builder {
            /// Takes the primitive from the cache, or checks the settings and creates it.
            ///
            /// # Errors
            /// The descriptors or settings do not agree, the engine is the host's, or the driver
            /// cannot build a kernel.
            pub fn build(&self, engine: &$crate::runtime::engine::Engine) -> $crate::error::Result<$name> {
                $crate::framework::Primitive::new(&self.0, engine).map($name)
            }
        }

        impl $name {
            /// Queues the primitive on `stream`.
            ///
            /// # Errors
            /// As [`Primitive::execute`](crate::Primitive::execute).
            #[inline]
            pub fn execute(
                &self,
                stream: &$crate::runtime::stream::Stream,
                args: $crate::runtime::args::Args<'_>,
            ) -> $crate::error::Result<()> {
                self.0.execute(stream, args)
            }

            /// The descriptor of the memory passed as `arg`, with `any` resolved.
            pub fn desc(&self, arg: $crate::runtime::args::Arg) -> Option<&$crate::desc::MemoryDesc> {
                self.0.desc(arg)
            }

            /// The destination's descriptor, with `any` resolved.
            pub fn dst_desc(&self) -> &$crate::desc::MemoryDesc {
                self.0.dst_desc()
            }

            /// The name of the implementation that was chosen.
            pub fn implementation(&self) -> &'static str {
                self.0.implementation()
            }
        }

        impl From<$name> for $crate::framework::Primitive {
            fn from(primitive: $name) -> Self {
                primitive.0
            }
        }
    };
}
pub(crate) use primitive;
