//! The part of the page's address after `#`, which holds the view.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'@');
/// Longer than any path, and short enough for one request.
const MAX_NAME_BYTES: usize = 8 << 10;

/// What to look at.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// The clip's name, or `None` for the first clip.
    pub clip: Option<String>,
    /// The frame to pause on, or `None` to play.
    pub frame: Option<u32>,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(hash: &str) -> Result<Self, String> {
        let refusal = |cause| format!("{cause}. Write the address as #clip=NAME&frame=N.");
        let mut address = Self::default();
        for pair in hash.trim_start_matches('#').split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("clip", name)) => address.clip = Some(parse_name(name).map_err(refusal)?),
                Some(("frame", frame)) => {
                    let not_a_frame = |_| refusal(format!("`{frame}` is not a frame number"));
                    address.frame = Some(frame.parse().map_err(not_a_frame)?);
                }
                _ => return Err(refusal(format!("`{pair}` is neither a clip nor a frame"))),
            }
        }
        Ok(address)
    }
}

fn parse_name(encoded: &str) -> Result<String, String> {
    match percent_decode_str(encoded).decode_utf8() {
        Ok(name) if name.len() <= MAX_NAME_BYTES => Ok(name.into_owned()),
        Ok(_) => Err("The clip's name is too long".into()),
        Err(_) => Err(format!("`{encoded}` is not percent-encoded UTF-8")),
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clip =
            self.clip.iter().map(|name| format!("clip={}", utf8_percent_encode(name, ESCAPED)));
        let frame = self.frame.map(|frame| format!("frame={frame}"));
        write!(f, "#{}", clip.chain(frame).collect::<Vec<_>>().join("&"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_names_survive_the_address() {
        let address = Address { clip: Some("a/é & 50%+#=@3-9".into()), frame: Some(7) };
        let hash = "#clip=a/%C3%A9%20%26%2050%25%2B%23%3D@3-9&frame=7";
        assert_eq!(address.to_string(), hash);
        assert_eq!(hash.parse(), Ok(address));
    }

    #[test]
    fn either_part_may_be_missing_or_come_first() {
        assert_eq!("".parse(), Ok(Address::default()));
        assert_eq!("#frame=3".parse(), Ok(Address { clip: None, frame: Some(3) }));
        let both = Address { clip: Some("a/b+c".into()), frame: Some(0) };
        assert_eq!("#frame=0&clip=a%2Fb+c".parse(), Ok(both));
    }

    #[test]
    fn mistakes_are_named() {
        let long = format!("#clip={}", "x".repeat(MAX_NAME_BYTES + 1));
        for (hash, cause) in [
            ("#clip=a&frame=-1", "`-1` is not a frame"),
            ("#clip=a&frame=1.5", "`1.5` is not a frame"),
            ("#clip=%FF", "`%FF` is not percent-encoded"),
            ("#walk", "`walk` is neither"),
            (&long, "too long"),
        ] {
            let refusal = hash.parse::<Address>().unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
