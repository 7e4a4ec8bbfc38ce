//! Finds a graph's inputs, symbols and outputs by name, and explains a name that is not there.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::effort;
use crate::error::{Error, Result, shorten};
use crate::plan::steps::{Place, Plan};

/// Up to this many names are searched one by one, which is quicker than hashing, and are all
/// listed in a message.
const FEW: usize = 8;
/// The most characters of two names that are compared for likeness, which takes quadratic time.
const MAX_COMPARED: usize = 32;

/// The kinds of name that a run uses.
#[derive(Debug)]
pub(super) struct PortNames {
    pub symbols: Names,
    /// Those that are not states.
    pub inputs: Names,
    pub outputs: Names,
    /// The states, and then the outputs.
    pub destinations: Names,
    /// The buffer that each of those stands for.
    pub destination_places: Vec<Place>,
}

impl PortNames {
    pub(super) fn of(plan: &Plan) -> Self {
        let inputs = (plan.inputs.entries()).filter(|(id, _)| !plan.states.contains(id));
        let states = (plan.states.iter()).map(|&id| (&*plan.inputs[id].name, Place::Input(id)));
        let outputs = (plan.outputs.entries()).map(|(id, port)| (&*port.name, Place::Output(id)));
        let (destinations, destination_places): (Vec<_>, _) = states.chain(outputs).unzip();
        Self {
            destinations: Names::new("state or output", destinations.into_iter()),
            destination_places,
            symbols: Names::new("symbol", plan.symbols.names().map(|(_, name)| name)),
            inputs: Names::new("input", inputs.map(|(_, port)| &*port.name)),
            outputs: Names::new("output", plan.outputs.iter().map(|port| &*port.name)),
        }
    }
}

/// Distinct names, in the plan's order.
#[derive(Debug)]
pub(super) struct Names {
    /// What messages call the things that they name.
    kind: &'static str,
    list: Vec<Arc<str>>,
    positions: HashMap<Arc<str>, usize>,
}

impl Names {
    fn new<'a>(kind: &'static str, names: impl Iterator<Item = &'a str>) -> Self {
        let list: Vec<Arc<str>> = names.map(Arc::from).collect();
        let positions = list.iter().cloned().zip(0..).collect();
        Self {
            kind,
            list,
            positions,
        }
    }

    fn iter(&self) -> impl Iterator<Item = &str> {
        effort::count(self.list.len());
        self.list.iter().map(|name| &**name)
    }

    fn find(&self, name: &str) -> Option<usize> {
        effort::count(1);
        match self.list.len() {
            ..=FEW => self.iter().position(|own| own == name),
            _ => self.positions.get(name).copied(),
        }
    }

    pub(super) fn position(&self, name: &str) -> Result<usize> {
        self.find(name).ok_or_else(|| self.unknown(name, &[]))
    }

    /// The value given for each name, if each was given once and nothing else was.
    pub(super) fn arrange<T: Copy>(&self, given: &[(&str, T)]) -> Result<SmallVec<[T; FEW]>> {
        if self.iter().eq(given.iter().map(|&(name, _)| name)) {
            return Ok(given.iter().map(|&(_, value)| value).collect());
        }
        let mut slots: SmallVec<[Option<T>; FEW]> = smallvec![None; self.list.len()];
        let (mut unknown, mut repeated) = (None, None);
        for &(name, value) in given {
            match self.find(name) {
                None => unknown = unknown.or(Some(name)),
                Some(at) if slots[at].is_some() => repeated = repeated.or(Some(name)),
                Some(at) => slots[at] = Some(value),
            }
        }
        let missing = self.iter().zip(&slots).filter(|(_, slot)| slot.is_none());
        let missing: Vec<&str> = missing.map(|(name, _)| name).collect();
        let (name, problem) = match (unknown, repeated, &missing[..]) {
            (None, None, []) => return Ok(slots.into_iter().flatten().collect()),
            (Some(name), ..) => return Err(self.unknown(name, &missing)),
            (_, Some(name), _) => (name, "was given more than once".into()),
            (.., [name]) => (*name, "was not given".into()),
            (.., [name, more @ ..]) => (*name, format!("was not given, nor {} more", more.len())),
        };
        let (kind, name) = (self.kind, shorten(name));
        Err(Error::input(format!("{kind} {name:?} {problem}")))
    }

    /// The error for a name that is not there. It was probably meant for one of the `missing`.
    fn unknown(&self, name: &str, missing: &[&str]) -> Error {
        let mut message = format!(
            "the graph has no {} {:?}; it has ",
            self.kind,
            shorten(name)
        );
        message += &match self.list.len() {
            ..=FEW => format!("{:?}", self.iter().map(shorten).collect::<Vec<_>>()),
            count => count.to_string(),
        };
        let distance = |own: &&str| distance(name, own);
        let nearest = missing.iter().copied().min_by_key(distance);
        let nearest = nearest.or_else(|| self.iter().min_by_key(distance));
        if let Some(nearest) = nearest.filter(|_| self.list.len() > 1) {
            message += &format!(", and the nearest is {:?}", shorten(nearest));
        }
        if let Some(nearest) = nearest.filter(|nearest| shorten(nearest) == shorten(name)) {
            let alike = name[..common_bytes(name.chars(), nearest.chars())].chars();
            message += &format!(", which differs after {} characters", alike.count());
        }
        Error::input(message)
    }
}

