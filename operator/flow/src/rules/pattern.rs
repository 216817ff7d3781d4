//! What a JSON value, or a field of a query, a form or the headers, may be.
//!
//! Matching never backtracks over the request, so its time is linear in the request's size.

use std::collections::BTreeMap;

use germline_text::json::canonical;
use serde_json::{Map, Value};

use super::form;
use super::mismatch::Mismatch;
use super::template::{Piece, Reference, Scope, Template, text_of};
use crate::tool::Arguments;

const MAX_DEPTH: usize = 32;
pub(super) const EMPTY_MAP: &str = "is an empty map; put quotes around a \"{NAME}\", or write {$literal: {}}";

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern(Shape);

#[derive(Clone, Debug, PartialEq)]
enum Shape {
    /// `*`: a string, a number, a boolean or null.
    One,
    /// `**`
    Any,
    Literal(Value),
    /// A string that is just `{NAME}`. The value keeps its type.
    Argument(Reference),
    Text(Template),
    List(Vec<Shape>),
    Object(BTreeMap<String, Shape>),
    OneOf(Vec<Shape>),
    Optional(Box<Shape>),
    If {
        argument: String,
        then: Box<Shape>,
        otherwise: Box<Shape>,
    },
    Each {
        list: String,
        item: Box<Shape>,
    },
    Absent,
}

/// How the values under test were written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    Json,
    /// Every value is a string, and names such as `a[b]` nest.
    Form,
}

impl Syntax {
    /// A value's items, if it is a list. A form writes a list by repeating a name, or with indexes, and it cannot tell a
    /// list of one from a single value.
    pub fn items(self, value: &Value) -> Option<Vec<&Value>> {
        match (value, self) {
            (Value::Array(items), _) => Some(items.iter().collect()),
            (Value::Object(fields), Self::Form) => {
                (0..fields.len()).map(|index| fields.get(&index.to_string())).collect()
            }
            (single, Self::Form) => Some(vec![single]),
            (_, Self::Json) => None,
        }
    }
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Mismatch> {
    if holds { Ok(()) } else { Err(Mismatch::new("", problem())) }
}

impl Pattern {
    pub fn parse(source: &Value, syntax: Syntax) -> Result<Self, Mismatch> {
        Shape::parse(source, syntax, 0).map(Self)
    }

    pub fn matches(&self, value: Option<&Value>, arguments: &Arguments, syntax: Syntax) -> bool {
        self.check(value, arguments, syntax, &mut 0).is_ok()
    }

    /// `matched` counts the values that fit, also after a mismatch, to show how near the request came.
    pub(super) fn check(
        &self,
        value: Option<&Value>,
        arguments: &Arguments,
        syntax: Syntax,
        matched: &mut usize,
    ) -> Result<(), Mismatch> {
        Matcher { syntax, matched }.check(&self.0, value, Scope::of(arguments))
    }

    pub(super) fn is_any(&self) -> bool {
        self.0 == Shape::Any
    }

    /// The names in its references, with any fields after the dots.
    pub fn references(&self) -> Vec<&str> {
        self.0.references()
    }
}

impl Shape {
    fn parse(source: &Value, syntax: Syntax, depth: usize) -> Result<Self, Mismatch> {
        require(depth <= MAX_DEPTH, || format!("is nested more than {MAX_DEPTH} deep"))?;
        let inner = |source| Self::parse(source, syntax, depth + 1);
        Ok(match source {
            Value::String(text) if text == "*" => Self::One,
            Value::String(text) if text == "**" => Self::Any,
            Value::String(text) => match Template::parse(text).map_err(|problem| Mismatch::new("", problem))? {
                template if template.references().next().is_none() => Self::Literal(source.clone()),
                template => match &template.0[..] {
                    [Piece::Reference(reference)] => Self::Argument(reference.clone()),
                    _ => Self::Text(template),
                },
            },
            Value::Array(items) => {
                let item = |(index, item)| inner(item).map_err(|mismatch: Mismatch| mismatch.within(index));
                Self::List(items.iter().enumerate().map(item).collect::<Result<_, _>>()?)
            }
            Value::Object(fields) => match Self::parse_operator(fields, inner)? {
                Some(operator) => operator,
                None => {
                    // This is how YAML reads `{to}` without quotes.
                    if let (1, Some((name, Value::Null))) = (fields.len(), fields.iter().next()) {
                        let problem = format!("needs quotes around \"{{{name}}}\"; for a null, write {{$null: true}}");
                        return Err(Mismatch::new("", problem));
                    }
                    // And this is what `kubectl apply` leaves of that.
                    require(depth == 0 || !fields.is_empty(), || EMPTY_MAP.into())?;
                    let mut shapes = BTreeMap::new();
                    for (name, field) in fields {
                        let shape = inner(field).map_err(|mismatch| mismatch.within(name))?;
                        let steps = if syntax == Syntax::Form { form::steps(name) } else { vec![&**name] };
                        insert(&mut shapes, &steps, shape).ok_or_else(|| Mismatch::new(name, "is listed twice"))?;
                    }
                    Self::Object(shapes)
                }
            },
            scalar => Self::Literal(scalar.clone()),
        })
    }

