//! Division and square root are correctly rounded, which a GPU's are not by default.

use xpu_core::Device;
use xpu_onednn::{Arg, Binary, BinaryOp, Eltwise, EltwiseOp};
use xpu_tests::{Case, Result, cases, hard_quotients};

use crate::support::{desc, engines, run};

pub(crate) fn cases() -> Vec<Case> {
    cases![quotients_and_roots_are_exact]
}

fn quotients_and_roots_are_exact(device: &Device) -> Result<()> {
    let [a, b] = hard_quotients();
    let line = desc(&[a.len()], "a");
    for engine in engines(device) {
        let divide = Binary::builder(BinaryOp::Div, &line, &line, &line).build(&engine)?;
        let root = Eltwise::builder(EltwiseOp::Sqrt, &line, &line).build(&engine)?;
        let quotients = run(&divide.into(), &[(Arg::Src(0), &a), (Arg::Src(1), &b)])?;
        let roots = run(&root.into(), &[(Arg::Src(0), &a)])?;
        for (i, (a, b)) in a.iter().zip(&b).enumerate() {
            assert_eq!((quotients[i], roots[i]), (a / b, a.sqrt()), "{a} and {b}");
        }
    }
    Ok(())
}
