//! `cargo xtask xe`: what Intel's compiler makes of the kernels that the benchmark and the examples
//! run, or of those of ONNX models. `docs/intel.md` says how to read it.

mod bounds;
mod family;
mod filter;
mod instruction;
mod kernel;
mod loops;
mod models;
mod rows;
mod table;

use std::path::Path;
use std::sync::Mutex;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use self::family::{FAMILIES, Family};
use self::filter::Filter;
use self::kernel::Kernel;
use self::models::Models;
use self::rows::Rows;
use crate::environment::Environment;
use crate::paths;
use crate::process::Build;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Families, parts of rows' names or parts of kernels' names, as in `bmg,hgemm`
    #[arg(value_delimiter = ',')]
    filter: Vec<String>,
    #[command(flatten)]
    models: Models,
}

/// Prints the kernels that the filter selects, and fails if one of them breaks a bound.
pub(crate) fn run(Arguments { filter, models }: &Arguments) -> Result<()> {
    let caches = paths::target().join("cache");
    let outcome = match models.is_empty() {
        true => survey_rows(filter, &rows::build()?, &caches, true)?,
        false => survey_models(filter, models, &caches)?,
    };
    print!("{}", outcome.tables);
    outcome.verdict()
}

/// The same without a filter, with the tables in `scratch`, whose kernel caches it shares. Unless it
/// is `full`, it builds fewer rows: see [`is_surveyed`].
pub(crate) fn check(build: &Build, scratch: &Path, full: bool) -> Result<()> {
    let outcome = survey_rows(&[], build, &scratch.join("cache"), full)?;
    fs::write(scratch.join("xe.log"), &outcome.tables)?;
    outcome.verdict()
}

#[derive(Default)]
struct Outcome {
    tables: String,
    broken_bounds: Vec<String>,
}

impl Outcome {
    fn verdict(self) -> Result<()> {
        let broken = self.broken_bounds;
        ensure!(broken.is_empty(), "out of bounds:\n{}", broken.join("\n"));
        Ok(())
    }
}

fn survey_rows(terms: &[String], build: &Build, caches: &Path, full: bool) -> Result<Outcome> {
    let rows = Rows::list(build, &FAMILIES[0].environment(build, caches)?)?;
    survey(terms, &rows.names(), true, |family, filter| {
        let is_wanted = |row: &str| {
            filter.runs(row) && (filter.names_families() || is_surveyed(family, row, full))
        };
        kernels_of(family, &rows, is_wanted, family.environment(build, caches)?)
    })
}

/// Whether `row` is built for `family` when no filter names the families.
fn is_surveyed(family: &Family, row: &str, full: bool) -> bool {
    let is_field = row.starts_with("field-");
    match family.name {
        _ if bounds::is_xmx(row) => true,
        // These two stand for the GPUs of each register size.
        "bmg" => true,
        "dg2" => full || !is_field,
        // Without the OpenCL twin only the choice of XMX is in doubt.
        _ => full && family.has_twin && !is_field,
    }
}

fn survey_models(terms: &[String], models: &Models, caches: &Path) -> Result<Outcome> {
    let (build, rows) = (models::build()?, models.rows());
    let rows: Vec<_> = rows.iter().map(String::as_str).collect();
    survey(terms, &rows, false, |family, filter| {
        // The twin changes only whether XMX is found, which the benchmark's rows show.
        if !family.has_twin && !filter.names_families() {
            return Ok(Vec::new());
        }
        let environment = family.environment(&build, caches)?;
        models.kernels(&build, &family.folder(), environment, |row| {
            filter.runs(row)
        })
    })
}

/// With `has_xmx_rows`, the rows that must use XMX are looked for, and may not be missing.
fn survey(
    terms: &[String],
    rows: &[&str],
    has_xmx_rows: bool,
    kernels_of: impl Fn(&Family, &Filter) -> Result<Vec<Kernel>> + Sync,
) -> Result<Outcome> {
    let filter = Filter::new(terms, rows)?;
    let families = filter.families();
    let found = in_parallel(&families, |family| {
        let folder = family.folder();
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        kernels_of(family, &filter).with_context(|| format!("on {}", family.name))
    })?;
    let kernel_names = found.iter().flatten().map(|kernel| kernel.name.as_str());
    filter.ensure_kernels_exist(&kernel_names.collect::<Vec<_>>(), rows)?;

    let mut outcome = Outcome::default();
    for (family, mut kernels) in families.into_iter().zip(found) {
        kernels.retain(|kernel| filter.shows(&kernel.name, &kernel.rows));
        let is_selected = |row: &str| has_xmx_rows && filter.shows_all_of(row);
        let broken = bounds::broken(family, &kernels, is_selected);
        outcome.broken_bounds.extend(broken);
        if !kernels.is_empty() {
            outcome.tables += &table::of(family, &kernels);
        }
    }
    ensure!(
        !outcome.tables.is_empty(),
        "those rows launch no kernel: {}",
        terms.join(",")
    );
    Ok(outcome)
}

/// Runs the rows as on `family`, and reads each kernel that they launch.
fn kernels_of(
    family: &Family,
    rows: &Rows,
    is_wanted: impl Fn(&str) -> bool,
    mut environment: Environment,
) -> Result<Vec<Kernel>> {
    environment.set("XPU_DUMP_DIR", family.folder());
    let launches = rows.run(&environment, is_wanted)?;

    let mut kernels = Vec::<Kernel>::new();
    for launch in launches {
        let is_same = |known: &Kernel| known.name == launch.kernel && known.binary == launch.binary;
        match kernels.iter_mut().find(|known| is_same(known)) {
            Some(known) if known.rows.contains(&launch.row) => {}
            Some(known) => known.rows.push(launch.row),
            None => kernels.push(Kernel::read(launch, &environment)?),
        }
    }
    Ok(kernels)
}

/// The results of `work`, in the order of `items`, or its first error.
fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.iter().zip(&mut results));
    let next = || queue.lock().expect("taking an item does not panic").next();
    let workers = thread::available_parallelism()?.get().min(4);
    thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| {
                while let Some((item, result)) = next() {
                    if result.insert(work(item)).is_err() {
                        // The other items would most likely fail in the same way.
                        while next().is_some() {}
                    }
                }
            });
        }
    });
    results.into_iter().flatten().collect()
}
