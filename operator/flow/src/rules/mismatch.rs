//! Where a request breaks a rule, or where a rule is malformed.

#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    /// As in `body.Options.Track`.
    pub field: String,
    /// Completes a sentence about the field. It quotes neither the request nor the arguments.
    pub problem: String,
}

impl Mismatch {
    pub(super) fn new(field: &str, problem: impl ToString) -> Self {
        Self { field: field.into(), problem: problem.to_string() }
    }

    /// Puts the field inside `parent`.
    pub(super) fn within(mut self, parent: impl ToString) -> Self {
        let dot = if self.field.is_empty() { "" } else { "." };
        self.field = format!("{}{dot}{}", parent.to_string(), self.field);
        self
    }
}
