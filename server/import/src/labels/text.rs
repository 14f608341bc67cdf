//! What a label's text stands for.

use std::borrow::Cow;

use icu_normalizer::ComposingNormalizerBorrowed;
use memchr::memmem::Finder;
use motiondeck_cache::labels::{LabelColumn, LabelKind};

/// What people and programs write in a column of numbers where they have none.
const MISSING: [&str; 7] = ["nan", "na", "n/a", "#n/a", "null", "none", "-"];
/// A float holds whole numbers of this many digits exactly.
const MAX_DIGITS: usize = 15;
/// Each word with its mirror image.
const SIDES: [[&str; 2]; 14] = [
    ["left", "right"],
    ["right", "left"],
    ["leftward", "rightward"],
    ["rightward", "leftward"],
    ["leftwards", "rightwards"],
    ["rightwards", "leftwards"],
    ["lefthand", "righthand"],
    ["righthand", "lefthand"],
    ["clockwise", "counterclockwise"],
    ["counterclockwise", "clockwise"],
    ["counter-clockwise", "clockwise"],
    ["counter clockwise", "clockwise"],
    ["anticlockwise", "clockwise"],
    ["anti-clockwise", "clockwise"],
];
/// Phrases in which "right" is no side.
const IDIOMS: [&str; 4] = ["right away", "right now", "right angle", "right angles"];

/// Trims text, composes the accents that macOS keeps apart, and makes no-break spaces plain.
pub fn clean(text: &str) -> Cow<'_, str> {
    let text = text.trim();
    if text.is_ascii() {
        return text.into();
    }
    ComposingNormalizerBorrowed::new_nfc().normalize(text).replace('\u{a0}', " ").into()
}

/// Whether two columns' names are the same, but for case and for what joins their words.
pub fn is_named(column: &str, name: &str) -> bool {
    let fold = |byte: u8| if b" -".contains(&byte) { b'_' } else { byte.to_ascii_lowercase() };
    column.len() == name.len() && column.bytes().map(fold).eq(name.bytes().map(fold))
}

pub fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

pub fn is_missing(text: &str) -> bool {
    MISSING.iter().any(|missing| text.eq_ignore_ascii_case(missing))
}

pub fn boolean(text: &str) -> Option<bool> {
    let is_true = text.eq_ignore_ascii_case("true");
    (is_true || text.eq_ignore_ascii_case("false")).then_some(is_true)
}

/// What all of a column's texts stand for. A code such as `007` is text.
pub fn kind(column: &LabelColumn) -> LabelKind {
    let is_code = |text: &str| {
        matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..])
            || (text.len() > MAX_DIGITS && text.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let mut texts = column.texts().filter(|text| !is_missing(text));
    if texts.clone().next().is_none() {
        LabelKind::Text
    } else if column.texts().all(|text| boolean(text).is_some()) {
        LabelKind::Boolean
    } else if texts.all(|text| number(text).is_some() && !is_code(text)) {
        LabelKind::Number
    } else {
        LabelKind::Text
    }
}

/// Whether a word starts at a byte of a text, as `kick` does in `side_kick` and in `sideKick`.
pub fn starts_word(text: &str, at: usize) -> bool {
    let before = text[..at].chars().next_back();
    let Some((before, first)) = before.zip(text[at..].chars().next()) else { return true };
    // Scripts that have no case, such as Chinese, may have no spaces either.
    let is_letter = |it: char| it.is_lowercase() || it.is_uppercase();
    let continues_word = is_letter(before) && is_letter(first);
    let continues_number = before.is_ascii_digit() && first.is_ascii_digit();
    (before.is_lowercase() && first.is_uppercase()) || !(continues_word || continues_number)
}

/// A test of whether a text has a word that starts so. `word` is in lower case.
pub fn has_word(word: &str) -> impl FnMut(&str) -> bool {
    let finder = Finder::new(word);
    let mut lower = String::new();
    move |text| {
        lower.clear();
        // Capitals show where words start, but only ASCII's are sure to keep their places.
        let cased = if text.is_ascii() {
            lower.push_str(text);
            lower.make_ascii_lowercase();
            text
        } else {
            lower.push_str(&clean(text).to_lowercase());
            &lower
        };
        finder.find_iter(lower.as_bytes()).any(|at| starts_word(cased, at))
    }
}

/// The text for a mirror image, with left and right exchanged. A path stays as it is.
pub fn mirrored(text: &str) -> Cow<'_, str> {
    let is_path = text.contains('/') && !text.contains(' ');
    let mut swapped = String::new();
    let mut copied = 0;
    for (at, _) in text.match_indices(['l', 'r', 'c', 'a', 'L', 'R', 'C', 'A']) {
        if is_path || at < copied || !starts_word(text, at) {
            continue;
        }
        let is_here = |phrase: &str| {
            let found = text.get(at..at + phrase.len());
            found.is_some_and(|it| it.eq_ignore_ascii_case(phrase))
                && starts_word(text, at + phrase.len())
        };
        if let Some([side, opposite]) = SIDES.iter().find(|[side, _]| is_here(side))
            && !IDIOMS.into_iter().any(is_here)
        {
            swapped += &text[copied..at];
            copied = at + side.len();
            swapped += &in_case_of(&text[at..copied], opposite);
        }
    }
    if copied == 0 { text.into() } else { (swapped + &text[copied..]).into() }
}

/// A lower-case word in the case of another: lower, upper, or with a capital first.
fn in_case_of(model: &str, word: &str) -> String {
    let capitals = match model.as_bytes() {
        [b'A'..=b'Z', b'A'..=b'Z', ..] => word.len(),
        [b'A'..=b'Z', ..] => 1,
        _ => 0,
    };
    word[..capitals].to_uppercase() + &word[capitals..]
}

/// A user's text in backquotes, and short enough for a message.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}
