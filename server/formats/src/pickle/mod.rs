//! Python's pickles (protocols 0 to 5), joblib's and torch's, read as data.
//!
//! Nothing here can run code. A global is only a name: `calls` makes data from the few that it
//! knows. Any other class gives the dict that is its instance's state, or else an opaque object.

mod calls;
mod machine;
pub mod op;
mod torch;

use std::rc::Rc;

use self::torch::Storages;
use crate::bytes::{Budget, Cursor, Span};
use crate::document::Document;
use crate::error::{Result, bail};

/// Whether a file that starts with these bytes is a pickle.
pub fn is_pickle(head: &[u8]) -> bool {
    // Protocols 0 and 1 have no header, but they put their first object in the memo at once.
    let after_first_object = match head {
        [op::PROTO] | [op::PROTO, 2..=5, ..] => return true,
        [op::MARK, op::DICT | op::LIST, rest @ ..] => rest,
        [op::EMPTY_DICT | op::EMPTY_LIST, rest @ ..] => rest,
        [op::GLOBAL, names @ ..] | [op::MARK, op::INST, names @ ..] => {
            names.splitn(3, |&byte| byte == b'\n').nth(2).unwrap_or_default()
        }
        _ => return false,
    };
    matches!(after_first_object, [op::PUT, b'0' | b'1', b'\n', ..] | [op::BINPUT, 0 | 1, ..])
}

/// Reads bytes that hold one pickle, or a file that torch wrote in its format from before 1.6.
pub fn read(span: &Span, budget: &Rc<Budget>) -> Result<Document> {
    read_with_storages(span, budget, &|_, _| None)
}

pub fn read_with_storages(span: &Span, budget: &Rc<Budget>, find: Storages) -> Result<Document> {
    Document::build(budget, |document| {
        let mut input = Cursor::new(span);
        let root = if torch::is_legacy(&mut input)? {
            torch::read_legacy(&mut input, document, 0)?
        } else {
            machine::run(&mut input, document, find, 0)?
        };
        if input.remaining() > 0 {
            bail!(
                "more data follows the pickle's end at byte {}; save all clips in one dict, with \
                 one call to dump",
                input.position
            );
        }
        Ok(root)
    })
}
