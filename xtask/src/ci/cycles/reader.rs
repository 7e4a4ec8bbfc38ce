//! Reads a crate's source with `syn`, and lists its modules and the paths written in each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, mem};

use anyhow::{Context, Error, Result};
use proc_macro2::{Group, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::discouraged::Speculative;
use syn::parse::{ParseStream, Parser};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ExprLit, Ident, Item, Lit, Meta, Token, UseTree};

/// The segments of a path.
pub(super) type Name = Vec<String>;

/// What a crate's source says, without its code under `#[cfg(test)]`.
#[derive(Default)]
pub(super) struct Outline {
    /// Every module, named from the crate's root.
    pub(super) modules: BTreeSet<Name>,
    /// Each name that a `use` binds, from the crate's root, with the path as that `use` writes it.
    pub(super) imports: BTreeMap<Name, Name>,
    /// Pairs of a module and a path that is written in it.
    pub(super) mentions: Vec<(Name, Name)>,
}

/// Outlines the crate whose root file is `root`.
pub(super) fn read(root: &Path) -> Result<Outline> {
    let mut reader = Reader::default();
    reader.read_file(root, Vec::new(), root.with_file_name(""));
    reader.failure.map_or(Ok(reader.outline), Err)
}

pub(super) fn join(module: &[String], name: &str) -> Name {
    [module, &[name.to_owned()]].concat()
}

#[derive(Default)]
struct Reader {
    outline: Outline,
    place: Place,
    /// Whether the node being visited is under `#[cfg(test)]`.
    is_in_test: bool,
    /// A visitor cannot return an error, so the first one waits here.
    failure: Option<Error>,
}

/// The module being read.
#[derive(Default)]
struct Place {
    module: Name,
    /// Where `mod child;` finds its file.
    children: PathBuf,
    /// What the `#[path]` of a child is relative to.
    path_base: PathBuf,
}

impl Reader {
    fn read_file(&mut self, file: &Path, module: Name, children: PathBuf) {
        let parse = || anyhow::Ok(syn::parse_file(&fs::read_to_string(file)?)?);
        let place = Place {
            module,
            children,
            path_base: file.with_file_name(""),
        };
        match parse().with_context(|| format!("cannot read {}", file.display())) {
            Ok(syntax) => self.within(place, |reader| reader.visit_file(&syntax)),
            Err(error) => drop(self.failure.get_or_insert(error)),
        }
    }

    fn within(&mut self, place: Place, visit: impl FnOnce(&mut Self)) {
        self.outline.modules.insert(place.module.clone());
        let outer = mem::replace(&mut self.place, place);
        visit(self);
        self.place = outer;
    }

    fn mention(&mut self, path: Name) {
        if !self.is_in_test {
            let module = self.place.module.clone();
            self.outline.mentions.push((module, path));
        }
    }

    /// Records each leaf of the tree in `use prefix::tree`.
    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        let extended = |ident: &Ident| match text(ident).as_str() {
            "self" => prefix.to_vec(),
            segment => join(prefix, segment),
        };
        let (path, alias) = match tree {
            UseTree::Path(step) => return self.import(&extended(&step.ident), &step.tree),
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.import(prefix, tree));
            }
            UseTree::Glob(_) => return self.mention(prefix.to_vec()),
            UseTree::Name(leaf) => (extended(&leaf.ident), None),
            UseTree::Rename(leaf) => (extended(&leaf.ident), Some(text(&leaf.rename))),
        };
        if let Some(bound) = alias.as_ref().or(path.last()) {
            let bound = join(&self.place.module, bound);
            self.outline.imports.insert(bound, path.clone());
        }
        self.mention(path);
    }

    /// A macro's input has no fixed grammar, so this picks out whatever is an item or a path.
    fn search_macro_input(&mut self, input: ParseStream<'_>) -> syn::Result<()> {
        while !input.is_empty() {
            if let Some(item) = take_item(input) {
                self.visit_item(&item);
            } else if input.peek(Ident::peek_any) && input.peek2(Token![::]) {
                let mut path = vec![text(&Ident::parse_any(input)?)];
                while input.parse::<Option<Token![::]>>()?.is_some() && input.peek(Ident::peek_any)
                {
                    path.push(text(&Ident::parse_any(input)?));
                }
                self.mention(path);
            } else if let TokenTree::Group(group) = input.parse()? {
                self.visit_token_stream(&group.stream());
            }
        }
        Ok(())
    }
}

