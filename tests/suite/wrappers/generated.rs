//! The wrappers that `build.rs` and the releases wrote, in a crate that cannot see `xpu-codegen`.

macro_rules! wrappers {
    ($($name:ident)*) => {$(
        #[doc = concat!("The wrapper of `graphs::", stringify!($name), "`.")]
        pub mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
        }
    )*};
}

wrappers!(norm layer image names count branches sums);

macro_rules! released {
    ($($version:literal: $stored:ident, $regenerated:ident;)*) => {$(
        #[doc = concat!("The wrapper that release ", $version, " generated.")]
        pub mod $stored {
            include!(concat!("../../released/", $version, "/wrapper/model.rs"));
        }

        /// Today's wrapper of the same graph.
        pub mod $regenerated {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($regenerated), ".rs"));
        }
    )*};
}

released! {
    "0.1.0": stored_0_1_0, regenerated_0_1_0;
    "0.1.1": stored_0_1_1, regenerated_0_1_1;
}
