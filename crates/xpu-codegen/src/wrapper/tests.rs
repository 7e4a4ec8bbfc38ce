//! What the generators write. `tests/suite/wrappers` compiles and runs it.

use super::*;
use crate::overrides::{self, DeviceOpOverrides};
use crate::{DataType, ErrorKind};

type Generator = fn(&Wrapper, &Graph) -> Result<Artifacts>;
const GENERATORS: [Generator; 3] = [Wrapper::rust, Wrapper::cpp, Wrapper::python];

/// A constant, a library call and a generated kernel, under the given names.
fn layer(input: &str, rows: &str, output: &str) -> Graph {
    let graph = Graph::new();
    let x = graph.input(input, DataType::F32, (graph.symbol(rows), 2));
    let weights = graph.constant(&[0.5f32; 16], [2, 8]);
    graph.output(output, x.matmul(weights).relu().exp());
    graph
}

fn source(artifacts: &Artifacts) -> &str {
    str::from_utf8(artifacts.files().last().unwrap().1).unwrap()
}

/// The files' names, and the source without the part that is copied from a file.
fn summary(artifacts: &Artifacts) -> String {
    let xpu = overrides::get("xpu").unwrap();
    let fixed = [
        cpp::SUPPORT,
        python::support(),
        &xpu.define_kernel_binary_as("_kernel_binary"),
    ];
    let shorten = |text: String, part: &str| text.replace(&part.replace('\r', ""), "(support)\n");
    let text = fixed
        .into_iter()
        .fold(source(artifacts).to_owned(), shorten);
    let names: Vec<_> = artifacts.files().map(|(name, _)| name).collect();
    format!(
        "{names:#?}\n{}",
        text.split(rust::SUPPORT_BEGINS).next().unwrap().trim_end()
    )
}

#[test]
fn the_wrappers_match_their_snapshots() {
    for (language, generate) in ["rust", "cpp", "python"].into_iter().zip(GENERATORS) {
        let [first, second] =
            [(); 2].map(|()| generate(&Wrapper::new("layer"), &layer("x", "rows", "y")).unwrap());
        assert!(first.files().eq(second.files()));
        insta::assert_snapshot!(language, summary(&first));
    }
}

#[test]
fn a_name_changes_no_line_break_and_brings_only_ascii() {
    let hostile = layer("\"\"\"\n*/ \\", "fn\r\u{202e}", "'{é}\0");
    for generate in GENERATORS {
        let [plain, hostile] = [&layer("x", "rows", "y"), &hostile]
            .map(|graph| generate(&Wrapper::new("layer"), graph).unwrap());
        assert_eq!(
            source(&plain).lines().count(),
            source(&hostile).lines().count()
        );
        assert!(
            source(&hostile)
                .bytes()
                .all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte))
        );
    }
}

#[test]
fn a_wrapper_name_that_is_not_plain_is_refused() {
    let graph = layer("x", "rows", "y");
    for name in ["", "../up", "two words", "a\"b", "9", "é", &"n".repeat(65)] {
        for generate in GENERATORS {
            let message = generate(&Wrapper::new(name), &graph)
                .unwrap_err()
                .to_string();
            assert!(
                message.starts_with(&format!("{name:?} cannot name a wrapper")),
                "{message}"
            );
        }
    }
    for name in ["class", "torch"] {
        let message = Wrapper::new(name).python(&graph).unwrap_err().to_string();
        assert!(message.contains("could not be imported"), "{message}");
    }
}

#[test]
fn writing_leaves_unchanged_files_alone_and_names_a_failure() {
    let folder = tempfile::tempdir().unwrap();
    let (nested, artifacts) = (
        folder.path().join("a/b"),
        Wrapper::new("layer").rust(&layer("x", "n", "y")).unwrap(),
    );
    artifacts.write(&nested).unwrap();
    let file = std::fs::File::options()
        .append(true)
        .open(nested.join("layer.rs"))
        .unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    artifacts.write(&nested).unwrap();
    assert_eq!(
        file.metadata().unwrap().modified().unwrap(),
        std::time::UNIX_EPOCH
    );
    let error = artifacts.write(nested.join("layer.rs")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io);
    assert!(error.to_string().contains("layer.rs"), "{error}");
}

#[test]
fn writing_replaces_a_generated_source_but_no_other() {
    let wrapper = Wrapper::new("layer");
    for generate in GENERATORS {
        let folder = tempfile::tempdir().unwrap();
        let [old, new] = ["x", "z"].map(|name| generate(&wrapper, &layer(name, "n", "y")).unwrap());
        let path = folder.path().join(new.files().last().unwrap().0);
        std::fs::write(&path, "mine").unwrap();
        let error = new.write(&folder).unwrap_err();
        assert!(error.to_string().contains("was not generated"), "{error}");
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "mine");

        std::fs::remove_file(&path).unwrap();
        old.write(&folder).unwrap();
        new.write(&folder).unwrap();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), source(&new));
    }
}

