//! Finds the SPIR-V that Intel's GPU driver keeps in each native binary.

use super::spirv::is_spirv;

/// A 64-bit, little-endian ELF file.
const MAGIC: &[u8] = b"\x7fELF\x02\x01";

pub(super) fn embedded_spirv(binary: &[u8]) -> Option<&[u8]> {
    if !binary.starts_with(MAGIC) {
        return None;
    }
    let table = binary.get(number::<8>(binary, 0x28)?..)?;
    let (stride, count) = (number::<2>(binary, 0x3a)?, number::<2>(binary, 0x3c)?);
    let section = |index: usize| {
        let header = table.get(index * stride..)?;
        let (offset, size) = (number::<8>(header, 0x18)?, number::<8>(header, 0x20)?);
        binary.get(offset..)?.get(..size)
    };
    // A program's constant data could start like SPIR-V too, but has a standard type of section.
    let is_vendors = |index: &usize| {
        number::<4>(table, index * stride + 4).is_some_and(|kind| kind >= 0x8000_0000)
    };
    (0..count)
        .filter(is_vendors)
        .filter_map(section)
        .find(|bytes| is_spirv(bytes))
}

fn number<const BYTES: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    let mut word = [0; 8];
    word[..BYTES].copy_from_slice(bytes.get(at..)?.get(..BYTES)?);
    u64::from_le_bytes(word).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_section_of_the_vendors_is_taken() {
        let spirv = 0x0723_0203u32.to_le_bytes();
        let mut binary = [MAGIC, &[0; 122], &spirv].concat();
        for (at, byte) in [(0x28, 64), (0x3a, 64), (0x3c, 1), (0x58, 128), (0x60, 4)] {
            binary[at] = byte;
        }
        assert_eq!(embedded_spirv(&binary), None);
        binary[0x47] = 0xff;
        assert_eq!(embedded_spirv(&binary), Some(&spirv[..]));
        for end in 0..binary.len() {
            assert_eq!(embedded_spirv(&binary[..end]), None);
        }
        binary[0x58..0x68].fill(0xff);
        assert_eq!(embedded_spirv(&binary), None);
    }
}
