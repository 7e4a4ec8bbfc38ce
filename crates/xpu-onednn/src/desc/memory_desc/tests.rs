//! Tests of format tags, strides and views.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn desc(dims: &[usize], tag: &str) -> MemoryDesc {
    MemoryDesc::new(dims, DataType::F32, tag).unwrap()
}

fn refusal(outcome: Result<MemoryDesc>) -> String {
    outcome.unwrap_err().to_string()
}

fn indices(dims: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..dims.iter().product::<usize>()).map(|mut rest| {
        let mut index = vec![0; dims.len()];
        for axis in (0..dims.len()).rev() {
            (index[axis], rest) = (rest % dims[axis], rest / dims[axis]);
        }
        index
    })
}

fn offsets(desc: &MemoryDesc) -> Vec<usize> {
    indices(desc.dims())
        .map(|index| desc.offset_of(&index).unwrap())
        .collect()
}

#[test]
fn aliases_name_their_tags() {
    for (alias, tag) in [
        ("nhwc", "acdb"),
        (" nChw16c\r\n", "aBcd16b"),
        ("OIhw16i16o", "ABcd16b16a"),
        ("hwio", "cdba"),
        ("gOIhw4i16o4i", "aBCde4c16b4c"),
        ("hwigo", "decab"),
        ("ldgoi", "abdec"),
        ("ntc", "bac"),
        ("x", "a"),
        ("abx", "a"),
        ("axb", "acdeb"),
        ("aBx8b", "aBc8b"),
        ("xba", "cdba"),
    ] {
        let rank = tag.find(char::is_numeric).unwrap_or(tag.len());
        let dims = &[34, 35, 36, 5, 6][..rank];
        assert_eq!(desc(dims, alias), desc(dims, tag), "{alias}");
        assert_eq!(desc(dims, alias).tag().to_string(), tag);
    }
}

#[test]
fn blocks_pad_and_interleave() {
    let weights = desc(&[17, 3, 1, 1], "ABcd16b16a");
    assert_eq!(weights.padded_dims(), [32, 16, 1, 1]);
    assert_eq!(weights.size_in_bytes(), 32 * 16 * 4);
    assert_eq!(weights.offset_of(&[16, 2, 0, 0]), Some(256 + 2 * 16));
    assert_eq!(weights.verbose(), "f32:p:blocked:ABcd16b16a::f0");
}

#[test]
fn a_bad_tag_is_explained() {
    let new = |tag: &str| refusal(MemoryDesc::new([2, 3, 4, 5], DataType::F32, tag));
    assert!(new("abc").contains("3 dimensions"));
    assert!(new("abcc").contains("each of `abcd` once"));
    assert!(new("NCHW").contains("capital"));
    assert!(new("abcd16b").contains("capital"));
    assert!(new("aBcd0b").contains("`0b`"));
    assert!(new("aBcd16").contains("`16`"));
    assert!(new("aBcd99999999999999999999999b").contains("positive size"));
    assert!(new("ABcd256a256b").contains("more than 65535"));
    assert!(new(&"a".repeat(1 << 20)).contains("at most 64"));
}

#[test]
fn overlapping_strides_are_refused() {
    let strided =
        |dims: [usize; 2], strides: [usize; 2]| MemoryDesc::strided(dims, DataType::U8, strides);
    assert!(refusal(strided([3, 4], [3, 1])).contains("overlap"));
    assert!(refusal(strided([2, 2], [1, 1])).contains("overlap"));
    assert_eq!(strided([3, 4], [0, 1]).unwrap().size_in_bytes(), 4);
    assert_eq!(
        strided([1, 4], [1, 1]).unwrap(),
        MemoryDesc::contiguous([1, 4], DataType::U8).unwrap()
    );
    assert_eq!(strided([3, 3], [5, 2]).unwrap().size_in_bytes(), 15);
}

#[test]
fn sizes_are_checked() {
    assert_eq!(desc(&[1 << 31, 3], "ab").size_in_bytes(), 3 << 33);
    assert_eq!(desc(&[4, 0, 9], "aBc8b").size_in_bytes(), 0);
    assert!(
        refusal(MemoryDesc::contiguous([1 << 31, 1 << 31], DataType::F32)).contains("too large")
    );
    assert!(refusal(MemoryDesc::new([usize::MAX], DataType::U8, "A8a")).contains("too large"));
    assert!(refusal(MemoryDesc::strided([2], DataType::F32, [usize::MAX])).contains("too large"));
    assert!(refusal(MemoryDesc::contiguous([1; 13], DataType::F32)).contains("1 to 12"));
}

