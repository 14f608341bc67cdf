//! What a reader tells the user about a file that it could read.

/// Assumptions and warnings, each kept once however many clips or rows raise it.
#[derive(Debug, Default)]
pub struct Notes(Vec<String>);

impl Notes {
    pub fn add(&mut self, note: &str) {
        if !self.0.iter().any(|known| known == note) {
            self.0.push(note.into());
        }
    }

    pub fn append(&mut self, others: Self) {
        others.0.iter().for_each(|note| self.add(note));
    }

    pub fn into_vec(self) -> Vec<String> {
        self.0
    }
}
