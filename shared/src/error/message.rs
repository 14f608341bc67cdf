//! Text for a user, which names options without knowing how the user spells them.

use std::cell::RefCell;
use std::fmt::{self, Display, Write};
use std::ops::{Deref, Range};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Error;

/// Builds a [`Message`] as `format!` builds a `String`.
///
/// A [`Flag`], a [`Hint`], a `Message` or an [`Error`] keeps its options if it is passed as an
/// argument for a `{}`. Captured inside the braces, as in `{error}`, it becomes plain text.
/// These and strings take no width and no `{:?}`, unless they are captured.
#[macro_export]
macro_rules! message {
    ($format:literal $(, $argument:expr)* $(,)?) => {{
        #[allow(unused_imports)]
        use $crate::error::message::PlainArgument as _;
        let builder = $crate::error::message::Builder::default();
        builder.write(format_args!($format $(, $crate::error::message::Argument(&$argument).to(&builder))*));
        builder.finish()
    }};
}

/// One line of text: an error, a warning, a note, or the reason why a file was skipped.
///
/// `Display` and `Deref` spell its options as the command line's flags, and so does JSON, where a
/// message is a string. Binary encodings keep the options.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Message {
    text: String,
    /// Each option that `text` names, with the bytes that its flag takes up.
    hints: Vec<(Range<usize>, Hint)>,
}

impl Message {
    /// The text with its options spelled as Python's keywords, as in `source_quat="wxyz"`.
    pub fn with_keywords(&self) -> String {
        let mut spelled = String::new();
        let mut end = 0;
        for (range, hint) in &self.hints {
            // The ranges may have come from another process.
            spelled += self.text.get(end..range.start).unwrap_or_default();
            spelled += &hint.keyword();
            end = range.end;
        }
        spelled + self.text.get(end..).unwrap_or_default()
    }

    /// The messages in a row, with `separator` between them.
    pub fn join(messages: impl IntoIterator<Item = impl Into<Self>>, separator: &str) -> Self {
        let mut joined = Self::default();
        for (index, message) in messages.into_iter().enumerate() {
            joined.push_text(if index == 0 { "" } else { separator });
            joined.append(message.into());
        }
        joined
    }

    fn push_text(&mut self, text: &str) {
        // Messages quote files, which must not break the line or drive the terminal.
        self.text.extend(text.chars().map(|it| if it.is_control() { ' ' } else { it }));
    }

    fn append(&mut self, other: Self) {
        let shift = self.text.len();
        let shifted = |(range, hint): (Range<usize>, _)| {
            (range.start.saturating_add(shift)..range.end.saturating_add(shift), hint)
        };
        self.hints.extend(other.hints.into_iter().map(shifted));
        self.text += &other.text;
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        let mut message = Self::default();
        message.push_text(text);
        message
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Hint> for Message {
    fn from(hint: Hint) -> Self {
        let mut message = Self::from(hint.flag());
        message.hints.push((0..message.text.len(), hint));
        message
    }
}

impl From<Flag> for Message {
    fn from(flag: Flag) -> Self {
        Hint { flag, value: Value::Unstated }.into()
    }
}

impl From<Error> for Message {
    fn from(mut error: Error) -> Self {
        error.message_mut().map(std::mem::take).unwrap_or_else(|| error.to_string().into())
    }
}

impl<T: Clone + Into<Message>> From<&T> for Message {
    fn from(value: &T) -> Self {
        value.clone().into()
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(self)
        } else {
            Message::serialize(self, serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer).map(Self::from)
        } else {
            Message::deserialize(deserializer)
        }
    }
}

impl Deref for Message {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl Display for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.text)
    }
}

/// An option that a message can name. `SourceQuat` is `--source-quat`, and `source_quat=` in Python.
///
/// Stores and sockets carry a flag as its position here, so new ones go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each is the option of its name")]
pub enum Flag {
    AsIs,
    Device,
    ExtraBodies,
    Force,
    Format,
    Fps,
    Host,
    JointNames,
    JointOrder,
    Keys,
    Layout,
    MatchJoints,
    NoAuth,
    Out,
    Port,
    Resample,
    Robot,
    Root,
    Scale,
    Socket,
    SourceJointOrder,
    SourceQuat,
    Store,
    Strict,
    Token,
    Torch,
    Up,
    Velocities,
}