    /// `None` for an ordinary object. That can have other names that start with `$`, such as OData's `$top`.
    fn parse_operator<'a>(
        fields: &'a Map<String, Value>,
        inner: impl Fn(&'a Value) -> Result<Self, Mismatch>,
    ) -> Result<Option<Self>, Mismatch> {
        const KEYS: [&str; 9] = ["$as", "$each", "$else", "$if", "$literal", "$null", "$oneOf", "$optional", "$then"];
        if !KEYS.iter().any(|key| fields.keys().any(|own| own.eq_ignore_ascii_case(key))) {
            return Ok(None);
        }
        let mut keys: Vec<_> = fields.keys().map(String::as_str).collect();
        keys.sort();
        let part = |key: &str| fields.get(key).map_or(Ok(Self::Absent), &inner).map(Box::new);
        let name = |key: &str| match fields[key].as_str() {
            Some(name) => Ok(name.trim_start_matches('{').trim_end_matches('}').to_owned()),
            None => Err(Mismatch::new(key, "must be the name of an argument")),
        };
        Ok(Some(match keys[..] {
            ["$literal"] => Self::Literal(fields["$literal"].clone()),
            ["$null"] => Self::Literal(Value::Null),
            ["$optional"] => Self::Optional(part("$optional")?),
            ["$oneOf"] => {
                let choices = fields["$oneOf"].as_array().filter(|choices| !choices.is_empty());
                let choices = choices.ok_or_else(|| Mismatch::new("$oneOf", "must be a list of choices"))?;
                Self::OneOf(choices.iter().map(&inner).collect::<Result<_, _>>()?)
            }
            ["$as", "$each"] => Self::Each { list: name("$each")?, item: part("$as")? },
            ["$if", "$then"] | ["$else", "$if"] | ["$else", "$if", "$then"] => {
                Self::If { argument: name("$if")?, then: part("$then")?, otherwise: part("$else")? }
            }
            _ => {
                let problem = "must have just one of $literal, $null, $oneOf, $optional, $each with $as, or $if with \
                               $then or $else";
                return Err(Mismatch::new("", problem));
            }
        }))
    }

    fn references(&self) -> Vec<&str> {
        match self {
            Self::One | Self::Any | Self::Literal(_) | Self::Absent => Vec::new(),
            Self::Argument(reference) => vec![&reference.name],
            Self::Text(template) => template.references().map(|reference| &*reference.name).collect(),
            Self::List(shapes) | Self::OneOf(shapes) => shapes.iter().flat_map(Self::references).collect(),
            Self::Object(shapes) => shapes.values().flat_map(Self::references).collect(),
            Self::Optional(shape) => shape.references(),
            Self::If { argument, then, otherwise } => {
                [vec![&**argument], then.references(), otherwise.references()].concat()
            }
            Self::Each { list, item } => [vec![&**list], item.references()].concat(),
        }
    }
}

/// Adds a shape under a nested name. `None` if that place is taken.
fn insert(shapes: &mut BTreeMap<String, Shape>, steps: &[&str], shape: Shape) -> Option<()> {
    match steps {
        [name] | [name, ""] => shapes.insert(name.to_string(), shape).is_none().then_some(()),
        _ => match shapes.entry(steps[0].into()).or_insert_with(|| Shape::Object(BTreeMap::new())) {
            Shape::Object(inner) => insert(inner, &steps[1..], shape),
            _ => None,
        },
    }
}

struct Matcher<'a> {
    syntax: Syntax,
    matched: &'a mut usize,
}

