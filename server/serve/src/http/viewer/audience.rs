//! What all viewers share: a limit on their number, and one copy of the meshes on their way.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use motiondeck_deck::Deck;
use motiondeck_shared::{codec, wire};

use crate::headcount::{Headcount, Place};
use crate::http::failure::{Code, Failure};
use crate::http::limits::MAX_VIEWERS;

/// A dataset's hash, and a skeleton's id in it.
type Figure = (u128, u32);

#[derive(Default)]
pub struct Audience {
    viewers: Headcount,
    looks: Mutex<HashMap<Figure, Weak<Vec<u8>>>>,
}

impl Audience {
    pub fn admit(&self) -> Result<Place, Failure> {
        let why =
            || format!("the server has {MAX_VIEWERS} viewers, which is its limit; close some");
        self.viewers.admit(MAX_VIEWERS).ok_or_else(|| Code::Busy.because(why()))
    }

    /// A skeleton's looks, encoded.
    pub fn looks(&self, deck: &Deck, skeleton: u32) -> Result<Arc<Vec<u8>>, Failure> {
        let dataset = deck.dataset();
        if skeleton as usize >= dataset.skeletons().len() {
            return Err(Code::NotFound.because(format!("there is no skeleton {skeleton}")));
        }
        let mut looks = self.looks.lock().unwrap_or_else(PoisonError::into_inner);
        looks.retain(|_, encoded| encoded.strong_count() > 0);
        let shared = looks.entry((dataset.hash(), skeleton)).or_default();
        if let Some(encoded) = shared.upgrade() {
            return Ok(encoded);
        }
        let encoded = Arc::new(codec::encode(&dataset.looks(skeleton)?));
        if encoded.len() > wire::MAX_LOOKS_BYTES {
            return Err(Code::TooLarge.because("the robot's meshes are too large to draw"));
        }
        *shared = Arc::downgrade(&encoded);
        Ok(encoded)
    }
}
