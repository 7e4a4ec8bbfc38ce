//! The SPIR-V of the fill kernel, since a Level Zero driver need not compile OpenCL C:
//!
//! ```c
//! kernel void fill(global T *to, ulong count, T pattern) {
//!     ulong i = (ulong)get_group_id(0) * GROUP + get_local_id(0);
//!     if (i < count) to[i] = pattern;
//! }
//! ```

use crate::backend::spirv::{MAGIC, op};

pub(super) const NAME: &str = "fill";
pub(super) const GROUP: usize = 256;

const VERSION_1_0: u32 = 1 << 16;
/// Addresses, Kernel, Int64 and Int16.
const CAPABILITIES: [u32; 4] = [4, 6, 11, 22];
const PHYSICAL64_OPENCL: [u32; 2] = [2, 2];
const KERNEL: u32 = 6;
const BUILT_IN: u32 = 11;
const WORKGROUP_ID: u32 = 26;
const LOCAL_INVOCATION_ID: u32 = 27;
const INPUT: u32 = 1;
const GLOBAL: u32 = 5;
const ALIGNED: u32 = 2;

/// The module for a `T` of 2, 4, 8 or 16 bytes.
pub(super) fn module(width: usize) -> Vec<u8> {
    fn ids<const N: usize>(last: &mut u32) -> [u32; N] {
        [(); N].map(|()| {
            *last += 1;
            *last
        })
    }
    let mut last = 0;
    let [void, boolean, ushort, uint, ulong, uint4, ulong3] = ids(&mut last);
    let [input_pointer, pointer, signature, group_size] = ids(&mut last);
    let [group_input, local_input, function, to, count, pattern] = ids(&mut last);
    let [groups, locals, group, local, first, index, is_inside, place] = ids(&mut last);
    let [start, store, end] = ids(&mut last);
    let element = match width {
        2 => ushort,
        4 => uint,
        8 => ulong,
        _ => uint4,
    };
    let name = u32::from_le_bytes(*b"fill");

    let mut words = vec![MAGIC, VERSION_1_0, 0, last + 1, 0];
    let mut emit = |opcode: u32, operands: &[u32]| {
        words.push((operands.len() as u32 + 1) << 16 | opcode);
        words.extend(operands);
    };
    for capability in CAPABILITIES {
        emit(op::CAPABILITY, &[capability]);
    }
    emit(op::MEMORY_MODEL, &PHYSICAL64_OPENCL);
    emit(
        op::ENTRY_POINT,
        &[KERNEL, function, name, 0, group_input, local_input],
    );
    emit(op::DECORATE, &[group_input, BUILT_IN, WORKGROUP_ID]);
    emit(op::DECORATE, &[local_input, BUILT_IN, LOCAL_INVOCATION_ID]);

    emit(op::TYPE_VOID, &[void]);
    emit(op::TYPE_BOOL, &[boolean]);
    for (id, bits) in [(ushort, 16), (uint, 32), (ulong, 64)] {
        emit(op::TYPE_INT, &[id, bits, 0]);
    }
    emit(op::TYPE_VECTOR, &[uint4, uint, 4]);
    emit(op::TYPE_VECTOR, &[ulong3, ulong, 3]);
    emit(op::TYPE_POINTER, &[input_pointer, INPUT, ulong3]);
    emit(op::TYPE_POINTER, &[pointer, GLOBAL, element]);
    emit(
        op::TYPE_FUNCTION,
        &[signature, void, pointer, ulong, element],
    );
    emit(op::CONSTANT, &[ulong, group_size, GROUP as u32, 0]);
    emit(op::VARIABLE, &[input_pointer, group_input, INPUT]);
    emit(op::VARIABLE, &[input_pointer, local_input, INPUT]);

    emit(op::FUNCTION, &[void, function, 0, signature]);
    emit(op::FUNCTION_PARAMETER, &[pointer, to]);
    emit(op::FUNCTION_PARAMETER, &[ulong, count]);
    emit(op::FUNCTION_PARAMETER, &[element, pattern]);
    emit(op::LABEL, &[start]);
    emit(op::LOAD, &[ulong3, groups, group_input]);
    emit(op::LOAD, &[ulong3, locals, local_input]);
    emit(op::COMPOSITE_EXTRACT, &[ulong, group, groups, 0]);
    emit(op::COMPOSITE_EXTRACT, &[ulong, local, locals, 0]);
    emit(op::I_MUL, &[ulong, first, group, group_size]);
    emit(op::I_ADD, &[ulong, index, first, local]);
    emit(op::U_LESS_THAN, &[boolean, is_inside, index, count]);
    emit(op::BRANCH_CONDITIONAL, &[is_inside, store, end]);
    emit(op::LABEL, &[store]);
    emit(op::IN_BOUNDS_PTR_ACCESS_CHAIN, &[pointer, place, to, index]);
    emit(op::STORE, &[place, pattern, ALIGNED, width as u32]);
    emit(op::BRANCH, &[end]);
    emit(op::LABEL, &[end]);
    emit(op::RETURN, &[]);
    emit(op::FUNCTION_END, &[]);
    bytemuck::cast_slice(&words).to_vec()
}
