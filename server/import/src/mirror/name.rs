//! How a mirror's name follows from its original's, in our imports and in public datasets.

const SUFFIX: &str = "_mirror";
/// BONES-SEED's mirrors end in this.
const SEED_SUFFIX: &str = "_M";
/// HumanML3D numbers its clips with this many digits, and puts `M` before those of a mirror.
const HUMANML3D_DIGITS: usize = 6;

/// The name of the mirror that an import adds.
pub fn mirror_name(name: &str) -> String {
    format!("{name}{SUFFIX}")
}

/// The name that [`mirror_name`] made this one from, if it could have.
pub fn original_name(name: &str) -> Option<&str> {
    name.strip_suffix(SUFFIX)
}

/// A name without any mark of a mirror: ours, BONES-SEED's or HumanML3D's. A clip and its mirrors
/// all give the same result.
///
/// A mark may be on any part of a path, as in a file of several clips, and before a range.
pub fn unmirrored_name(name: &str) -> String {
    let mut unmirrored = String::with_capacity(name.len());
    for piece in name.split_inclusive(['/', '@']) {
        let word = piece.trim_end_matches(['/', '@']);
        unmirrored.extend([unmarked(word), &piece[word.len()..]]);
    }
    unmirrored
}

fn unmarked(mut word: &str) -> &str {
    while let Some(stem) = original_name(word).or(word.strip_suffix(SEED_SUFFIX)) {
        word = stem;
    }
    let is_number =
        |text: &&str| text.len() == HUMANML3D_DIGITS && text.bytes().all(|it| it.is_ascii_digit());
    word.strip_prefix('M').filter(is_number).unwrap_or(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_mark_goes_and_nothing_else() {
        for (name, unmirrored) in [
            ("walk_mirror", "walk"),
            ("210531/jog__A001_M", "210531/jog__A001"),
            ("jog_M_mirror", "jog"),
            ("jog_M/jog_M@1.5-4_mirror", "jog/jog@1.5-4"),
            ("joints/M000021_mirror", "joints/000021"),
            ("M21", "M21"),
            ("Marching", "Marching"),
            ("jog_m", "jog_m"),
            ("look_mirror_left", "look_mirror_left"),
        ] {
            assert_eq!(unmirrored_name(name), unmirrored);
        }
    }
}
