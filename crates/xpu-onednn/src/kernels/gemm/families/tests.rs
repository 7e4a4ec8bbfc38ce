use std::collections::HashMap;

use super::FAMILIES;
use crate::desc::data_type::DataType;
use crate::kernels::gemm::loader::{Format, Loader};
use crate::kernels::gemm::tiling::Tiling;

/// The tilings that the tuning files of releases can name, with their stages and parts.
const RELEASED: &[(&str, usize, [usize; 2])] = &[
    // 0.1.0
    ("fma:64x128x16", 2, [8, 16]),
    ("fma:128x64x16", 2, [16, 8]),
    ("fma:64x64x16", 2, [8, 8]),
    ("fma:16x64x16", 2, [4, 16]),
    ("fma:32x32x16", 2, [8, 8]),
    ("mma:128x256x64", 3, [2, 4]),
    ("mma:128x128x64", 3, [2, 2]),
    ("mma:64x128x32", 4, [2, 2]),
    ("mma:64x64x64", 3, [2, 2]),
    ("mma:16x128x64", 4, [1, 4]),
    ("mma:32x32x128", 3, [2, 2]),
    ("xmx8:128x64x32", 2, [8, 4]),
    ("xmx8:32x32x32", 2, [4, 2]),
    ("xmx16:128x128x32", 2, [8, 4]),
    ("xmx16:32x32x32", 2, [4, 2]),
    // 0.1.1
    ("fma:128x128x16-xe8", 2, [8, 4]),
    ("fma:128x64x16-xe8", 2, [16, 2]),
    ("fma:32x64x16-xe8", 2, [8, 2]),
    ("fma:128x128x16-xe16", 2, [8, 2]),
    ("fma:64x128x16-xe16", 2, [8, 2]),
    ("fma:32x64x16-xe16", 2, [8, 1]),
    ("xmx8:256x128x32", 2, [8, 4]),
    ("xmx8:128x128x32", 2, [4, 4]),
    ("xmx2d:256x256x64", 2, [8, 4]),
    ("xmx2d:256x64x32", 3, [8, 2]),
    ("xmx2d:128x128x32", 3, [4, 4]),
    ("xmx2d:64x64x32", 3, [4, 2]),
    ("xmx2d:16x128x64", 2, [1, 4]),
    ("wgmma:128x256x64", 4, [2, 1]),
    ("wgmma:128x224x64", 4, [2, 1]),
    ("wgmma:192x192x64", 3, [3, 1]),
    ("wgmma:128x192x64", 4, [2, 1]),
    ("wgmma:128x160x64", 4, [2, 1]),
    ("wgmma:128x128x64", 6, [1, 1]),
    ("wgmma:128x128x64-together", 6, [2, 1]),
    ("wgmma:128x96x64", 6, [1, 1]),
    ("wgmma:128x64x64", 8, [1, 1]),
    ("wgmma:64x128x64", 8, [1, 1]),
    ("wgmma:64x64x64", 8, [1, 1]),
    ("qmma:128x128x128", 3, [1, 4]),
    ("qmma:128x128x256", 2, [2, 4]),
    ("qmma:64x128x128", 3, [1, 4]),
    ("qmma:64x64x512", 2, [4, 2]),
    ("qmma:32x32x512", 2, [4, 1]),
    ("qmma:32x32x1024", 2, [8, 1]),
    ("qmma:16x32x1024", 3, [8, 1]),
    ("qmma:8x16x1024", 2, [8, 1]),
    ("qwgmma:256x128x128", 3, [1, 8]),
    ("qwgmma:128x128x128", 4, [1, 8]),
    ("qwgmma:64x128x128", 4, [1, 8]),
    ("qwgmma:64x64x256", 4, [2, 4]),
    ("qgemv:1x16x512", 1, [32, 4]),
    ("qgemv:2x16x512", 1, [32, 4]),
    ("qgemv:4x16x512", 1, [32, 4]),
    ("qgemv8:1x8x32", 1, [1, 1]),
    ("qgemv8:2x8x32", 1, [1, 1]),
    ("qgemv8:4x8x32", 1, [1, 1]),
    ("qgemv8:6x8x32", 1, [1, 1]),
    ("qgemv8:8x8x32", 1, [1, 1]),
    ("qgemv16:1x16x32", 1, [1, 1]),
    ("qgemv16:2x16x32", 1, [1, 1]),
    ("qgemv16:4x16x32", 1, [1, 1]),
    ("qgemv16:6x16x32", 1, [1, 1]),
    ("qgemv16:8x16x32", 1, [1, 1]),
];

fn named_tilings() -> impl Iterator<Item = (String, Tiling)> {
    let variants = FAMILIES.iter().flat_map(|family| family.variants);
    variants.flat_map(|variant| {
        let tilings = variant.tilings().into_iter();
        tilings.map(|tiling| (variant.tiling_name(&tiling), tiling))
    })
}

#[test]
fn each_tiling_has_a_name_of_its_own_that_a_tuning_file_can_hold() {
    let mut seen = HashMap::new();
    for (name, tiling) in named_tilings() {
        assert!(!name.contains(char::is_whitespace), "{name:?}");
        let earlier = seen.insert(name.clone(), tiling);
        assert_eq!(earlier, None, "give the newer {name} a suffix");
    }
}

#[test]
fn released_names_mean_the_same_tilings() {
    let tilings: HashMap<_, _> = named_tilings().collect();
    for &(name, stages, parts) in RELEASED {
        let found = tilings
            .get(name)
            .map(|tiling| (tiling.stages, tiling.parts));
        assert_eq!(found, Some((stages, parts)), "{name}");
    }
}

#[test]
fn quantised_pairs_keep_their_names_in_tuning_classes() {
    use DataType::{Bf16, F16, F32, I4, I8, U4, U8};
    for (src, codes, scales, zero_points, name) in [
        (Loader::Bf16, I4, F16, None, "bf16*s4/f16"),
        (Loader::F16, U4, F16, Some(U4), "f16*u4/f16/u4"),
        (Loader::F32, I8, F32, Some(I8), "f32*s8/f32/s8"),
        (Loader::Bf16, U8, Bf16, Some(F32), "bf16*u8/bf16/f32"),
    ] {
        let weights = Loader::Quantized(Format {
            codes,
            scales,
            zero_points,
            whole_groups: true,
        });
        assert_eq!(Loader::name_of_pair([src, weights]), name);
    }
}

#[test]
fn a_group_count_near_the_limit_does_not_overflow() {
    let desc = |data_type| crate::MemoryDesc::contiguous([1 << 59, 1], data_type).unwrap();
    let format = Format::of(&desc(DataType::U8), &desc(DataType::F16), None);
    assert!(!format.whole_groups);
}
