//! Recognises the model that `ort` copies tensors with.
//!
//! `Tensor::clone`, `to` and `copy_into` run one `Identity` node, from a model that `ort` embeds in
//! ONNX Runtime's own format. That format is not read here, so the model is known by its hash.

pub(super) const INPUT: &str = "input";
pub(super) const OUTPUT: &str = "output";

const LENGTH: usize = 1032;
/// Where `ort` writes the element type of the input and of the output.
const TYPE_OFFSETS: [usize; 2] = [544, 604];
/// 64-bit FNV-1a of the other bytes.
const HASH: u64 = 0xc96f_79aa_216b_cd4e;

pub(super) fn is_copier(model: &[u8]) -> bool {
    let hash = || {
        let fixed = (model.iter().enumerate()).filter(|(at, _)| !TYPE_OFFSETS.contains(at));
        fixed.fold(0xcbf2_9ce4_8422_2325, |hash: u64, (_, &byte)| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        })
    };
    model.len() == LENGTH && hash() == HASH
}