/// The length of what both sequences begin with.
fn common_bytes(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    let alike = a.zip(b).take_while(|(a, b)| a == b);
    alike.map(|(a, _)| a.len_utf8()).sum()
}

/// About how many edits turn one name into the other: first ignoring case, and then heeding it.
fn distance(a: &str, b: &str) -> [usize; 2] {
    let start = common_bytes(a.chars(), b.chars());
    let (a, b) = (&a[start..], &b[start..]);
    let end = common_bytes(a.chars().rev(), b.chars().rev());
    let [(a, rest_a), (b, rest_b)] = [a, b].map(|name| {
        let name = &name[..name.len() - end];
        let cut = name.char_indices().nth(MAX_COMPARED);
        name.split_at(cut.map_or(name.len(), |(at, _)| at))
    });
    let uncompared = rest_a.len().max(rest_b.len());
    [
        strsim::osa_distance(&a.to_lowercase(), &b.to_lowercase()) + uncompared,
        strsim::osa_distance(a, b),
    ]
}

#[cfg(test)]
mod tests {
    use xpu_core::Device;

    use crate::dtype::DataType;
    use crate::effort;
    use crate::graph::Graph;
    use crate::run::Inputs;

    /// The steps of a run that is given everything backwards, of taking its outputs backwards, and
    /// of a refusal.
    fn steps_with(count: usize) -> [usize; 3] {
        let names: Vec<String> = (0..count).map(|i| format!("port{i}")).collect();
        let graph = Graph::new();
        for name in &names {
            graph.symbol(name);
            graph.output(name, -graph.input(name, DataType::F32, [1]));
        }
        let device = Device::current().unwrap();
        let (compiled, stream) = (
            graph.compile(&device).unwrap(),
            device.current_stream().unwrap(),
        );
        let x = stream.zeros::<f32>(1).unwrap();
        let backwards = || names.iter().rev();
        let inputs = backwards().fold(Inputs::new(), |inputs, name| {
            inputs.symbol(name, 1).tensor(name, &x)
        });
        let start = effort::steps();
        let mut outputs = compiled.run(&stream, &inputs).unwrap();
        let ran = effort::steps();
        for name in backwards() {
            assert_eq!(outputs.shape(name).unwrap(), [1]);
            outputs.take::<f32>(name).unwrap();
        }
        let taken = effort::steps();
        compiled
            .run(&stream, &inputs.tensor("prot0", &x))
            .unwrap_err();
        [ran - start, taken - ran, effort::steps() - taken]
    }

    #[test]
    fn ten_times_the_names_are_ten_times_the_work() {
        for (few, many) in steps_with(100).into_iter().zip(steps_with(1000)) {
            assert!(few >= 100 && many <= 12 * few, "{few}, then {many}");
        }
    }
}
