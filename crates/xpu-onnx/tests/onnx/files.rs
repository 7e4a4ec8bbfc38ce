//! Loading: external data, functions, and files that must be refused.

use std::fs;

use xpu_onnx::ErrorKind::{InvalidInput, InvalidModel, Io, TooLarge, Unsupported};
use xpu_onnx::{Device, MAX_OPSET, Model, Options};
use xpu_tests::{Case, Result, cases, heap_peak};

use crate::net::{BOOL, DOUBLE, FLOAT, Message, Net, assert_fails, counting, floats, header, y_of};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_cut_off_or_garbage_file_is_refused,
        a_broken_graph_is_refused_with_its_cause,
        nodes_may_come_in_any_order_and_unused_ones_may_be_unknown,
        everything_unsupported_is_named_at_once,
        nesting_and_inlining_have_limits,
        functions_take_attributes_and_call_each_other,
        external_data_is_read_from_the_models_folder_alone,
        weights_are_not_kept_on_the_host,
    ]
}

fn with_x() -> Net {
    Net::new().input("x", FLOAT, "n").outputs("y")
}

fn a_cut_off_or_garbage_file_is_refused(_: &Device) -> Result<()> {
    let file = with_x().nodes("y = Add x 1.5").file();
    for len in 0..file.len() {
        assert_fails(
            Model::from_bytes(file[..len].to_vec()),
            InvalidModel,
            &["cut off"],
        );
    }
    assert_fails(
        Model::from_bytes("<html>Not found</html>"),
        InvalidModel,
        &["not ONNX"],
    );
    assert_fails(
        Model::from_bytes("version https://git-lfs.github.com/spec/v1\n"),
        InvalidModel,
        &["git lfs pull"],
    );
    let folder = tempfile::tempdir()?;
    assert_fails(Model::load(folder.path()), Io, &["is not a file"]);
    assert_fails(
        Model::load(folder.path().join("absent.onnx")),
        Io,
        &["absent.onnx"],
    );
    Ok(())
}

fn a_broken_graph_is_refused_with_its_cause(_: &Device) -> Result<()> {
    let with_w = |w| with_x().initializer(w).nodes("y = Add x w");
    for (net, kind, cause) in [
        (
            with_x().nodes("y = Add x z; z = Neg y"),
            InvalidModel,
            "cycle",
        ),
        (
            with_x().nodes("y = Neg x; a = Neg a"),
            InvalidModel,
            "cycle through node \"a\"",
        ),
        (
            with_x().nodes("y = Add x z"),
            InvalidModel,
            "nothing defines the value \"z\"",
        ),
        (
            with_x().nodes("y = Neg x; y = Abs x"),
            InvalidModel,
            "\"y\" is defined twice",
        ),
        (
            with_w(floats("w", &[3], &[1.0])),
            InvalidModel,
            "takes 12 bytes, but its data has 4",
        ),
        (
            with_w(floats("w", &[1 << 40], &[])),
            InvalidModel,
            "its data has 0",
        ),
        (with_w(floats("w", &[-1], &[])), InvalidModel, "negative"),
        (
            with_w(floats("w", &[1 << 40, 1 << 40, 0], &[])),
            TooLarge,
            "elements",
        ),
        (
            with_w(floats("w", &[1; 9], &[1.0])),
            TooLarge,
            "at most 8 axes",
        ),
    ] {
        assert_fails(net.load(), kind, &[cause]);
    }
    let mismatched = Net::new()
        .input("x", FLOAT, "3")
        .outputs("y")
        .nodes("y = Add x [1.0,2.0]");
    let cause = "Add node \"y\": shapes [3] and [2] do not broadcast";
    assert_fails(
        mismatched.load()?.plan(&Options::new()),
        InvalidModel,
        &[cause],
    );
    Ok(())
}

fn nodes_may_come_in_any_order_and_unused_ones_may_be_unknown(device: &Device) -> Result<()> {
    let net = with_x()
        .initializer(header("idle", DOUBLE, &[0]))
        .nodes("y = Mul z 2.0; unused = Mystery x; z = Add x 1.0");
    assert_eq!(
        y_of::<f32, f32>(&net.compile(device)?, &[1.0, 2.0], &[2])?.1,
        [4.0, 6.0]
    );
    Ok(())
}

fn everything_unsupported_is_named_at_once(device: &Device) -> Result<()> {
    let net = (with_x()
        .input("wide", DOUBLE, "1")
        .initializer(header("w", DOUBLE, &[0])))
    .nodes("a = Mystery x w; b = Relu a colour=3; c = Pad b [0,0] mode=fold; y = Cast c to=11");
    let model = net.load()?;
    let causes = [
        "input \"wide\": the type double is not supported",
        "tensor \"w\": the type double",
        "Mystery node \"a\": the operator is not supported",
        "Relu node \"b\": attribute \"colour\" is not supported",
        "Pad node \"c\": attribute mode is \"fold\"",
        "Cast node \"y\": attribute to: the type double",
    ];
    assert_eq!(model.unsupported().len(), causes.len());
    assert_fails(model.compile(device), Unsupported, &causes);
    let future = with_x().nodes("y = Neg x").opset(MAX_OPSET + 1);
    assert_fails(future.compile(device), Unsupported, &["is newer than"]);
    Ok(())
}

