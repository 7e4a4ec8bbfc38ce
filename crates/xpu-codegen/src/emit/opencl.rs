//! Prints the IR as OpenCL C 1.2 that needs no extension, but for what the plan
//! says that its device has.
//!
//! A vector of booleans is a vector of `int` with all bits set for true, as comparisons give it.

use std::collections::BTreeSet;

use xpu_onednn::hardware::Shuffles;

use super::ir::{Function, Inst, InstId, IrOp, Scalar, Type};
use super::ptx;
use crate::id::{BufferId, IdVec};

pub(super) fn source(functions: &[Function]) -> String {
    let mut text = String::from("#pragma OPENCL FP_CONTRACT OFF\n");
    let converts_half = |(_, inst, ty): (InstId, &Inst, Type)| {
        matches!(inst, Inst::Op(IrOp::HalfToFloat | IrOp::FloatToHalf, _)).then_some(ty.lanes)
    };
    let widths: BTreeSet<usize> = functions
        .iter()
        .flat_map(Function::live)
        .filter_map(converts_half)
        .collect();
    // `vload_half` and `vstore_half` need no fp16 extension, but take only pointers.
    for n in widths.into_iter().map(suffix) {
        text += &format!(
            "
float{n} from_half{n}(ushort{n} bits)
{{
    return vload_half{n}(0, (const half *)&bits);
}}

ushort{n} to_half{n}(float{n} x)
{{
    ushort{n} bits;
    vstore_half{n}_rte(x, 0, (half *)&bits);
    return bits;
}}
"
        );
    }
    let streamed = functions.iter().flat_map(|function| {
        function
            .live()
            .filter_map(|(_, inst, ty)| is_streamed(function, inst).then_some(ty))
    });
    text.extend(streamed.map(streaming_load).collect::<BTreeSet<String>>());
    let in_ptx = functions.iter().flat_map(|function| {
        function.live().filter_map(|(_, inst, _)| match inst {
            Inst::Op(op, _) => Some(ptx_function(function, *op)?.1),
            _ => None,
        })
    });
    text.extend(in_ptx.collect::<BTreeSet<String>>());
    for function in functions {
        let printer = Printer {
            function,
            names: function.insts.map(|_| String::new()),
            text: String::new(),
            depth: 1,
            declared: 0,
        };
        text += &printer.print();
    }
    text
}

fn ptx_function(function: &Function, op: IrOp) -> Option<(&'static str, String)> {
    let is_intels = op == IrOp::SwapLanes && function.shuffles == Some(Shuffles::Intel);
    ptx::function(op).filter(|_| !is_intels)
}

fn is_streamed(function: &Function, inst: &Inst) -> bool {
    matches!(*inst, Inst::Load { buffer, aligned: true, .. } if function.buffers[buffer].streamed)
}

/// A function that loads a value of 16-bit or 32-bit lanes past NVIDIA's caches. It asks memory for
/// the whole 128-byte line, whose rest the neighbours are about to load.
fn streaming_load(ty: Type) -> String {
    let list =
        |item: &dyn Fn(usize) -> String| (0..ty.lanes).map(item).collect::<Vec<_>>().join(", ");
    let (vector, scalar) = (name(ty), name(ty.scalar.into()));
    let (bits, register) = match ty.scalar {
        Scalar::U16 => ("b16", 'h'),
        Scalar::F32 => ("f32", 'f'),
        _ => ("b32", 'r'),
    };
    let width = if ty.lanes > 1 {
        format!(".v{}", ty.lanes)
    } else {
        String::new()
    };
    let (lanes, places) = (
        list(&|lane| format!("x{lane}")),
        list(&|lane| format!("%{lane}")),
    );
    let outputs = list(&|lane| format!("\"={register}\"(x{lane})"));
    format!(
        r#"
{vector} stream_{vector}(global const {scalar} *from)
{{
    {scalar} {lanes};
    asm("ld.global.nc.L1::no_allocate.L2::128B{width}.{bits} {{{places}}}, [%{}];" : {outputs} : "l"(from));
    return ({vector})({lanes});
}}
"#,
        ty.lanes
    )
}

