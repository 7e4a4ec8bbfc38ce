//! Writes sizes for people, in the names that the user gave.

use super::{Symbol, Symbols};
use crate::error::shorten;
use crate::id::SymbolId;
use crate::size::Size;

/// Once a size's text is this long, `...` stands for the rest. A sum can have thousands of terms,
/// and quotients of quotients can take exponential space.
const MAX_LENGTH: usize = 160;

impl Symbols {
    /// A size as the user would write it, such as `3*(h/2) + w`.
    pub(crate) fn show(&self, size: &Size) -> String {
        let mut text = String::new();
        self.write_size(&mut text, size);
        text
    }

    pub(crate) fn show_shape(&self, shape: &[Size]) -> String {
        let sizes: Vec<String> = shape.iter().map(|size| self.show(size)).collect();
        format!("[{}]", sizes.join(", "))
    }

    fn write_size(&self, text: &mut String, size: &Size) {
        if size.is(0) {
            return text.push('0');
        }
        for (position, term) in size.terms().enumerate() {
            *text += term.sign(position == 0);
            let number = term.written_number();
            // `-h/2` would read as `(-h)/2`, which rounds the other way.
            let stands_alone = number.is_none()
                && term.symbols.len() == 1
                && (position > 0 || term.coefficient > 0);
            let mut is_first = number.is_none();
            text.extend(number);
            for &id in &term.symbols {
                if !std::mem::take(&mut is_first) {
                    text.push('*');
                }
                if text.len() > MAX_LENGTH {
                    return *text += "...";
                }
                self.write_symbol(text, id, stands_alone);
            }
        }
    }

    /// Every call that nests adds a bracket, so [`MAX_LENGTH`] also bounds the recursion.
    fn write_symbol(&self, text: &mut String, id: SymbolId, stands_alone: bool) {
        let (numerator, divisor) = match &self.list[id] {
            Symbol::Named(name) => return text.extend(shorten(name).escape_debug()),
            Symbol::Quotient { numerator, divisor } => (numerator, divisor),
        };
        let is_name = |id| matches!(self.list[id], Symbol::Named(_));
        let brackets = |needed| if needed { ["(", ")"] } else { ["", ""] };
        let outer = brackets(!stands_alone);
        let inner = brackets(!numerator.as_symbol().is_some_and(is_name));
        text.extend([outer[0], inner[0]]);
        self.write_size(text, numerator);
        *text += &format!("{}/{divisor}{}", inner[1], outer[1]);
    }
}