fn nesting_and_inlining_have_limits(_: &Device) -> Result<()> {
    let nested = |depth: usize| {
        let innermost = Net::new().outputs("x");
        let wrap = |inner: Net, level| {
            let arms = [
                ("then_branch", inner),
                ("else_branch", Net::new().outputs("x")),
            ];
            let name = format!("y{level}");
            Net::new()
                .outputs(&name)
                .holding(&format!("{name} = If c"), &arms)
        };
        (0..depth)
            .fold(innermost, wrap)
            .input("x", FLOAT, "1")
            .input("c", BOOL, "")
    };
    nested(32).load()?.plan(&Options::new())?;
    assert_fails(nested(33).load(), TooLarge, &["nest more than 32 deep"]);
    let recursive = with_x()
        .function("F", "y = local.F x", &[])
        .nodes("y = local.F x");
    assert_fails(recursive.load(), TooLarge, &["calls itself"]);

    // Each level calls the one below twice, which makes 2^30 nodes.
    let doubling = (1..=30).fold(with_x().function("F0", "y = Neg x", &[]), |net, level| {
        let call = format!("local.F{}", level - 1);
        net.function(
            &format!("F{level}"),
            &format!("a = {call} x; y = {call} a"),
            &[],
        )
    });
    let (refused, peak) = heap_peak(|| doubling.nodes("y = local.F30 x").load());
    assert_fails(refused, TooLarge, &["over 200000 nodes"]);
    assert!(peak < 64 << 20, "{peak}");
    Ok(())
}

fn functions_take_attributes_and_call_each_other(device: &Device) -> Result<()> {
    let net = with_x()
        .function("Leak", "y = LeakyRelu x alpha=@slope", &["slope=0.5"])
        .function(
            "Twice",
            "a = local.Leak x slope=@first; y = local.Leak a",
            &[],
        )
        .nodes("y = local.Twice x first=0.25");
    assert_eq!(
        net.load()?.operators().collect::<Vec<_>>(),
        [("LeakyRelu", 2)]
    );
    assert_eq!(
        y_of::<f32, f32>(&net.compile(device)?, &[-8.0, 3.0], &[2])?.1,
        [-1.0, 3.0]
    );
    Ok(())
}

fn external_data_is_read_from_the_models_folder_alone(device: &Device) -> Result<()> {
    let outer = tempfile::tempdir()?;
    let (folder, secret) = (outer.path().join("model"), outer.path().join("other.bin"));
    fs::create_dir_all(folder.join("data"))?;
    let data = bytemuck::cast_slice(&counting(102)).to_vec();
    fs::write(folder.join("data/w.bin"), &data)?;
    fs::write(&secret, &data)?;
    let net = |location: &str, offset: &str| {
        let entry = |key, value| Message::default().bytes(1, key).bytes(2, value);
        let w = header("w", FLOAT, &[100]).number(14, 1);
        let w = w
            .bytes(13, entry("location", location))
            .bytes(13, entry("offset", offset));
        with_x().initializer(w).nodes("y = Add x w")
    };
    let load = |location: &str, offset: &str| {
        fs::write(folder.join("model.onnx"), net(location, offset).file()).unwrap();
        Model::load(folder.join("model.onnx"))
    };
    let model = load("./data/w.bin", "8")?.compile(device)?;
    assert_eq!(
        y_of::<f32, f32>(&model, &[0.0; 100], &[100])?.1,
        counting(102)[2..]
    );

    assert_fails(
        load("data/w.bin", "12"),
        InvalidModel,
        &["its data has 396"],
    );
    assert_fails(load("data/w.bin", "-4"), InvalidModel, &["is no size"]);
    assert_fails(load("absent.bin", "0"), Io, &["absent.bin"]);
    assert_fails(
        net("data/w.bin", "0").load(),
        InvalidInput,
        &["from its path"],
    );
    let mut outside = vec![
        "../other.bin",
        "data/../../other.bin",
        secret.to_str().unwrap(),
    ];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&secret, folder.join("link.bin"))?;
        outside.push("link.bin");
    }
    for location in outside {
        assert_fails(
            load(location, "0"),
            InvalidModel,
            &["outside the model's folder"],
        );
    }
    Ok(())
}

fn weights_are_not_kept_on_the_host(device: &Device) -> Result<()> {
    const BYTES: usize = 32 << 20;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.onnx");
    let w = floats("w", &[BYTES as i64 / 8, 2], &counting(BYTES / 4));
    let net = Net::new()
        .input("x", crate::net::INT64, "")
        .outputs("y")
        .initializer(w);
    fs::write(&path, net.nodes("y = Gather w x").file())?;

    // A second model would pass the bound if the first had kept the file's contents.
    let (models, peak) = heap_peak(|| [(); 2].map(|()| Model::load(&path)));
    assert!(peak < BYTES + BYTES / 8, "{peak}");
    let [first, second] = models;
    let (compiled, peak) = heap_peak(|| first?.compile(device));
    assert!(peak < BYTES / 4, "{peak}");
    assert_eq!(
        y_of::<i64, f32>(&compiled?, &[-1], &[])?.1,
        [BYTES / 4 - 2, BYTES / 4 - 1].map(|n| n as f32)
    );

    fs::write(&path, "another model")?;
    assert_fails(
        second?.compile(device),
        Io,
        &["has changed since it was loaded"],
    );
    Ok(())
}
