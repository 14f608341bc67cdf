//! Text for a user, which names options without knowing how the user spells them.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Error;

/// Builds a [`Message`] as `format!` builds a `String`.
///
/// A [`Flag`], a `Message` or an [`Error`] in it keeps its options, which `format!` would turn into
/// plain text. The arguments are displayed twice, once for each spelling.
#[macro_export]
macro_rules! message {
    ($($format:tt)*) => { $crate::error::Message::format(format_args!($($format)*)) };
}

thread_local! {
    /// Makes messages display their keywords, while [`Message::format`] writes that spelling.
    static DISPLAYS_KEYWORDS: Cell<bool> = const { Cell::new(false) };
}

/// One line of text: an error, a warning, a note, or the reason why a file was skipped.
///
/// `Display` and `Deref` spell its options as the command line's flags, and so does JSON, where a
/// message is a string. Binary encodings keep both spellings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Message {
    text: String,
    /// The text as Python spells it, if it names an option.
    keywords: Option<String>,
}

impl Message {
    #[doc(hidden)]
    pub fn format(arguments: fmt::Arguments) -> Self {
        let [text, keywords] = [false, true].map(|displays_keywords| {
            let before = DISPLAYS_KEYWORDS.replace(displays_keywords);
            let text = Self::from(arguments.to_string()).text;
            DISPLAYS_KEYWORDS.set(before);
            text
        });
        Self { keywords: (keywords != text).then_some(keywords), text }
    }

    /// The text with its options spelled as Python's keywords, as in `source_quat="wxyz"`.
    pub fn with_keywords(&self) -> String {
        self.keywords.as_ref().unwrap_or(&self.text).clone()
    }

    /// The messages in a row, with `separator` between them.
    pub fn join(messages: impl IntoIterator<Item = impl Into<Self>>, separator: &str) -> Self {
        let messages: Vec<Self> = messages.into_iter().map(Into::into).collect();
        let texts = || Vec::from_iter(messages.iter().map(Self::to_string));
        message!("{}", fmt::from_fn(|out| out.write_str(&texts().join(separator))))
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        // Messages quote files, which must not break the line or drive the terminal.
        Self { text: text.replace(char::is_control, " "), keywords: None }
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Flag> for Message {
    fn from(flag: Flag) -> Self {
        message!("{flag}")
    }
}

impl From<Error> for Message {
    fn from(error: Error) -> Self {
        message!("{error}")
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
        let keywords = self.keywords.as_ref().filter(|_| DISPLAYS_KEYWORDS.get());
        formatter.pad(keywords.unwrap_or(&self.text))
    }
}

/// An option that a message can name. `SourceQuat` is `--source-quat`, and `source_quat=` in Python.
///
/// Stores carry a flag as its position here, so new ones go last.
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
    Mirror,
}

impl Flag {
    /// The option set to a word or a path, which Python puts in quotes.
    pub fn text(self, value: impl Display) -> Message {
        self.followed_by(&format!(" {value}"), &format!("{:?}", value.to_string()))
    }

    /// The option set to a number.
    pub fn number(self, value: impl Display) -> Message {
        self.followed_by(&format!(" {value}"), &value.to_string())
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

    fn followed_by(self, in_shell: &str, in_python: &str) -> Message {
        let key = self.key();
        let flag = message!("--{}{in_shell}", key.replace('_', "-"));
        let keyword = if self == Self::Out { "path" } else { &key };
        Message { keywords: Some(format!("{keyword}={in_python}")), ..flag }
    }
}

impl Display for Flag {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        use Flag::*;
        let is_switch =
            matches!(self, AsIs | Force | MatchJoints | Mirror | NoAuth | Strict | Torch);
        self.followed_by("", if is_switch { "True" } else { "" }).fmt(formatter)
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
        let message = message!("skipped {file}:\n{cause}.");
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
        let joined = Message::join([Flag::Force, Flag::NoAuth], " and ");
        assert_eq!(&*joined, "--force and --no-auth");
        assert_eq!(joined.with_keywords(), "force=True and no_auth=True");
    }
}
