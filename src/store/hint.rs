//! A next step for the operator.

/// It may end in a command, which is printed so that it can be pasted.
#[derive(Clone, Debug)]
pub(crate) struct Hint {
    text: String,
    /// Where in `text` the command starts.
    command_at: Option<usize>,
}

impl Hint {
    /// "`lead`: `command`"
    pub fn command(lead: &str, command: &str) -> Self {
        let text = format!("{lead}: {command}");
        Self { command_at: Some(text.len() - command.len()), text }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// What leads up to the command, and the command, if it has one.
    pub fn split(&self) -> Option<(&str, &str)> {
        let (lead, command) = self.text.split_at(self.command_at?);
        Some((lead.trim_end(), command))
    }
}

impl<T: Into<String>> From<T> for Hint {
    fn from(text: T) -> Self {
        Self { text: text.into(), command_at: None }
    }
}
