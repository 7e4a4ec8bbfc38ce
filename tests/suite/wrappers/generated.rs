//! The wrappers that `build.rs` and a release wrote, in a crate that cannot see `xpu-codegen`.

macro_rules! wrappers {
    ($($name:ident)*) => {$(
        #[doc = concat!("The wrapper of `graphs::", stringify!($name), "`.")]
        pub mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
        }
    )*};
}

wrappers!(norm layer image names count branches sums recurrent sampler upsampler);

/// The wrapper that release 0.1.0 generated.
pub mod stored {
    include!("../../released/0.1.0/wrapper/model.rs");
}

/// Today's wrapper of the same graph.
pub mod regenerated {
    include!(concat!(env!("OUT_DIR"), "/regenerated.rs"));
}