#[test]
fn files_that_are_read_at_run_time_differ_in_name_if_they_differ_at_all() {
    let loaded = |width: usize, scale: f32| {
        let graph = Graph::new();
        let x = graph.input("x", DataType::F32, (graph.symbol("rows"), width));
        graph.output(
            "y",
            (x * graph.constant(&[scale; 2], [2, 1, 1])).softmax(-1),
        );
        let artifacts = Wrapper::new("layer").python(&graph).unwrap();
        let names = artifacts.files().map(|(name, _)| name.to_owned());
        names.filter(|name| name != "layer.py").collect::<Vec<_>>()
    };
    let first = loaded(512, 1.0);
    assert_eq!(first.len(), 2);
    for other in [loaded(1024, 1.0), loaded(512, 2.0)] {
        assert!(other.iter().all(|name| !first.contains(name)));
    }
}

/// Gives each fragment as its own tag, its method's name and its argument.
struct Tagged(&'static str);

macro_rules! fragments {
    ($($method:ident($($argument:ident: $type:ty)?))*) => {$(
        fn $method(&self $(, $argument: $type)?) -> String {
            format!("<{} {}{}>", self.0, stringify!($method), String::new() $(+ &format!(" {}", $argument))?)
        }
    )*};
}

impl DeviceOpOverrides for Tagged {
    fragments! {
        import_get_raw_stream_as(name: &str) import_static_launcher_as(name: &str)
        define_kernel_binary_as(name: &str) set_device(index: u32) synchronize() device_guard(index: u32)
        cpp_device_guard() cpp_aoti_device_guard() cpp_stream_guard() cpp_aoti_stream_guard()
        cpp_get_stream_from_external() kernel_header() abi_compatible_header() kernel_driver()
        cpp_stream_type() aoti_get_stream() cpp_kernel_type() cpp_device_ptr()
    }
}

#[test]
fn a_second_device_replaces_all_device_specific_text() {
    overrides::register("toy", Tagged("old"));
    overrides::register("toy", Tagged("toy"));
    let (wrapper, graph) = (
        Wrapper::new("layer").device("toy", 3),
        layer("x", "rows", "y"),
    );
    let python = [
        "import_get_raw_stream_as get_raw_stream",
        "import_static_launcher_as _launcher",
        "define_kernel_binary_as _kernel_binary",
        "device_guard 3",
        "set_device 3",
        "synchronize",
    ];
    let cpp = [
        "abi_compatible_header",
        "kernel_driver",
        "cpp_kernel_type",
        "cpp_device_ptr",
        "cpp_aoti_device_guard",
        "cpp_stream_type",
        "aoti_get_stream",
    ];
    for (artifacts, fragments) in [
        (wrapper.python(&graph), &python[..]),
        (wrapper.cpp(&graph), &cpp[..]),
    ] {
        let source = source(&artifacts.unwrap()).replace(&artifacts::banner(), "");
        let source = source
            .replace(Script::header().trim_end(), "")
            .to_lowercase();
        for fragment in fragments {
            assert!(
                source.contains(&format!("<toy {fragment}>")),
                "{fragment} is not in:\n{source}"
            );
        }
        assert!(source.contains("\"toy:3\""));
        for word in ["xpu", "sycl", "level zero", "<old"] {
            assert!(!source.contains(word), "{word} is in:\n{source}");
        }
    }
}

#[test]
fn an_unknown_device_is_an_error_that_lists_the_known() {
    let error = Wrapper::new("layer")
        .device("tpu", 0)
        .cpp(&layer("x", "rows", "y"))
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(
        error.to_string().contains("\"tpu\"") && error.to_string().contains("\"xpu\""),
        "{error}"
    );
}

#[test]
fn only_rust_spells_uneven_padding() {
    let graph = Graph::new();
    let [x, weights] = ["x", "weights"].map(|name| graph.input(name, DataType::F32, [1, 1, 4]));
    graph.output(
        "y",
        x.conv(weights, &crate::ConvOptions::new().padding_ends([1], [2])),
    );
    let [rust, cpp, python] = GENERATORS.map(|generate| generate(&Wrapper::new("layer"), &graph));
    assert!(source(&rust.unwrap()).contains(".padding(&[1], &[2])"));
    for error in [cpp.unwrap_err(), python.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("conv with padding"), "{error}");
    }
}

#[test]
fn threads_share_the_registry() {
    let names = ["a", "b", "c", "d"];
    std::thread::scope(|scope| {
        names
            .map(|name| scope.spawn(move || overrides::register(name, Tagged(name))))
            .len()
    });
    for name in names {
        assert_eq!(
            overrides::get(name).unwrap().synchronize(),
            format!("<{name} synchronize>")
        );
    }
}

#[test]
fn a_plan_that_reads_past_a_tensor_of_symbolic_size_is_refused() {
    let mut plan = plan(&layer("x", "rows", "y"), Target::GPU).unwrap();
    assert!(Script::new("model", &plan).is_ok());
    // That is enough for up to two rows.
    for tensor in &mut plan.steps[0].needs {
        if tensor.elements.as_fixed().is_none() {
            tensor.elements = crate::size::Size::fixed(4);
        }
    }
    let error = Script::new("model", &plan).err().unwrap();
    assert!(error.to_string().contains("out of range"), "{error}");
}
