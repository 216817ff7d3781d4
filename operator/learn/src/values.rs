//! Chooses the narrowest pattern that fits what one field held in all runs.

use std::collections::BTreeSet;

use germline_flow::Arguments;
use germline_flow::rules::{Pattern, Syntax};
use serde_json::{Map, Value, json};

use crate::candidates::{parts, references};
use crate::volatile::{Volatile, scalar_text};

const MAX_CHOICES: usize = 12;

/// What a field held in one run.
#[derive(Clone, Copy)]
pub struct FieldSample<'a> {
    pub arguments: &'a Arguments,
    pub value: Option<&'a Value>,
}

/// A pattern, and what a person should look at in it.
#[derive(Default)]
pub struct Inferred {
    /// `None` if the field is always absent.
    pub pattern: Option<Value>,
    pub remarks: Vec<String>,
    /// Some part of it allows values that no run had.
    has_wildcard: bool,
}

pub struct Inference<'a> {
    pub syntax: Syntax,
    pub volatile: &'a Volatile,
    /// The arguments that are booleans or enums.
    pub choices: &'a BTreeSet<String>,
}

impl Inferred {
    fn exact(pattern: Value) -> Self {
        Self { pattern: Some(pattern), ..Self::default() }
    }

    fn wildcard(pattern: &str, field: &str, why: &str) -> Self {
        Self {
            pattern: Some(pattern.into()),
            remarks: vec![format!("{field} may be anything: it {why}")],
            has_wildcard: true,
        }
    }

    /// Takes over the remarks of a part, and returns its pattern.
    fn absorb(&mut self, part: Self) -> Option<Value> {
        self.remarks.extend(part.remarks);
        self.has_wildcard |= part.has_wildcard;
        part.pattern
    }
}

/// A pattern for exactly this value.
fn literal(value: &Value) -> Value {
    let is_plain = Pattern::parse(value, Syntax::Json).is_ok_and(|pattern| pattern.references().is_empty());
    match value {
        Value::Null => json!({"$null": true}),
        _ if is_plain && value != "*" && value != "**" && !value.is_object() && !value.is_array() => value.clone(),
        _ => json!({"$literal": value}),
    }
}

/// The remark for a pattern that is more than one reference.
fn fixed_text(pattern: &Value, field: &str) -> Option<String> {
    let inner = pattern.as_str()?.strip_prefix('{').and_then(|text| text.strip_suffix('}'));
    inner.is_none_or(|inner| inner.contains(['{', '}'])).then(|| format!("{field} has fixed text: {pattern}"))
}

fn distinct<'a>(samples: &[FieldSample<'a>]) -> Vec<&'a Value> {
    let mut seen = BTreeSet::new();
    samples.iter().filter_map(|sample| sample.value).filter(|value| seen.insert(value.to_string())).collect()
}

fn present<'a>(samples: &[FieldSample<'a>]) -> Vec<FieldSample<'a>> {
    samples.iter().filter(|sample| sample.value.is_some()).copied().collect()
}