impl Matcher<'_> {
    fn check(&mut self, shape: &Shape, value: Option<&Value>, scope: Scope<'_>) -> Result<(), Mismatch> {
        let is_given = |name: &str| scope.get(name).is_some_and(|value| !value.is_null());
        let left_out = |name: &str| Err(Mismatch::new("", format!("must be absent, as the call has no {name}")));
        match (shape, value) {
            (Shape::One | Shape::Any | Shape::Optional(_) | Shape::Absent, None) | (Shape::Any, _) => return Ok(()),
            (Shape::Absent, Some(_)) => Err(Mismatch::new("", "must be absent in this call")),
            (Shape::Optional(shape), _) => return self.check(shape, value, scope),
            (Shape::If { argument, then, otherwise }, _) => {
                return self.check(if is_given(argument) { then } else { otherwise }, value, scope);
            }
            (Shape::OneOf(choices), _) => {
                let fits =
                    |choice| Matcher { syntax: self.syntax, matched: &mut 0 }.check(choice, value, scope).is_ok();
                require(choices.iter().any(fits), || "is none of the rule's choices".into())
            }
            (Shape::Object(shapes), _) => return self.object(shapes, value, scope),
            (Shape::List(shapes), _) => return self.list(shapes, value, scope),
            (Shape::Each { list, .. }, None) if !is_given(list) => return Ok(()),
            (Shape::Each { list, .. }, Some(_)) if !is_given(list) => left_out(list),
            (Shape::Each { list, item }, _) => return self.each(list, item, value, scope),
            (Shape::One, Some(value)) => require(!value.is_array() && !value.is_object(), || "is not one value".into()),
            (Shape::Literal(literal), _) => {
                require(self.equal(literal, value), || missing_or(value, "is not the rule's value".into()))
            }
            (Shape::Argument(Reference { name, .. }), None) if !is_given(name) => return Ok(()),
            (Shape::Argument(Reference { name, .. }), Some(_)) if scope.get(name).is_none() => left_out(name),
            (Shape::Argument(reference), _) => {
                let is_equal = reference.value(scope).is_some_and(|expected| self.equal(&expected, value));
                require(is_equal, || missing_or(value, format!("is not the call's argument {}", reference.name)))
            }
            (Shape::Text(template), None) if template.lacks_argument(scope) => return Ok(()),
            (Shape::Text(template), _) => {
                let is_equal = template.fill(scope).is_some_and(|text| value.is_some_and(|value| *value == *text));
                require(is_equal, || missing_or(value, "is not the rule's text with the call's arguments".into()))
            }
        }
        .inspect(|()| *self.matched += 1)
    }

    /// An object that is absent fits if all its fields may be absent.
    fn object(
        &mut self,
        shapes: &BTreeMap<String, Shape>,
        value: Option<&Value>,
        scope: Scope<'_>,
    ) -> Result<(), Mismatch> {
        let is_form = self.syntax == Syntax::Form;
        let fits = value.map_or(is_form || !shapes.is_empty(), Value::is_object);
        require(fits, || missing_or(value, "is not an object".into()))?;
        let fields = value.and_then(Value::as_object);
        let unlisted = fields.into_iter().flat_map(Map::keys).find(|name| !shapes.contains_key(*name));
        let mut verdict = unlisted.map_or(Ok(()), |name| Err(Mismatch::new(name, "is not in the rule")));
        for (name, shape) in shapes {
            let field = self.check(shape, fields.and_then(|fields| fields.get(name)), scope);
            verdict = verdict.and(field.map_err(|mismatch| mismatch.within(name)));
        }
        verdict
    }

    /// Items are matched in order. One that may be absent is skipped if the next value does not fit it.
    fn list(&mut self, shapes: &[Shape], value: Option<&Value>, scope: Scope<'_>) -> Result<(), Mismatch> {
        require(value.is_some() || !shapes.is_empty() || self.syntax == Syntax::Form, || "is missing".into())?;
        let items = self.items(value).ok_or_else(|| Mismatch::new("", "is not a list"))?;
        let mut next = 0;
        for shape in shapes {
            match self.check(shape, items.get(next).copied(), scope) {
                Ok(()) => next += 1,
                Err(_) if self.check(shape, None, scope).is_ok() => {}
                Err(mismatch) => return Err(mismatch.within(next)),
            }
        }
        require(next >= items.len(), || "is not in the rule".into()).map_err(|mismatch| mismatch.within(next))
    }

    fn each(&mut self, list: &str, shape: &Shape, value: Option<&Value>, scope: Scope<'_>) -> Result<(), Mismatch> {
        let given =
            scope.get(list).map_or(&[][..], |given| given.as_array().map_or(std::slice::from_ref(given), |a| a));
        let items = self.items(value).filter(|items| items.len() == given.len());
        let items = items.ok_or_else(|| Mismatch::new("", format!("does not have one item for each of {list}")))?;
        given.iter().zip(items).enumerate().try_for_each(|(index, (given, item))| {
            let scope = Scope { item: Some((list, given, &scope)), ..scope };
            self.check(shape, Some(item), scope).map_err(|mismatch| mismatch.within(index))
        })
    }

    fn items<'v>(&self, value: Option<&'v Value>) -> Option<Vec<&'v Value>> {
        value.map_or(Some(Vec::new()), |value| self.syntax.items(value))
    }

    fn equal(&self, expected: &Value, value: Option<&Value>) -> bool {
        let is_form = self.syntax == Syntax::Form;
        match (expected, value) {
            (Value::Array(expected), _) if is_form || value.is_some() => self.items(value).is_some_and(|items| {
                items.len() == expected.len() && expected.iter().zip(items).all(|(a, b)| self.equal(a, Some(b)))
            }),
            (Value::Object(expected), Some(Value::Object(fields))) => {
                fields.keys().all(|name| expected.contains_key(name))
                    && expected.iter().all(|(name, field)| self.equal(field, fields.get(name)))
            }
            (Value::Object(expected), None) => is_form && expected.values().all(|field| self.equal(field, None)),
            (Value::Number(a), Some(Value::Number(b))) => canonical(a) == canonical(b),
            (Value::Null, _) if is_form => value.is_none_or(|text| text == ""),
            (Value::Bool(flag), Some(Value::String(text))) if is_form => {
                if *flag { ["true", "True"] } else { ["false", "False"] }.contains(&&**text)
            }
            (Value::Number(number), Some(Value::String(text))) if is_form => {
                text == number.as_str() || text_of(expected, "").is_some_and(|expected| expected == *text)
            }
            _ => Some(expected) == value,
        }
    }
}

fn missing_or(value: Option<&Value>, problem: String) -> String {
    if value.is_none() { "is missing".into() } else { problem }
}
