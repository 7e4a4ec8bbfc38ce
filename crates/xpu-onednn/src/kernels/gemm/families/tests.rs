use std::collections::HashMap;

use super::FAMILIES;
use crate::kernels::gemm::tiling::Tiling;

/// The tilings that the tuning files of release 0.1.0 can name, with their stages and parts.
const RELEASED: [(&str, usize, [usize; 2]); 15] = [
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
    for (name, stages, parts) in RELEASED {
        let found = tilings
            .get(name)
            .map(|tiling| (tiling.stages, tiling.parts));
        assert_eq!(found, Some((stages, parts)), "{name}");
    }
}
