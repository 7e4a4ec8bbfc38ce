//! Tells Xe instructions apart, and counts them.
//!
//! A line of a listing is a label, such as `L48:`, or an instruction:
//! `(predicate) mnemonic.function (lanes) operands {scheduling} // comment`.

/// Before Arc, local memory is this entry of the binding table, in the low byte of a message's
/// descriptor. Since then it has a function of its own, `send.slm`.
const LOCAL_MEMORY_ENTRY: u32 = 0xFE;
/// The rows of the largest `dpas`.
const FULL_ROWS: usize = 8;

/// How many instructions there are of each kind. `all` includes the others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Mix {
    pub all: usize,
    pub dpas: usize,
    /// The rows that all those `dpas` compute.
    pub dpas_rows: usize,
    /// Multiply-adds of floats.
    pub mad: usize,
    pub exp: usize,
    /// Loads, prefetches, stores and fences.
    pub global_messages: usize,
    pub local_messages: usize,
}

impl Mix {
    pub(super) fn of(instructions: &[Instruction<'_>]) -> Self {
        let mut mix = Self::default();
        for instruction in instructions {
            mix.all += 1;
            match (instruction.mnemonic, instruction.function) {
                ("dpas" | "dpasw", shape) if !instruction.is_dummy_product() => {
                    // `8x4` is a depth of 8 and 4 rows.
                    let rows = shape
                        .split_once('x')
                        .and_then(|(_, rows)| rows.parse().ok());
                    mix.dpas += 1;
                    mix.dpas_rows += rows.unwrap_or(1);
                }
                ("mad", _) if instruction.writes_floats() => mix.mad += 1,
                ("math", "exp") => mix.exp += 1,
                // The gateway and the thread spawner take barriers and the end of a thread.
                ("send" | "sendc" | "sendg", "gtwy" | "ts") => {}
                ("send" | "sendc" | "sendg", _) if instruction.is_local() => {
                    mix.local_messages += 1
                }
                ("send" | "sendc" | "sendg", _) => mix.global_messages += 1,
                _ => {}
            }
        }
        mix
    }

    /// Its `dpas`, or its `mad` if it has none.
    pub(super) fn multiplies(&self) -> usize {
        if self.dpas > 0 { self.dpas } else { self.mad }
    }

    /// Every instruction but those, messages included.
    pub(super) fn others(&self) -> usize {
        self.all - self.multiplies()
    }

    /// A `dpas` of fewer rows counts as that part of one, or small ones would flatter the ratio.
    pub(super) fn others_for_each_multiply(&self) -> f64 {
        let multiplies = match self.dpas {
            0 => self.mad as f64,
            _ => self.dpas_rows as f64 / FULL_ROWS as f64,
        };
        self.others() as f64 / multiplies
    }
}

pub(super) struct Instruction<'a> {
    pub mnemonic: &'a str,
    function: &'a str,
    operands: &'a str,
}

impl<'a> Instruction<'a> {
    /// `None` for a line with no code. Labels are the caller's to find.
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let code = line.split("//").next()?.split('{').next()?.trim();
        let code = match code.strip_prefix('(') {
            Some(predicated) => predicated.split_once(')')?.1.trim_start(),
            None => code,
        };
        let (name, operands) = code.split_once(' ').unwrap_or((code, ""));
        let (mnemonic, function) = name.split_once('.').unwrap_or((name, ""));
        (!name.is_empty()).then_some(Self {
            mnemonic,
            function,
            operands,
        })
    }

    /// The labels that it may jump to.
    pub(super) fn targets(&self) -> impl Iterator<Item = &'a str> {
        (self.operands.split_whitespace()).filter(|operand| operand.starts_with('L'))
    }

    /// For Arc A, the compiler starts a run of `dpas` with one whose result it throws away. That one
    /// has the same register as both factors, and counts among the other instructions.
    fn is_dummy_product(&self) -> bool {
        let operands = self.operands.split_whitespace().rev();
        let mut registers = operands.map(|operand| operand.split(['.', ':']).next());
        registers.next() == registers.next()
    }

    fn writes_floats(&self) -> bool {
        let mut operands = self.operands.split_whitespace();
        let destination = operands.find_map(|operand| operand.rsplit_once(':'));
        destination.is_some_and(|(_, data_type)| matches!(data_type, "f" | "hf" | "bf"))
    }

    fn is_local(&self) -> bool {
        let entry = || {
            let descriptor = self
                .operands
                .split_whitespace()
                .last()?
                .strip_prefix("0x")?;
            Some(u32::from_str_radix(descriptor, 16).ok()? & 0xFF)
        };
        self.function == "slm"
            || (self.function.starts_with("dc") && entry() == Some(LOCAL_MEMORY_ENTRY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mix(listing: &str) -> Mix {
        Mix::of(&Vec::from_iter(
            listing.lines().filter_map(Instruction::parse),
        ))
    }

    #[test]
    fn messages_are_told_apart_on_old_and_new_gpus() {
        let found = mix("
            (W)    send.ugm (1|M0)  r1 r9 null:0 0x0 0x022003FE {$1} // load_block2d.ugm
                   send.slm (8|M0)  r2 r9 null:0 0x0 0x02483500 {$2} // load.slm
            (f1.0) send.dc1 (8|M0)  r3 r9 null   0x0 0x042405FF {$3} // a64 dword gathering read
                   send.dc1 (8|M0)  r4 r9 null   0x0 0x024060FE      // untyped surface read
            (W)    send.gtwy (1|M0) null r9 null:0 0x0 0x02000004    // signal barrier
            (W)    sync.bar 0x0
            // a comment");
        assert_eq!(
            (found.all, found.global_messages, found.local_messages),
            (6, 2, 2)
        );
    }

    #[test]
    fn only_floats_make_a_multiply_add() {
        let found = mix("
                mad (16|M0) (sat)r1.0<1>:f r2.0<1;0>:f  r3.0<1;0>:f  r4.0<1>:f
            (W) mad (1|M0)  r5.0<1>:ud     r6.0<0;0>:ud r7.0<0;0>:uw 0x40:uw
                nop");
        assert_eq!((found.mad, found.others_for_each_multiply()), (1, 2.0));
    }

    #[test]
    fn a_dummy_dpas_is_another_instruction() {
        let found = mix("
            dpas.8x8 (8|M0) r6:f null:f r6:hf r6.0:hf {Atomic}
            dpas.8x8 (8|M0) r6:f null:f r2:hf r3.0:hf");
        assert_eq!((found.dpas, found.others()), (1, 1));
    }

    #[test]
    fn a_short_dpas_counts_as_a_part_of_one() {
        let found = mix("
            dpas.8x8 (16|M0) r1:f r1:f r9:hf r7.0:hf {Atomic}
            dpasw.8x4 (8|M0) r2:f r2:f r9:hf r7.0:hf
            mad (16|M0) r1.0<1>:f r2.0<1;0>:f r3.0<1;0>:f r4.0<1>:f
            sync.nop null {$1.dst}
            math.exp (16|M0) r1.0<1>:f r1.0<1;1,0>:f");
        assert_eq!((found.dpas, found.exp, found.others()), (2, 1, 3));
        assert_eq!(found.others_for_each_multiply(), 2.0);
    }
}
