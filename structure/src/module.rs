//! Parses a crate into its modules: what each one defines, and which paths it names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, UseTree};

/// A path from the crate's root, such as `["pool", "queue"]`.
pub type ItemPath = Vec<String>;

/// One source file. Test modules are left out, since a test may use any part of its crate.
#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    pub has_opening_comment: bool,
    /// The structs, enums, traits and type aliases that it defines.
    pub types: Vec<String>,
    /// The names of all items that it defines.
    pub items: Vec<String>,
    /// What its `use` declarations bind, by name. A glob has the name `*`.
    pub imports: Vec<(String, ItemPath)>,
    /// Every path that it names, as written.
    pub paths: Vec<ItemPath>,
}

pub type Crate = BTreeMap<ItemPath, Module>;

/// Reads the crate whose root file is `root`.
pub fn parse_crate(root: &Path, read: &impl Fn(&Path) -> Option<String>) -> Result<Crate> {
    let mut modules = Crate::new();
    let mut pending = vec![(ItemPath::new(), root.to_owned())];
    while let Some((path, file)) = pending.pop() {
        let text = read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let syntax = syn::parse_file(&text).with_context(|| format!("cannot parse {}", file.display()))?;
        for item in &syntax.items {
            let Item::Mod(child) = item else { continue };
            if child.content.is_some() || is_test(&child.attrs) {
                continue;
            }
            let path = [&path[..], &[child.ident.to_string()]].concat();
            let base = root.with_file_name(path.join("/"));
            let file = Some(base.with_extension("rs")).filter(|file| read(file).is_some());
            pending.push((path, file.unwrap_or(base.join("mod.rs"))));
        }
        let mut module = Module { file, has_opening_comment: text.starts_with("//!"), ..Module::default() };
        module.visit_file(&syntax);
        modules.insert(path, module);
    }
    Ok(modules)
}

fn is_test(attributes: &[syn::Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let join = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        let (name, path) = match tree {
            UseTree::Path(path) => return self.add_use(&join(&path.ident), &path.tree),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.add_use(prefix, tree)),
            UseTree::Name(name) if name.ident == "self" => (prefix.last().cloned().unwrap_or_default(), prefix.into()),
            UseTree::Name(name) => (name.ident.to_string(), join(&name.ident)),
            UseTree::Rename(rename) => (rename.rename.to_string(), join(&rename.ident)),
            UseTree::Glob(_) => ("*".into(), prefix.into()),
        };
        self.paths.push(path.clone());
        self.imports.push((name, path));
    }

    /// A macro's arguments have no syntax tree, so this takes each run of `name::name` as a path.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (ItemPath::new(), 0);
        for token in tokens {
            if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
                colons += 1;
                continue;
            }
            if colons != 2 || !matches!(token, TokenTree::Ident(_)) {
                self.paths.extend(Some(std::mem::take(&mut path)).filter(|path| path.len() > 1));
            }
            colons = 0;
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                _ => {}
            }
        }
        self.paths.extend(Some(path).filter(|path| path.len() > 1));
    }
}

impl<'ast> Visit<'ast> for Module {
    fn visit_item(&mut self, item: &'ast Item) {
        let (name, is_type) = match item {
            Item::Mod(module) if is_test(&module.attrs) => return,
            Item::Use(declaration) => return self.add_use(&[], &declaration.tree),
            Item::Struct(item) => (&item.ident, true),
            Item::Enum(item) => (&item.ident, true),
            Item::Trait(item) => (&item.ident, true),
            Item::Type(item) => (&item.ident, true),
            Item::Fn(item) => (&item.sig.ident, false),
            Item::Const(item) => (&item.ident, false),
            Item::Static(item) => (&item.ident, false),
            _ => return visit::visit_item(self, item),
        };
        self.items.push(name.to_string());
        self.types.extend(is_type.then(|| name.to_string()));
        visit::visit_item(self, item);
    }

    fn visit_visibility(&mut self, _: &'ast syn::Visibility) {}

    fn visit_path(&mut self, path: &'ast syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, invocation: &'ast syn::Macro) {
        self.add_tokens(invocation.tokens.clone());
    }
}
