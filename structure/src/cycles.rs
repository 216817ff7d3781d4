//! Finds files and folders that import each other in a circle.

use std::collections::BTreeSet;

use petgraph::graphmap::DiGraphMap;

use crate::module::{Crate, ItemPath};

/// Each cycle's members, as module paths. A folder counts as one member beside its siblings.
pub fn find(modules: &Crate) -> BTreeSet<Vec<String>> {
    let (mut files, mut siblings) = (DiGraphMap::<&[String], ()>::new(), DiGraphMap::<&[String], ()>::new());
    for (from, module) in modules {
        for to in module.paths.iter().filter_map(|path| definer(modules, from, path)) {
            files.add_edge(from, to, ());
            let common = from.iter().zip(to).take_while(|(a, b)| a == b).count();
            if let (Some(from), Some(to)) = (from.get(..=common), to.get(..=common)) {
                siblings.add_edge(from, to, ());
            }
        }
    }
    let name = |path: &[String]| if path.is_empty() { "crate".into() } else { path.join("::") };
    let components = [files, siblings].into_iter().flat_map(|graph| petgraph::algo::tarjan_scc(&graph));
    let cycles = components.filter(|members| members.len() > 1);
    cycles.map(|members| members.into_iter().map(name).collect::<BTreeSet<_>>().into_iter().collect()).collect()
}

/// The module that defines what `path` names in the module `from`, following re-exports. `None` for other crates.
fn definer<'a>(modules: &'a Crate, from: &[String], path: &[String]) -> Option<&'a ItemPath> {
    let (here, module) = modules.get_key_value(from)?;
    let Some((name, rest)) = path.split_first() else { return Some(here) };
    let child = [from, std::slice::from_ref(name)].concat();
    match name.as_str() {
        "crate" => definer(modules, &[], rest),
        "self" => definer(modules, from, rest),
        "super" => definer(modules, from.split_last()?.1, rest),
        _ if modules.contains_key(&child) => definer(modules, &child, rest),
        _ if module.items.contains(name) => Some(here),
        _ => module.imports.iter().find_map(|(bound, target)| {
            let is_own = |first: &String| {
                ["crate", "self", "super"].contains(&first.as_str())
                    || modules.contains_key(&[from, std::slice::from_ref(first)].concat())
            };
            match bound.as_str() {
                _ if !target.first().is_some_and(is_own) => None,
                "*" => definer(modules, from, target).filter(|source| modules[*source].items.contains(name)),
                _ if bound == name => definer(modules, from, &[target, rest].concat()),
                _ => None,
            }
        }),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::module::parse_crate;

    fn cycles(files: &[(&str, &str)]) -> Vec<String> {
        let read = |path: &Path| files.iter().find(|(name, _)| Path::new(name) == path).map(|(_, text)| (*text).into());
        super::find(&parse_crate(Path::new("lib.rs"), &read).unwrap()).iter().map(|cycle| cycle.join(" ")).collect()
    }

    #[test]
    fn a_cycle_is_found_through_a_reexport_or_a_macro() {
        let root = ("lib.rs", "mod a; mod b; pub use a::*;");
        let a = ("a.rs", "pub struct A(crate::b::B);");
        assert_eq!(cycles(&[root, a, ("b.rs", "use crate::A; pub struct B(A);")]), ["a b"]);
        assert_eq!(cycles(&[root, a, ("b.rs", "pub struct B; fn f() { dbg!(super::a::A); }")]), ["a b"]);
        assert!(cycles(&[root, a, ("b.rs", "pub struct B; #[cfg(test)] mod tests { use crate::A; }")]).is_empty());
    }

    #[test]
    fn a_child_may_not_use_a_parent_that_uses_it() {
        let files = [("lib.rs", "mod a; struct Root(a::A);"), ("a.rs", "pub struct A(crate::Root);")];
        assert_eq!(cycles(&files), ["a crate"]);
    }

    #[test]
    fn folders_may_not_use_each_other_even_if_their_files_do_not() {
        let files = [
            ("lib.rs", "mod a; mod b;"),
            ("a/mod.rs", "pub mod low; pub mod high;"),
            ("a/low.rs", "pub struct Low;"),
            ("a/high.rs", "use crate::b::B;"),
            ("b.rs", "pub struct B(crate::a::low::Low);"),
        ];
        assert_eq!(cycles(&files), ["a b"]);
    }
}