#[test]
fn a_sub_view_keeps_to_whole_blocks() {
    let whole = desc(&[2, 20, 3], "aBc8b");
    let part = whole.sub_view([1, 12, 2], [1, 8, 1]).unwrap();
    assert_eq!(part.offset_of(&[0, 11, 1]), whole.offset_of(&[1, 19, 2]));
    assert!(refusal(whole.sub_view([1, 4, 3], [0, 0, 0])).contains("blocks of 8"));
    assert!(refusal(whole.sub_view([1, 8, 3], [0, 4, 0])).contains("blocks of 8"));
    assert!(refusal(whole.sub_view([1, 8, 3], [usize::MAX, 0, 0])).contains("axis 0"));
}

#[test]
fn a_reshape_never_moves_elements() {
    assert_eq!(
        desc(&[2, 20, 3, 4], "nChw8c").reshape([2, 20, 12]).unwrap(),
        desc(&[2, 20, 12], "aBc8b")
    );
    assert_eq!(
        desc(&[6, 4], "ba").reshape([2, 3, 1, 4]).unwrap(),
        desc(&[2, 3, 1, 4], "dabc")
    );
    assert!(refusal(desc(&[6, 4], "ba").reshape([24])).contains("reorder"));
    assert!(refusal(desc(&[6, 4], "ab").reshape([25])).contains("counts differ"));
}

#[test]
fn any_takes_the_layout_of_its_model() {
    let any = MemoryDesc::new([2, 20, 3, 3], DataType::F32, "any").unwrap();
    assert_eq!(
        any.or_like(&desc(&[2, 20, 7, 7], "nChw16c")).unwrap(),
        desc(&[2, 20, 3, 3], "nChw16c")
    );
    assert_eq!(
        any.or_like(&desc(&[2, 20, 7, 7], "nhwc")).unwrap(),
        desc(&[2, 20, 3, 3], "nhwc")
    );
}

fn layouts() -> impl Strategy<Value = MemoryDesc> {
    let tag = prop::sample::select(vec!["abc", "cab", "bac", "aBc4b", "ABc2b3a2b", "Cba2c"]);
    (prop::array::uniform3(1usize..7), tag).prop_map(|(dims, tag)| desc(&dims, tag))
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 1024, ..Config::default() })]

    #[test]
    fn garbage_tags_give_an_error_or_a_dense_layout(
        tag in prop_oneof![".{0,16}", "[a-cA-Cx]{1,4}([0-9]{1,2}[a-d]?){0,3}"],
        rank in 1usize..4,
    ) {
        if let Ok(desc) = MemoryDesc::new(&[2, 3, 2][..rank], DataType::U8, &tag) {
            prop_assert!(desc.is_any() || desc.size_in_bytes() == desc.padded_dims().iter().product());
        }
    }

    #[test]
    fn a_tag_stores_each_element_once(desc in layouts()) {
        let mut seen: Vec<_> = indices(desc.padded_dims()).map(|i| desc.offset_of(&i).unwrap()).collect();
        seen.sort_unstable();
        prop_assert!(seen.into_iter().eq(0..desc.size_in_bytes() / 4));
    }

    #[test]
    fn a_permutation_keeps_every_offset(desc in layouts(), axes in Just(vec![0usize, 1, 2]).prop_shuffle()) {
        let permuted = desc.permute(&axes).unwrap();
        for index in indices(desc.dims()) {
            let moved: Vec<_> = axes.iter().map(|&axis| index[axis]).collect();
            prop_assert_eq!(permuted.offset_of(&moved), desc.offset_of(&index));
        }
    }

    #[test]
    fn a_reshape_keeps_every_offset(desc in layouts(), cuts in prop::collection::vec(1usize..7, 0..4)) {
        let mut rest = desc.element_count();
        let mut dims = Vec::new();
        for cut in cuts {
            if rest % cut == 0 {
                dims.push(cut);
                rest /= cut;
            }
        }
        dims.push(rest);
        if let Ok(reshaped) = desc.reshape(&dims) {
            prop_assert_eq!(offsets(&reshaped), offsets(&desc));
            prop_assert_eq!(reshaped.size_in_bytes(), desc.size_in_bytes());
        }
    }
}