fn suffix(lanes: usize) -> String {
    if lanes == 1 {
        String::new()
    } else {
        lanes.to_string()
    }
}

fn name(ty: Type) -> String {
    let scalar = match ty.scalar {
        Scalar::Bool if ty.lanes == 1 => "bool",
        Scalar::Bool => "int",
        Scalar::U8 => "uchar",
        Scalar::U16 => "ushort",
        Scalar::U32 => "uint",
        Scalar::U64 => "ulong",
        Scalar::F32 => "float",
    };
    format!("{scalar}{}", suffix(ty.lanes))
}

fn signed_name(ty: Type) -> String {
    name(ty).trim_start_matches('u').into()
}

fn constant(bits: u64, ty: Type) -> String {
    let scalar = match (ty.scalar, f32::from_bits(bits as u32)) {
        (Scalar::Bool, _) if ty.lanes == 1 => (bits != 0).to_string(),
        (Scalar::Bool, _) => (-(bits as i64)).to_string(),
        (Scalar::F32, value) if value.is_nan() => "NAN".into(),
        (Scalar::F32, f32::INFINITY) => "INFINITY".into(),
        (Scalar::F32, f32::NEG_INFINITY) => "(-INFINITY)".into(),
        (Scalar::F32, value) if value.is_sign_negative() => format!("({value:?}f)"),
        (Scalar::F32, value) => format!("{value:?}f"),
        (Scalar::U64, _) => format!("{bits}ul"),
        (Scalar::U32, _) => format!("{bits}u"),
        (Scalar::U8 | Scalar::U16, _) => format!("({}){bits}", name(ty.scalar.into())),
    };
    if ty.lanes == 1 {
        scalar
    } else {
        format!("({})({scalar})", name(ty))
    }
}

struct Printer<'a> {
    function: &'a Function,
    /// What to print where each value is used: a variable's name, or a constant itself.
    names: IdVec<InstId, String>,
    text: String,
    depth: usize,
    declared: usize,
}

