//! No damage to a file makes a reader panic, and no truncated pickle is taken for a whole one.

use motiondeck_shared::error::Error;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::phc::pickle;
use crate::support::*;

#[test]
fn a_pickle_cut_at_any_byte_is_called_truncated() {
    for name in ["same_joblib", "same_protocol_2", "same_protocol_5", "same_zlib", "same_gzip"] {
        let bytes = pickle(name);
        // The first two bytes tell the container.
        for end in 2..bytes.len() {
            assert_refused(read(&bytes[..end]), "truncated");
        }
    }
}

/// One of the files with a few bytes replaced, removed, inserted or copied from elsewhere in it.
pub fn damaged(files: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let edits = vec((0..4, any::<Index>(), any::<Index>(), any::<u8>()), 1..4);
    (select(files), edits).prop_map(|(mut bytes, edits)| {
        for (kind, at, from, byte) in edits {
            let at = at.index(bytes.len());
            match kind {
                0 => bytes[at] = byte,
                1 => bytes[at] = *from.get(&bytes),
                2 => bytes.insert(at, *from.get(&bytes)),
                _ => _ = bytes.remove(at),
            }
        }
        bytes
    })
}

fn motion_files() -> Vec<Vec<u8>> {
    let names = ["joblib", "unaligned", "transposed", "protocol_2", "protocol_4", "zlib"];
    let mut files = names.map(|name| pickle(&format!("same_{name}"))).to_vec();
    files.push(
        "# é\n,x,y,z,x,y,z,w,hip,knee,arm\n0,0,0,1,0,0,0,1,1,2,3\n1,0,0,1,0,0,0,1,.1,\"2\",3"
            .into(),
    );
    files
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn a_damaged_motion_file_gives_whole_frames_or_one_line(bytes in damaged(motion_files())) {
        match read(bytes) {
            Ok(file) => for clip in file.clips {
                let frames = clip.motion.root_pos.len();
                prop_assert_eq!(clip.motion.root_rot.len(), frames);
                prop_assert_eq!(clip.motion.dof_pos.len(), 3 * frames);
            },
            Err(error) => prop_assert!(!matches!(error, Error::Io(_)) && !error.to_string().contains('\n')),
        }
    }
}
