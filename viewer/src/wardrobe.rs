//! Robots' shapes and meshes, which arrive in pieces behind the frames.

use std::rc::Rc;

use motiondeck_shared::codec;
use motiondeck_shared::shape::Visuals;
use motiondeck_shared::wire::MAX_VISUALS_BYTES;

/// The two on stage, and one to go back to.
const MOST_KEPT: usize = 3;
/// Decoding counts each index at its full width, where it travels in fewer bytes.
const MAX_DECODED_BYTES: usize = 4 * MAX_VISUALS_BYTES - 1;

/// Visuals by skeleton id, for one connection.
#[derive(Debug, Default)]
pub struct Wardrobe {
    /// Oldest first.
    kept: Vec<(u32, Rc<Visuals>)>,
    arriving: (u32, Vec<u8>),
}

impl Wardrobe {
    /// A skeleton's looks, once all of them are here. They have no shapes if its model has none.
    pub fn get(&self, skeleton: u32) -> Option<&Rc<Visuals>> {
        self.kept.iter().find(|(of, _)| *of == skeleton).map(|(_, looks)| looks)
    }

    /// How many bytes of them have come, unless all have.
    pub fn received(&self, skeleton: u32) -> Option<u32> {
        let (of, bytes) = &self.arriving;
        self.get(skeleton).is_none().then_some(if *of == skeleton { bytes.len() as u32 } else { 0 })
    }

    /// Takes the next piece. If the whole cannot be read, the robot keeps its bones.
    pub fn receive(&mut self, skeleton: u32, piece: &[u8], is_last: bool) -> Result<(), String> {
        if self.arriving.0 != skeleton {
            self.arriving = (skeleton, Vec::new());
        }
        self.arriving.1.extend(piece);
        if !is_last {
            return Ok(());
        }
        let looks = codec::decode::<_, MAX_DECODED_BYTES>(&std::mem::take(&mut self.arriving.1));
        let outcome =
            looks.as_ref().map(drop).map_err(|why| format!("cannot read the meshes: {why}"));
        self.keep(skeleton, looks.unwrap_or_default());
        outcome
    }

    /// Ends the asking for a skeleton.
    pub fn keep(&mut self, skeleton: u32, looks: Visuals) {
        self.kept.drain(..self.kept.len().saturating_sub(MOST_KEPT - 1));
        self.kept.push((skeleton, Rc::new(looks)));
    }
}
