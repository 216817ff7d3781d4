//! Applies the layout rules to this workspace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use germline_structure::cycles;
use germline_structure::module::{Crate, parse_crate};

/// Every library and program, by its root file.
fn crates() -> Result<BTreeMap<PathBuf, Crate>> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut packages = Vec::from(["operator", "e2e", "benches", "structure"].map(PathBuf::from));
    for entry in workspace.join("operator").read_dir()? {
        packages.push(Path::new("operator").join(entry?.file_name()));
    }
    let read = |file: &Path| std::fs::read_to_string(workspace.join(file)).ok();
    let roots = packages.iter().flat_map(|package| ["src/lib.rs", "src/main.rs"].map(|root| package.join(root)));
    roots.filter(|root| read(root).is_some()).map(|root| Ok((root.clone(), parse_crate(&root, &read)?))).collect()
}

fn assert_none(problems: impl Iterator<Item = String>) {
    let problems = Vec::from_iter(problems);
    assert!(problems.is_empty(), "\n{}\n", problems.join("\n"));
}

#[test]
fn no_modules_import_each_other_in_a_circle() -> Result<()> {
    assert_none(crates()?.iter().flat_map(|(root, modules)| {
        cycles::find(modules).into_iter().map(move |cycle| format!("cycle in {}: {}", root.display(), cycle.join(", ")))
    }));
    Ok(())
}

#[test]
fn one_name_is_one_type() -> Result<()> {
    let mut definers = BTreeMap::<String, Vec<String>>::new();
    for module in crates()?.into_values().flat_map(Crate::into_values) {
        for name in module.types {
            definers.entry(name).or_default().push(module.file.display().to_string());
        }
    }
    let repeated = definers.into_iter().filter(|(_, files)| files.len() > 1);
    assert_none(repeated.map(|(name, files)| format!("{name} is defined in {}", files.join(", "))));
    Ok(())
}

#[test]
fn every_file_opens_with_a_comment() -> Result<()> {
    let bare = crates()?.into_values().flat_map(Crate::into_values).filter(|module| !module.has_opening_comment);
    assert_none(bare.map(|module| format!("{} has no opening comment", module.file.display())));
    Ok(())
}