impl Flag {
    /// The option set to a word or a path, which Python puts in quotes.
    pub fn text(self, value: impl Display) -> Hint {
        Hint { flag: self, value: Value::Text(value.to_string()) }
    }

    /// The option set to a number.
    pub fn number(self, value: impl Display) -> Hint {
        Hint { flag: self, value: Value::Number(value.to_string()) }
    }

    /// The name of the keyword in Python, and of the key in a manifest, such as `source_quat`.
    pub fn key(self) -> String {
        let mut key = String::new();
        for letter in format!("{self:?}").chars() {
            if letter.is_uppercase() && !key.is_empty() {
                key.push('_');
            }
            key.push(letter.to_ascii_lowercase());
        }
        key
    }

    fn is_switch(self) -> bool {
        use Flag::*;
        matches!(self, AsIs | Force | MatchJoints | NoAuth | Strict | Torch)
    }
}

/// An option, and the value that a message suggests for it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hint {
    flag: Flag,
    value: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Value {
    Unstated,
    Text(String),
    Number(String),
}

impl Hint {
    fn flag(&self) -> String {
        let name = self.flag.key().replace('_', "-");
        match &self.value {
            Value::Unstated => format!("--{name}"),
            Value::Text(value) | Value::Number(value) => format!("--{name} {value}"),
        }
    }

    fn keyword(&self) -> String {
        let name = self.flag.key();
        match &self.value {
            Value::Unstated if self.flag.is_switch() => format!("{name}=True"),
            Value::Unstated => format!("{name}="),
            Value::Text(value) => format!("{name}={value:?}"),
            Value::Number(value) => format!("{name}={value}"),
        }
    }
}

/// The message that [`message!`] is writing. The format string and the arguments take turns at it.
#[doc(hidden)]
#[derive(Default)]
pub struct Builder(RefCell<Message>);

impl Builder {
    pub fn write(mut self: &Self, arguments: fmt::Arguments) {
        self.write_fmt(arguments).expect("only a faulty `Display` can fail");
    }

    pub fn finish(self) -> Message {
        self.0.into_inner()
    }
}

impl Write for &Builder {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.borrow_mut().push_text(text);
        Ok(())
    }
}

/// An argument of [`message!`]. Its inherent `to` applies if `T` converts to a message, and
/// otherwise method lookup falls back on [`PlainArgument`].
#[doc(hidden)]
pub struct Argument<'a, T: ?Sized>(pub &'a T);

impl<T: Clone + Into<Message>> Argument<'_, T> {
    pub fn to(self, builder: &Builder) -> impl Display {
        fmt::from_fn(move |_| {
            builder.0.borrow_mut().append(self.0.into());
            Ok(())
        })
    }
}

#[doc(hidden)]
pub trait PlainArgument<'a, T: ?Sized> {
    fn to(self, builder: &Builder) -> &'a T;
}

impl<'a, T: ?Sized> PlainArgument<'a, T> for Argument<'a, T> {
    fn to(self, _: &Builder) -> &'a T {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    #[test]
    fn each_front_end_spells_the_options_and_nothing_else() {
        let file = "my --fps 30.csv";
        let cause = Error::format(message!(
            "at {:.1} m; pass {} or {}, or {} with {}",
            1.25_f32,
            Flag::SourceQuat.text("wxyz"),
            Flag::AsIs,
            Flag::Fps.number(30),
            Flag::Robot
        ));
        let message = message!("skipped {file}:\n{}.", &cause);
        assert_eq!(
            message.to_string(),
            "skipped my --fps 30.csv: at 1.2 m; pass --source-quat wxyz or --as-is, or --fps 30 \
             with --robot."
        );
        let keywords = "skipped my --fps 30.csv: at 1.2 m; pass source_quat=\"wxyz\" or \
                        as_is=True, or fps=30 with robot=.";
        assert_eq!(message.with_keywords(), keywords);
        let received: Message = codec::decode::<_, 1024>(&codec::encode(&message)).unwrap();
        assert_eq!(received.with_keywords(), keywords);
    }
}