impl Printer<'_> {
    fn line(&mut self, line: &str) {
        self.text += &format!("{:indent$}{line}\n", "", indent = 4 * self.depth);
    }

    fn print(mut self) -> String {
        let function = self.function;
        let access = |written: bool| if written { "global" } else { "global const" };
        let buffers = || function.buffers.entries();
        let parameters = buffers().map(|(i, buffer)| {
            format!(
                "{} uchar *restrict base{i}, ulong offset{i}",
                access(buffer.written)
            )
        });
        let parameters: Vec<String> = parameters
            .chain((0..function.symbols).map(|i| format!("ulong size{i}")))
            .collect();
        let size = function
            .group_size
            .map(|size| format!("reqd_work_group_size({size}, 1, 1)"));
        let hint = function
            .vector_hint
            .map(|lanes| format!("vec_type_hint(float{lanes})"));
        let sub_group = function
            .sub_group
            .map(|lanes| format!("intel_reqd_sub_group_size({lanes})"));
        let attributes: Vec<String> = size.into_iter().chain(sub_group).chain(hint).collect();
        self.text = format!(
            "\nkernel __attribute__(({}))\nvoid {}(\n    {})\n{{\n",
            attributes.join(", "),
            function.name,
            parameters.join(",\n    ")
        );
        for (i, (ty, len)) in function.arrays.entries() {
            self.line(&format!("local {} shared{i}[{len}];", name(*ty)));
        }
        for (i, buffer) in buffers() {
            let pointer = format!(
                "{} {} *",
                access(buffer.written),
                name(buffer.element.into())
            );
            self.line(&format!(
                "{pointer}b{i} = ({pointer})(base{i} + offset{i});"
            ));
        }
        function
            .live()
            .for_each(|(id, inst, ty)| self.instruction(id, inst, ty));
        self.text + "}\n"
    }

    /// Whether it is one element of the buffer, and not a vector or a word of several.
    fn is_element(&self, buffer: BufferId, ty: Type) -> bool {
        ty == self.function.buffers[buffer].element.into()
    }

    fn declare(&mut self, id: InstId, prefix: &str) -> String {
        self.names[id] = format!("{prefix}{}", self.declared);
        self.declared += 1;
        format!("{} {}", name(self.function.ty(id)), self.names[id])
    }

    fn instruction(&mut self, id: InstId, inst: &Inst, ty: Type) {
        let n = |id: &InstId| self.names[*id].clone();
        let value = match inst {
            Inst::Const(bits) => return self.names[id] = constant(*bits, ty),
            Inst::Symbol(position) => return self.names[id] = format!("size{position}"),
            Inst::FirstOffset => return self.names[id] = "offset0".into(),
            Inst::GroupId => return self.names[id] = "(ulong)get_group_id(0)".into(),
            Inst::LocalId => return self.names[id] = "(ulong)get_local_id(0)".into(),
            Inst::Op(op @ IrOp::Extract(_), vector) => {
                return self.names[id] = self.operation(*op, vector, ty);
            }
            Inst::Op(op, operands) => self.operation(*op, operands, ty),
            Inst::Load { buffer, index, .. } if is_streamed(self.function, inst) => {
                format!("stream_{}(b{buffer} + {})", name(ty), n(index))
            }
            Inst::Load {
                buffer,
                index,
                aligned,
            } => match (ty.lanes, aligned) {
                _ if self.is_element(*buffer, ty) => format!("b{buffer}[{}]", n(index)),
                (_, true) => format!("*(global const {} *)(b{buffer} + {})", name(ty), n(index)),
                (lanes, false) => format!("vload{lanes}(0, b{buffer} + {})", n(index)),
            },
            Inst::Get(variable) => n(variable),
            Inst::LoadLocal { array, index } if ty != self.function.arrays[*array].0 => {
                format!("vload{}(0, shared{array} + {})", ty.lanes, n(index))
            }
            Inst::LoadLocal { array, index } => format!("shared{array}[{}]", n(index)),
            _ => return self.statement(id, inst),
        };
        let declaration = self.declare(id, "v");
        self.line(&format!("{declaration} = {value};"));
    }

    fn statement(&mut self, id: InstId, inst: &Inst) {
        let declaration = match inst {
            Inst::Variable(_) => self.declare(id, "var"),
            Inst::Loop { .. } => self.declare(id, "i"),
            _ => String::new(),
        };
        let n = |id: &InstId| &self.names[*id];
        let line = match inst {
            Inst::Store {
                buffer,
                index,
                value,
                aligned,
            } => match (self.function.ty(*value), aligned) {
                (ty, _) if self.is_element(*buffer, ty) => {
                    format!("b{buffer}[{}] = {};", n(index), n(value))
                }
                (ty, true) => format!(
                    "*(global {} *)(b{buffer} + {}) = {};",
                    name(ty),
                    n(index),
                    n(value)
                ),
                (ty, false) => format!(
                    "vstore{}({}, 0, b{buffer} + {});",
                    ty.lanes,
                    n(value),
                    n(index)
                ),
            },
            Inst::Variable(first) => format!("{declaration} = {};", n(first)),
            Inst::Set { variable, value } => format!("{} = {};", n(variable), n(value)),
            Inst::StoreLocal {
                array,
                index,
                value,
            } => match self.function.ty(*value) {
                ty if ty == self.function.arrays[*array].0 => {
                    format!("shared{array}[{}] = {};", n(index), n(value))
                }
                ty => format!(
                    "vstore{}({}, 0, shared{array} + {});",
                    ty.lanes,
                    n(value),
                    n(index)
                ),
            },
            Inst::Barrier => "barrier(CLK_LOCAL_MEM_FENCE);".into(),
            Inst::If(condition) => format!("if ({}) {{", n(condition)),
            Inst::Loop { start, end, step } => {
                format!(
                    "for ({declaration} = {}; {i} < {}; {i} += {}) {{",
                    n(start),
                    n(end),
                    n(step),
                    i = n(&id)
                )
            }
            _ => "}".into(),
        };
        self.depth -= usize::from(*inst == Inst::End);
        self.line(&line);
        self.depth += usize::from(matches!(inst, Inst::If(_) | Inst::Loop { .. }));
    }

    fn operation(&self, op: IrOp, operands: &[InstId], ty: Type) -> String {
        let from = self.function.ty(operands[0]);
        let n = |position: usize| self.names[operands[position]].as_str();
        let all = || (0..operands.len()).map(n).collect::<Vec<_>>().join(", ");
        let signed = |position: usize| format!("as_{}({})", signed_name(from), n(position));
        let unsigned = |value: String| format!("as_{}({value})", name(ty));
        let infix = |symbol: &str| format!("{} {symbol} {}", n(0), n(1));
        let signed_infix = |symbol: &str| format!("{} {symbol} {}", signed(0), signed(1));
        // In OpenCL C, comparing vectors of `long` gives a mask of `long`s, and `select` between them
        // wants one. Our masks are always `int`s, so both convert.
        let mask = |comparison: String| match from {
            Type {
                scalar: Scalar::U64,
                lanes: 2..,
            } => format!("convert_{}({comparison})", name(ty)),
            _ => comparison,
        };
        match op {
            IrOp::Add => infix("+"),
            IrOp::Sub => infix("-"),
            IrOp::Mul => infix("*"),
            IrOp::Div => infix("/"),
            IrOp::Rem => infix("%"),
            IrOp::SignedDiv => unsigned(signed_infix("/")),
            IrOp::SignedRem => unsigned(signed_infix("%")),
            IrOp::SignedMax => unsigned(format!("max({}, {})", signed(0), signed(1))),
            IrOp::Neg => format!("-{}", n(0)),
            IrOp::And => infix("&"),
            IrOp::Or => infix("|"),
            IrOp::Xor => infix("^"),
            IrOp::ShiftLeft => infix("<<"),
            IrOp::ShiftRight => infix(">>"),
            IrOp::SignedShiftRight => {
                unsigned(format!("({})({})", signed_name(ty), signed_infix(">>")))
            }
            IrOp::Eq => mask(infix("==")),
            IrOp::Ne if operands[0] == operands[1] && from.scalar == Scalar::F32 => {
                format!("isnan({})", n(0))
            }
            IrOp::Ne => mask(infix("!=")),
            IrOp::Lt => mask(infix("<")),
            IrOp::Le => mask(infix("<=")),
            IrOp::SignedLt => mask(signed_infix("<")),
            IrOp::SignedLe => mask(signed_infix("<=")),
            IrOp::Select if ty.lanes == 1 => format!("{} ? {} : {}", n(0), n(1), n(2)),
            IrOp::Select if ty.scalar == Scalar::U64 => format!(
                "select({}, {}, convert_{}({}))",
                n(2),
                n(1),
                signed_name(ty),
                n(0)
            ),
            IrOp::Select => format!("select({}, {}, {})", n(2), n(1), n(0)),
            IrOp::Math(function) => format!("{function:?}({})", all()),
            IrOp::Bitcast => unsigned(all()),
            IrOp::Resize | IrOp::UnsignedToFloat | IrOp::FloatToUnsigned => {
                format!("convert_{}({})", name(ty), n(0))
            }
            IrOp::SignExtend | IrOp::SignedToFloat => {
                format!("convert_{}({})", name(ty), signed(0))
            }
            IrOp::FloatToSigned => unsigned(format!("convert_{}({})", signed_name(ty), n(0))),
            IrOp::HalfToFloat => format!("from_half{}({})", suffix(ty.lanes), n(0)),
            IrOp::FloatToHalf => format!("to_half{}({})", suffix(ty.lanes), n(0)),
            IrOp::PackF16
            | IrOp::PackBf16
            | IrOp::MinOrNan
            | IrOp::MaxOrNan
            | IrOp::Reciprocal
            | IrOp::SwapLanes => {
                let in_ptx = ptx_function(self.function, op).map(|(name, _)| name);
                format!(
                    "{}({})",
                    in_ptx.unwrap_or("intel_sub_group_shuffle_xor"),
                    all()
                )
            }
            IrOp::Splat if ty.scalar == Scalar::Bool => {
                format!("({})({} ? -1 : 0)", name(ty), n(0))
            }
            IrOp::Splat | IrOp::Compose => format!("({})({})", name(ty), all()),
            IrOp::Extract(lane) => format!("{}.s{lane:x}", n(0)),
        }
    }
}
