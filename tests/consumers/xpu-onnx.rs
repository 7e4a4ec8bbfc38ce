//! Uses `xpu-onnx` as its only dependency.

use xpu_onnx::{Device, Inputs, Model, Result};

/// A model of opset 21 with the input `x` and one node, `y = Neg(x)`.
const NEGATION: &[u8] =
    b"\x42\x02\x10\x15\x3a\x17\x0a\x0b\x0a\x01x\x12\x01y\x22\x03Neg\x5a\x03\x0a\x01x\x62\x03\x0a\x01y";

fn main() -> Result<()> {
    let model = Model::from_bytes(NEGATION)?.compile(&Device::current()?)?;
    let outputs = model.run(&Inputs::new().slice("x", &[1.0f32, -2.0], &[2]))?;
    assert_eq!(outputs.to_vec::<f32>("y")?, [-1.0, 2.0]);
    Ok(())
}