impl Inference<'_> {
    pub fn infer(&self, samples: &[FieldSample<'_>], field: &str) -> Inferred {
        self.infer_with(samples, field, true)
    }

    fn infer_with(&self, samples: &[FieldSample<'_>], field: &str, may_split: bool) -> Inferred {
        let values = distinct(samples);
        if values.is_empty() {
            return Inferred::default();
        } else if let Some(reference) = self.reference(samples) {
            return Inferred { remarks: Vec::from_iter(fixed_text(&reference, field)), ..Inferred::exact(reference) };
        } else if values
            .iter()
            .all(|value| value.is_object() && (*value == &json!({}) || self.syntax.items(value).is_none()))
        {
            return self.object(samples, field);
        }
        let with_value = present(samples);
        let is_always_there = with_value.len() == samples.len();
        let mut options = Vec::new();
        if is_always_there {
            // One run cannot show that a value is constant.
            options.extend(
                self.constant(&values, field).filter(|_| samples.len() > 1).or_else(|| self.list(samples, field)),
            );
        }
        // A split that leaves a side optional is likely chance, so it is the last resort.
        let mut loose = Vec::new();
        if may_split && options.iter().all(|option| option.has_wildcard) {
            for split in self.splits(samples, field) {
                let is_loose = json!(split.pattern).to_string().contains("\"$optional\"");
                if is_loose { &mut loose } else { &mut options }.push(split);
            }
        }
        if options.iter().all(|option| option.has_wildcard) {
            options.push(match is_always_there {
                true => self.one_of(samples, field),
                false => {
                    let mut inner = self.infer_with(&with_value, field, false);
                    inner.pattern = inner
                        .pattern
                        .map(|own| if own == "*" || own == "**" { own } else { json!({"$optional": own}) });
                    inner
                }
            });
        }
        // Of equals, the first is the narrowest.
        options.into_iter().chain(loose).min_by_key(|option| option.has_wildcard).expect("one was added")
    }

    fn fits(&self, pattern: &Value, samples: &[FieldSample<'_>]) -> bool {
        let fits = |pattern: Pattern| samples.iter().all(|one| pattern.matches(one.value, one.arguments, self.syntax));
        Pattern::parse(pattern, self.syntax).is_ok_and(fits)
    }

    /// A reference or a template that gives the value of every run.
    fn reference(&self, samples: &[FieldSample<'_>]) -> Option<Value> {
        let with_value = present(samples);
        let sources = [with_value.first()?, with_value.last()?];
        let candidates =
            sources.into_iter().flat_map(|one| references(one.arguments, one.value.unwrap_or(&Value::Null)));
        candidates.map(Value::from).find(|candidate| self.fits(candidate, samples))
    }

    fn object(&self, samples: &[FieldSample<'_>], field: &str) -> Inferred {
        let (mut whole, mut fields) = (Inferred::default(), Map::new());
        for name in distinct(samples).into_iter().filter_map(Value::as_object).flat_map(Map::keys) {
            if !fields.contains_key(name) {
                let inner = samples
                    .iter()
                    .map(|one| FieldSample { value: one.value.and_then(|value| value.get(name)), ..*one });
                let pattern = whole.absorb(self.infer(&inner.collect::<Vec<_>>(), &format!("{field}.{name}")));
                fields.extend(pattern.map(|pattern| (name.clone(), pattern)));
            }
        }
        let pattern = if fields.is_empty() { literal(&json!({})) } else { fields.into() };
        match [pattern.clone(), json!({"$optional": pattern})].into_iter().find(|pattern| self.fits(pattern, samples)) {
            Some(pattern) => Inferred { pattern: Some(pattern), ..whole },
            None => Inferred::wildcard("**", field, "has fields that a rule cannot name"),
        }
    }

    fn constant(&self, values: &[&Value], field: &str) -> Option<Inferred> {
        let [value] = values[..] else { return None };
        match scalar_text(value).and_then(|text| self.volatile.origin(&text)) {
            Some(origin) => Some(Inferred::wildcard("*", field, origin)),
            None if !value.is_string() && self.syntax.items(value).is_some_and(|items| !items.is_empty()) => None,
            None => Some(Inferred {
                remarks: vec![format!("{field} is fixed: {value}")],
                ..Inferred::exact(literal(value))
            }),
        }
    }

    /// A list with one item for each item of an argument, or else one with a fixed length.
    fn list(&self, samples: &[FieldSample<'_>], field: &str) -> Option<Inferred> {
        // In a form, any single value could be a list of one.
        samples.iter().any(|one| one.value.is_some_and(|value| !value.is_string())).then_some(())?;
        let lists: Vec<_> = samples.iter().map(|one| self.syntax.items(one.value?)).collect::<Option<_>>()?;
        let mapped = samples[0].arguments.keys().filter_map(|name| {
            let mut scopes = Vec::new();
            for (sample, items) in samples.iter().zip(&lists) {
                let given = sample.arguments.get(name)?;
                let given = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
                (given.len() == items.len()).then_some(())?;
                for (given, item) in given.iter().zip(items) {
                    let mut arguments = sample.arguments.clone();
                    arguments[name] = given.clone();
                    scopes.push((arguments, *item));
                }
            }
            samples.iter().any(|one| one.arguments[name].is_array()).then_some(())?;
            let inner: Vec<_> =
                scopes.iter().map(|(arguments, item)| FieldSample { arguments, value: Some(item) }).collect();
            let mut inferred = self.infer(&inner, &format!("{field}[]"));
            inferred.pattern = Some(json!({"$each": name, "$as": inferred.pattern?}));
            Some(inferred)
        });
        let fixed = || {
            let (mut whole, mut patterns) = (Inferred::default(), Vec::new());
            for index in 0..lists.iter().map(Vec::len).max()? {
                let inner = samples
                    .iter()
                    .zip(&lists)
                    .map(|(one, items)| FieldSample { value: items.get(index).copied(), ..*one });
                patterns.extend(whole.absorb(self.infer(&inner.collect::<Vec<_>>(), &format!("{field}.{index}"))));
            }
            // A list whose length follows from the data would be cut off at the longest that was seen. One of
            // unexplained values most likely does.
            (!patterns.contains(&json!("*"))).then_some(())?;
            let lengths: Vec<Value> = lists.iter().map(|items| items.len().into()).collect();
            let lengths = samples.iter().zip(&lengths).map(|(one, length)| FieldSample { value: Some(length), ..*one });
            let lengths: Vec<_> = lengths.collect();
            self.follows_from_choices(&lengths, &lengths).then(|| Inferred { pattern: Some(patterns.into()), ..whole })
        };
        let fits = |inferred: &Inferred| inferred.pattern.as_ref().is_some_and(|pattern| self.fits(pattern, samples));
        mapped.filter(fits).min_by_key(|inferred| inferred.has_wildcard).or_else(|| fixed().filter(fits))
    }

    /// For each optional argument, one pattern for calls that have it and one for the others. A split that leaves a
    /// wildcard is of use only if the field holds that argument.
    fn splits(&self, samples: &[FieldSample<'_>], field: &str) -> Vec<Inferred> {
        let given = |sample: &FieldSample<'_>| {
            let parts = parts(sample.arguments)
                .into_iter()
                .filter(|(name, value)| !value.is_null() && name.matches('.').count() < 2);
            parts.map(|(name, _)| name).collect::<BTreeSet<_>>()
        };
        let given: Vec<_> = samples.iter().map(given).collect();
        let mut names = Vec::from_iter(given.iter().flatten().collect::<BTreeSet<_>>());
        names.sort_by_key(|name| name.contains('.'));
        let split = |name: &String| {
            let side = |has| {
                Vec::from_iter(
                    samples.iter().zip(&given).filter(|(_, names)| names.contains(name) == has).map(|(one, _)| *one),
                )
            };
            let (with, without) = (side(true), side(false));
            // Unless the argument decides whether there is a value, or which, it has nothing to do with this field.
            let apart = distinct(&without);
            let is_absent = |side: &[FieldSample<'_>]| distinct(side).is_empty();
            let is_default = apart.len() == 1 && present(&without).len() == without.len();
            (!with.is_empty() && !without.is_empty() && (is_absent(&with) || is_absent(&without) || is_default))
                .then_some(())?;
            let mut otherwise = self.infer_with(&without, field, false);
            otherwise.remarks.iter_mut().for_each(|remark| *remark = format!("without {name}, {remark}"));
            let then = self.infer_with(&with, field, false);
            let holds_it = json!(then.pattern).to_string().contains(&format!("{{{name}"));
            (!then.has_wildcard && (holds_it || !otherwise.has_wildcard) || holds_it && apart.is_empty())
                .then_some(())?;
            let (mut whole, mut pattern) = (Inferred::default(), json!({"$if": name}));
            for (key, part) in [("$then", then), ("$else", otherwise)] {
                whole.absorb(part).into_iter().for_each(|part| pattern[key] = part);
            }
            // The argument that the field holds explains it best.
            Some((!holds_it, Inferred { pattern: Some(pattern), ..whole }))
        };
        let mut splits: Vec<_> = names.into_iter().filter_map(split).collect();
        splits.sort_by_key(|(is_other, inferred)| (*is_other, inferred.remarks.len()));
        splits.into_iter().map(|(_, inferred)| inferred).collect()
    }

    /// A few references and constants that together give all values, or else a wildcard.
    fn one_of(&self, samples: &[FieldSample<'_>], field: &str) -> Inferred {
        let (mut left, mut whole, mut choices) = (samples.to_vec(), Inferred::default(), Vec::new());
        for sample in samples {
            // A reference must give two different values, or it may be a coincidence.
            let covered =
                |pattern: &Value| Vec::from_iter(left.iter().filter(|one| self.fits(pattern, &[**one])).copied());
            let is_left = left.iter().any(|one| std::ptr::eq(one.arguments, sample.arguments));
            let candidates = sample.value.filter(|_| is_left).map(|value| references(sample.arguments, value));
            let mut candidates =
                candidates.into_iter().flatten().map(Value::from).filter(|one| self.fits(one, &[*sample]));
            if let Some(pattern) = candidates.find(|pattern| distinct(&covered(pattern)).len() > 1) {
                left.retain(|one| !self.fits(&pattern, &[*one]));
                whole.remarks.extend(fixed_text(&pattern, field));
                choices.push(pattern);
            }
        }
        let constants = distinct(&left);
        let is_fixed = |value: &&Value| {
            let is_choice = |one: &FieldSample<'_>| one.value == Some(value) && !self.choices.is_empty();
            let is_confirmed =
                left.iter().filter(|one| one.value == Some(value)).count() > 1 || left.iter().any(is_choice);
            let is_simple = value.as_array().is_none_or(Vec::is_empty) && value.as_object().is_none_or(Map::is_empty);
            is_confirmed && is_simple && scalar_text(value).is_none_or(|text| self.volatile.origin(&text).is_none())
        };
        if choices.len() + constants.len() > MAX_CHOICES
            || !constants.iter().all(is_fixed)
            || !self.follows_from_choices(&left, samples)
        {
            let is_nested = distinct(samples).iter().any(|value| value.is_array() || value.is_object());
            return Inferred::wildcard(
                if is_nested { "**" } else { "*" },
                field,
                "changes, and is no plain copy of an argument",
            );
        }
        whole.remarks.extend(constants.iter().map(|value| format!("{field} can be the fixed {value}")));
        choices.extend(constants.into_iter().map(literal));
        Inferred {
            pattern: Some(if let [only] = &choices[..] { only.clone() } else { json!({"$oneOf": choices}) }),
            ..whole
        }
    }

    /// Whether `some` of the samples have values that depend only on which arguments and fields are set, and on the booleans
    /// and enums among them.
    fn follows_from_choices(&self, some: &[FieldSample<'_>], samples: &[FieldSample<'_>]) -> bool {
        let shape = |sample: &FieldSample<'_>| {
            let is_item = |name: &str| name.split('.').any(|step| step.parse::<usize>().is_ok());
            // Servers often treat these as not set.
            let is_set = |value: &Value| ![json!(null), json!(0), json!(""), json!([])].contains(value);
            let set = parts(sample.arguments).into_iter().filter(|(name, value)| !is_item(name) && is_set(value));
            BTreeSet::from_iter(
                set.map(|(name, value)| (self.choices.contains(&name).then(|| value.to_string()), name)),
            )
        };
        let shapes = Vec::from_iter(samples.iter().map(|sample| (shape(sample), sample.value)));
        some.iter()
            .map(|one| (shape(one), one.value))
            .all(|(own, value)| shapes.iter().all(|other| other.0 != own || other.1 == value))
    }
}
