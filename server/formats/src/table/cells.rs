//! One line of a table: its cells, and whether they are data.

/// Tried in this order, because a row with decimal commas can be split at its commas too.
pub const SEPARATORS: [char; 5] = [';', '\t', '|', ' ', ','];

pub fn separator_of(line: &str, min_columns: usize) -> Option<char> {
    let mut row = Vec::new();
    SEPARATORS.into_iter().find(|&separator| {
        split(line, separator, &mut row);
        // In `1, 2, 3` the comma separates; it is no decimal mark.
        let numbers = row.iter().filter(|cell| number(cell).is_some() && !cell.ends_with(','));
        // A header such as `Body 0 X,Body 0 Y` has numbers between its spaces too.
        !is_comment(line) && numbers.count() >= min_columns.max(row.len().div_ceil(2))
    })
}

/// Fills `row` with a line's cells, less their padding and quotes, and less empty cells at the end.
pub fn split<'a>(line: &'a str, separator: char, row: &mut Vec<&'a str>) {
    // A spreadsheet that took each row for one cell saves it in quotes.
    let inside = line.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let line = inside.filter(|inside| !inside.contains('"')).unwrap_or(line);
    let mut quoted = false;
    let cells = line.split(|c| {
        quoted ^= c == '"';
        !quoted && (c == separator || separator == ' ' && c == '\t')
    });
    row.clear();
    row.extend(
        cells
            .map(|cell| cell.trim_matches(|c: char| c.is_whitespace() || c == '"' || c == '\''))
            .filter(|cell| separator != ' ' || !cell.is_empty()),
    );
    while row.pop_if(|cell| cell.is_empty()).is_some() {}
}

/// Takes a decimal comma and a typographic minus too. No value here needs a thousands separator.
pub fn number(cell: &str) -> Option<f64> {
    cell.parse().or_else(|_| cell.replace(',', ".").replace('\u{2212}', "-").parse()).ok()
}

pub fn is_comment(line: &str) -> bool {
    // A spreadsheet's failed formula starts with `#` too, and is a damaged frame.
    const FAILURES: [&str; 6] = ["#N/A", "#NAME?", "#NUM!", "#REF!", "#VALUE!", "#DIV/0!"];
    let line = line.trim_start();
    ["#", "//", "%", "```"].iter().any(|mark| line.starts_with(mark))
        && !FAILURES.iter().any(|failure| line.starts_with(failure))
}

/// Whether a row above the data is a title or column names, rather than a damaged first frame.
pub fn is_heading(row: &[&str], min_columns: usize) -> bool {
    let numbers = row.iter().filter(|cell| number(cell).is_some()).count();
    let counts_from = |first: u32| {
        let names = row.iter().skip_while(|cell| number(cell).is_none());
        names.zip(first..).all(|(name, n)| name.parse() == Ok(n))
    };
    // pandas counts from 0, and people from 1. A short run from 1 may be a position.
    let is_numbered = numbers > 1 && counts_from(0) || numbers > 4 && counts_from(1);
    // Such as a year, or the number of frames.
    let is_lone_count = min_columns > 1 && matches!(row, [cell] if cell.parse::<u32>().is_ok());
    let is_damage = row[0].starts_with('#') || row.iter().any(|cell| is_missing_value(cell));
    is_numbered || is_lone_count || numbers < min_columns.min(row.len()) && !is_damage
}

/// As R, pandas, spreadsheets and Python write one.
pub fn is_missing_value(cell: &str) -> bool {
    ["NA", "N/A", "<NA>", "null", "None"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}
