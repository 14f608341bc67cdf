//! What the targets share: each takes bytes as far through an import as they go.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use motiondeck_formats::{Model, ReadOptions, read_motions, walk};
use motiondeck_shared::clip::{self, Layout};
use motiondeck_shared::error::Error;

/// The robot of the formats' own tests, whose fixtures are seeds.
const TINY_ROBOT: &str = r#"<mujoco model="tiny"><worldbody><body name="root"><freejoint/>
  <body name="thigh"><joint name="hip" axis="0 1 0"/><geom size="0.1"/>
    <body name="shin" pos="0 0 -0.4"><joint name="knee" axis="-1 0 0"/></body></body>
  <body name="upper_arm"><joint name="arm" axis="0 3 4"/></body>
</body></worldbody></mujoco>"#;

/// Writes a file in this process's own temporary folder.
pub fn file_of(name: &str, bytes: &[u8]) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = env::temp_dir().join(format!("motiondeck-fuzz-{}", std::process::id()));
        fs::create_dir_all(&folder).unwrap();
        folder
    });
    let path = FOLDER.join(name);
    fs::write(&path, bytes).unwrap();
    path
}

/// The tiny robot, then those that `MOTIONDECK_FUZZ_ROBOTS` lists as `PATH` would.
pub fn robots() -> &'static [Model] {
    static ROBOTS: LazyLock<Vec<Model>> = LazyLock::new(|| {
        let listed = env::var_os("MOTIONDECK_FUZZ_ROBOTS");
        let tiny = file_of("tiny.xml", TINY_ROBOT.as_bytes());
        let paths = [tiny].into_iter().chain(listed.iter().flat_map(env::split_paths));
        paths.map(|path| Model::read(&path).unwrap()).collect()
    });
    &ROBOTS
}

/// The value, once any error is seen to be one line.
pub fn checked<T>(result: Result<T, Error>) -> Option<T> {
    result.inspect_err(|error| assert!(!error.to_string().contains('\n'), "{error:?}")).ok()
}

/// Decodes every field, as a small file or as a large one, then reads the motions.
pub fn container(bytes: &[u8]) {
    let path = file_of("motion", bytes);
    checked(walk(&path, bytes.len() & 2 != 0));
    import(&path, bytes.len());
}

pub fn motions(bytes: &[u8]) {
    import(&file_of("motion", bytes), bytes.len());
}

/// Takes the files of a SONIC folder from between form feeds.
pub fn sonic(bytes: &[u8]) {
    const PARTS: &str = "joint_pos.csv body_pos.csv body_quat.csv metadata.txt joint_vel.csv \
                         body_lin_vel.csv body_ang_vel.csv";
    let mut contents = bytes.split(|&byte| byte == b'\x0c');
    let write = |name| {
        let content = contents.next();
        let path = file_of(name, content.unwrap_or_default());
        if content.is_none() {
            fs::remove_file(&path).unwrap();
        }
        path
    };
    let paths: Vec<PathBuf> = PARTS.split(' ').map(write).collect();
    import(&paths[0], bytes.len());
}

/// Whether the bytes are a model.
pub fn model(bytes: &[u8]) -> bool {
    checked(Model::read(&file_of("model", bytes))).map(|model| model.visuals()).is_some()
}

/// The length picks the layout, so that an input is a plain file that can be opened by hand.
fn import(path: &Path, length: usize) {
    let layout = Layout::ALL[length % Layout::ALL.len()];
    let options = ReadOptions { robots: robots(), layout, fps: Some(30.0), ..Default::default() };
    checked(read_motions(path, &options, &mut |_, clip| {
        if let Some(clip) = checked(clip) {
            _ = clip::encode(&clip.motion, &clip.skeleton, layout);
        }
        Ok(())
    }));
}
