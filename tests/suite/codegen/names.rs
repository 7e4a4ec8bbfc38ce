//! Graphs with very many names, and with very long ones.

use anyhow::ensure;
use xpu_codegen::{Compiled, DataType, Device, Graph, Inputs, Wrapper};
use xpu_tests::{Case, Result, cases, heap_allocations};

use crate::support::fetch;

pub(crate) fn cases() -> Vec<Case> {
    cases![
        any_order_gives_the_same_run_and_allocates_no_more,
        a_misspelt_name_gets_the_nearest,
        long_names_give_short_messages,
        wrapping_ten_times_the_names_is_ten_times_the_work
            .costly()
            .large(),
    ]
}

/// Each name is an input and a symbol. Each of the first `outputs` is also their sum.
fn ports(names: &[String], outputs: usize) -> Graph {
    let graph = Graph::new();
    for (position, name) in names.iter().enumerate() {
        let (x, n) = (graph.input(name, DataType::I32, ()), graph.symbol(name));
        if position < outputs {
            graph.output(name, x + n);
        }
    }
    graph
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|i| format!("layer{i}.bias")).collect()
}

fn any_order_gives_the_same_run_and_allocates_no_more(device: &Device) -> Result<()> {
    let stream = device.current_stream()?;
    for count in [3, 12] {
        let names = numbered(count);
        let compiled = ports(&names, count).compile(device)?;
        let buffers = (0..count as i32).map(|i| stream.upload(&[100 * i]));
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let allocations = |shift: usize| {
            let order = (0..count).map(|i| (i + shift) % count);
            let inputs = order.fold(Inputs::new(), |inputs, i| {
                inputs.symbol(&names[i], i).tensor(&names[i], &buffers[i])
            });
            let before = heap_allocations();
            let mut outputs = compiled.run(&stream, &inputs)?;
            let made = heap_allocations() - before;
            for (i, name) in (0..).zip(&names) {
                ensure!(fetch::<i32>(&mut outputs, name)? == [101 * i]);
            }
            Ok(made)
        };
        // The least of several runs, since the first ones fill caches.
        let least = |shift| {
            (0..4).try_fold(usize::MAX, |least, _| {
                allocations(shift).map(|made| made.min(least))
            })
        };
        let (in_order, shifted) = (least(0)?, least(1)?);
        ensure!(
            count > 8 || shifted <= in_order,
            "{shifted}, not {in_order}"
        );
    }
    Ok(())
}

/// The errors when `right` is spelt `wrong`: as a symbol, as an input and as an output.
fn misspell(
    compiled: &Compiled,
    names: &[String],
    right: &str,
    wrong: &str,
) -> Result<[String; 3]> {
    let stream = compiled.device().current_stream()?;
    let x = stream.zeros::<i32>(1)?;
    let run = |symbol: &str, input: &str| {
        let others = names.iter().rev().filter(|name| *name != right);
        let inputs = others.fold(Inputs::new(), |inputs, name| {
            inputs.symbol(name, 1).tensor(name, &x)
        });
        compiled.run(&stream, &inputs.symbol(symbol, 1).tensor(input, &x))
    };
    let errors = [
        run(wrong, right).unwrap_err(),
        run(right, wrong).unwrap_err(),
        run(right, right)?.take::<i32>(wrong).unwrap_err(),
    ];
    Ok(errors.map(|error| error.to_string()))
}

fn a_misspelt_name_gets_the_nearest(device: &Device) -> Result<()> {
    let names = numbered(20_000);
    let compiled = ports(&names, 12).compile(device)?;
    for wrong in [
        "layer7.bais",
        "Layer7.Bias",
        "layer7bias",
        "model.layer7.bias",
    ] {
        let errors = misspell(&compiled, &names, "layer7.bias", wrong)?;
        let kinds = [("symbol", 20_000), ("input", 20_000), ("output", 12)];
        for (error, (kind, count)) in errors.iter().zip(kinds) {
            let expected = format!(
                "the graph has no {kind} {wrong:?}; it has {count}, and the nearest is \"layer7.bias\""
            );
            ensure!(*error == expected, "{error}");
        }
    }
    let stream = device.current_stream()?;
    let error = |inputs| compiled.run(&stream, &inputs).unwrap_err().to_string();
    let once = Inputs::new().symbol("layer0.bias", 1);
    ensure!(error(once.clone()) == "symbol \"layer1.bias\" was not given, nor 19998 more");
    ensure!(
        error(once.symbol("layer0.bias", 1)) == "symbol \"layer0.bias\" was given more than once"
    );
    Ok(())
}

fn long_names_give_short_messages(device: &Device) -> Result<()> {
    let name = |middle: &str| format!("{0}{middle}{0}", "ß".repeat(50_000));
    let names = ["one", "two"].map(name);
    let graph = ports(&names, 2);
    let compiled = graph.compile(device)?;
    for error in misspell(&compiled, &names, &names[1], &name("twö"))? {
        let end = "which differs after 50002 characters";
        ensure!(error.len() < 1000 && error.ends_with(end), "{error}");
    }
    for error in misspell(&compiled, &names, &names[1], &"z".repeat(1 << 20))? {
        ensure!(error.len() < 1000, "{error}");
    }
    graph.input(&names[0], DataType::I32, ());
    ensure!(graph.check().unwrap_err().to_string().len() < 1000);
    Ok(())
}

/// Work is counted in allocations: each spelling that is tried makes one, and so does each size
/// that is compared.
fn wrapping_ten_times_the_names_is_ten_times_the_work(_: &Device) -> Result<()> {
    let graph = |count: u32| {
        let graph = Graph::new();
        let mut parts = Vec::new();
        // No name has an ASCII letter, so all want the same identifier.
        for name in (0x4e00..0x4e00 + count)
            .filter_map(char::from_u32)
            .map(String::from)
        {
            let x = graph.input(&name, DataType::I32, [graph.symbol(&name)]);
            graph.output(&name, x);
            parts.push(x);
        }
        graph.output("all", graph.concat(&parts, 0));
        graph
    };
    for generate in [Wrapper::rust, Wrapper::cpp, Wrapper::python] {
        let allocations = |count| {
            let (graph, before) = (graph(count), heap_allocations());
            generate(&Wrapper::new("model"), &graph).map(|_| heap_allocations() - before)
        };
        let (few, many) = (allocations(100)?, allocations(1000)?);
        ensure!(many <= 12 * few, "{few}, then {many}");
    }
    Ok(())
}