/// Ends the effect of a `#[cfg(test)]` with the node that carries it. `syn` visits a node's
/// attributes before the rest of it, so `visit_attribute` has turned the flag on in time.
macro_rules! scope_of_cfg_test {
    ($($method:ident($node:ident)),* $(,)?) => {$(
        fn $method(&mut self, node: &syn::$node) {
            let outer = self.is_in_test;
            visit::$method(self, node);
            self.is_in_test = outer;
        }
    )*};
}

impl Visit<'_> for Reader {
    scope_of_cfg_test!(
        visit_arm(Arm),
        visit_expr(Expr),
        visit_field(Field),
        visit_field_pat(FieldPat),
        visit_field_value(FieldValue),
        visit_fn_arg(FnArg),
        visit_foreign_item(ForeignItem),
        visit_generic_param(GenericParam),
        visit_impl_item(ImplItem),
        visit_item(Item),
        visit_pat(Pat),
        visit_stmt(Stmt),
        visit_trait_item(TraitItem),
        visit_variant(Variant),
    );

    fn visit_attribute(&mut self, attribute: &Attribute) {
        self.is_in_test |= is_cfg_test(attribute);
        visit::visit_attribute(self, attribute);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if self.is_in_test || item.attrs.iter().any(is_cfg_test) {
            return;
        }
        let name = text(&item.ident);
        let module = join(&self.place.module, &name);
        let folder = self.place.children.join(&name);
        if item.content.is_some() {
            let place = Place {
                module,
                children: folder.clone(),
                path_base: folder,
            };
            self.within(place, |reader| visit::visit_item_mod(reader, item));
        } else if let Some(path) = item.attrs.iter().find_map(path_attribute) {
            let file = self.place.path_base.join(path);
            self.read_file(&file, module, file.with_file_name(""));
        } else {
            // Only a macro's `mod $name;` has neither file.
            let files = [folder.with_extension("rs"), folder.join("mod.rs")];
            if let Some(file) = files.iter().find(|file| file.exists()) {
                self.read_file(file, module, folder);
            }
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !self.is_in_test && !item.attrs.iter().any(is_cfg_test) {
            self.import(&[], &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A lone name is local, or was counted at its `use`.
        if path.segments.len() > 1 {
            self.mention(path.segments.iter().map(|part| text(&part.ident)).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let search = |input: ParseStream<'_>| self.search_macro_input(input);
        if let Err(error) = search.parse2(without_dollars(tokens.clone())) {
            let module = self.place.module.join("::");
            let error = Error::new(error).context(format!("in a macro of crate::{module}"));
            self.failure.get_or_insert(error);
        }
    }
}

/// Consumes the item that `input` starts with, if `syn` understands all of it.
fn take_item(input: ParseStream<'_>) -> Option<Item> {
    // The first parse only finds the end, since a fork overlooks stray tokens inside brackets.
    let end = input.fork();
    end.parse::<Item>().ok()?;
    let (rest, mut tokens) = (input.fork(), TokenStream::new());
    while rest.cursor() < end.cursor() {
        tokens.extend([rest.parse::<TokenTree>().ok()?]);
    }
    // A verbatim item, such as `fn f();`, is tokens again, and searching those would never end.
    let item = syn::parse2(tokens)
        .ok()
        .filter(|item| !matches!(item, Item::Verbatim(_)))?;
    input.advance_to(&rest);
    Some(item)
}

fn text(ident: &Ident) -> String {
    ident.unraw().to_string()
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg")
        && attribute
            .parse_args::<Ident>()
            .is_ok_and(|condition| condition == "test")
}

fn path_attribute(attribute: &Attribute) -> Option<String> {
    if let Meta::NameValue(pair) = &attribute.meta
        && pair.path.is_ident("path")
        && let Expr::Lit(ExprLit {
            lit: Lit::Str(path),
            ..
        }) = &pair.value
    {
        return Some(path.value());
    }
    None
}

/// Lets the body of a `macro_rules!` parse: `use $crate::a::$name;` becomes `use crate::a::name;`.
fn without_dollars(tokens: TokenStream) -> TokenStream {
    let kept = tokens.into_iter().filter_map(|token| match token {
        TokenTree::Punct(punct) if punct.as_char() == '$' => None,
        TokenTree::Group(group) => {
            Some(Group::new(group.delimiter(), without_dollars(group.stream())).into())
        }
        other => Some(other),
    });
    kept.collect()
}
