//! Plans `softmax.cl`, on the row kernels.

use super::SoftmaxProblem;
use crate::cl;
use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::framework::{Plan, Planned, Target, require};
use crate::kernels::rows::{ROWS, RowKernel, RowMode, RowProblem, RowUse};
use crate::runtime::program::{Defines, Source};

const SOURCE: Source = Source {
    name: "softmax",
    files: &[
        cl::TYPES,
        cl::PAIRS,
        cl::LAYOUT,
        cl::LOOPS,
        cl::MATHS,
        cl::TEAM,
        cl::SUM,
        ROWS,
        include_str!("softmax.cl"),
    ],
};

/// A shorter row takes one work-group less time than a second launch would.
const SHORTEST_CUT_ROW: usize = 32 << 10;
const SHORTEST_PIECE: usize = 4 << 10;

impl SoftmaxProblem {
    /// Into how many pieces to cut each row, so that a few long ones occupy a whole GPU.
    fn pieces(&self, target: &Target) -> usize {
        let (architecture, length) = (&target.architecture, self.src.dims()[self.axis]);
        let rows = self.src.element_count() / length;
        let is_cut =
            target.is_gpu() && length >= SHORTEST_CUT_ROW && 2 * rows <= architecture.cores;
        if !is_cut {
            return 1;
        }
        let wanted = (architecture.cores * architecture.streaming_groups).div_ceil(rows);
        // The smallest team has a member for each piece.
        let most = (length / SHORTEST_PIECE).min(architecture.coalesced_items);
        1 << wanted.min(most).ilog2()
    }
}

impl RowProblem for SoftmaxProblem {
    fn plan(&self, target: &Target, mode: RowMode) -> Planned {
        let pieces = if mode == RowMode::General {
            1
        } else {
            self.pieces(target)
        };
        require!(
            pieces == 1 || mode == RowMode::Streaming,
            "a few long rows are better cut into pieces"
        );
        let kernel = |defines| RowKernel {
            source: &SOURCE,
            defines,
            settings: u64::from(self.log),
            src: &self.src,
            dst: &self.dst,
            axis: self.axis,
            pieces,
            row_use: RowUse::Softmax,
            row_inputs: &[],
        };
        let mut plan = Plan::new();
        if pieces == 1 {
            let launch = kernel(Defines::new()).launch(&mut plan, target, mode)?;
            // SAFETY: the kernel reaches memory only through `rows.cl`.
            unsafe { plan.push(launch) };
            return Ok(plan);
        }
        let rows = self.src.element_count() / self.src.dims()[self.axis];
        let measures = plan.scratch(&MemoryDesc::contiguous([rows, pieces, 2], DataType::F32)?);
        for stage in [1, 2] {
            let launch =
                kernel(Defines::new().set("STAGE", stage)).launch(&mut plan, target, mode)?;
            // SAFETY: the kernels reach src and dst only through `rows.cl`. The first writes the
            // measure of every piece, and the second only reads those.
            unsafe { plan.push(launch.write(&measures)) };
        }
        Ok(plan)
    }
}
