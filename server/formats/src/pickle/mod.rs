//! Python's pickles (protocols 2 to 5), joblib's and torch's, read as data.
//!
//! Nothing here can run code. A global is only a name: `calls` makes data from the few that it
//! knows, and calling any other gives an opaque object.

mod calls;
mod machine;
mod numpy;
mod op;
mod torch;

use std::rc::Rc;

use self::machine::Machine;
pub use self::torch::Storages;
use crate::bytes::{Budget, Cursor, Span};
use crate::document::Document;
use crate::error::{Result, bail};

/// Reads bytes that hold one pickle, or a file that torch wrote in its format from before 1.6.
pub fn read(span: &Span, budget: &Rc<Budget>, storages: &Storages) -> Result<Document> {
    Document::build(budget, |document| {
        let mut input = Cursor::new(span);
        let root = match torch::is_legacy(&mut input)? {
            true => torch::read_legacy(span, &mut input, document, 0)?,
            false => Machine::new(&mut input, document, storages, 0).run()?,
        };
        if input.remaining() > 0 {
            bail!(
                "more data follows the pickle's end at byte {}; save all clips in one dict, with \
                 one call to dump",
                input.position()
            );
        }
        Ok(root)
    })
}
