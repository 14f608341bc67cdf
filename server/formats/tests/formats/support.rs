use std::fs;
use std::path::{Path, PathBuf};

use motiondeck_formats::{Model, ReadOptions, SourceClip, Summary, read_motions};
use motiondeck_shared::error::Error;
use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// Depth first its joints are hip, knee, arm; in Isaac's order they are arm, hip, knee.
pub const ROBOT: &str = r#"<mujoco model="tiny"><worldbody>
<body name="root"><freejoint/>
  <body name="thigh"><joint name="hip" axis="0 1 0"/>
    <body name="shin" pos="0 0 -0.4"><joint name="knee" axis="-1 0 0"/></body>
  </body>
  <body name="upper_arm"><joint name="arm" axis="0 3 4"/></body>
</body>
</worldbody></mujoco>"#;

/// A property test that tries the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn expected<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_slice(&fs::read(fixture(name)).unwrap()).unwrap()
}

pub fn file_of(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

/// All that a file gives.
#[derive(Debug, PartialEq)]
pub struct MotionFile {
    pub keys: Vec<String>,
    pub clips: Vec<SourceClip>,
    pub notes: Vec<String>,
}

/// Fails if any clip does.
pub fn read_file(path: &Path, options: &ReadOptions) -> Result<MotionFile, Error> {
    let mut keys = Vec::new();
    let mut clips = Vec::new();
    let Summary { notes, .. } = read_motions(path, options, &mut |key, clip| {
        keys.push(key.to_owned());
        clips.push(clip);
        Ok(())
    })?;
    let notes = notes.iter().map(|note| note.to_string()).collect();
    Ok(MotionFile { keys, clips: clips.into_iter().collect::<Result<_, _>>()?, notes })
}

/// The model without its temporary path, so that models can be compared.
pub fn model(xml: impl AsRef<[u8]>) -> Result<Model, Error> {
    let mut model = Model::read(file_of(xml).path())?;
    model.path.clear();
    Ok(model)
}

/// [`ROBOT`] under another name, with one piece of its text replaced.
pub fn other_robot(from: &str, to: &str) -> Model {
    model(ROBOT.replace("tiny", "other").replace(from, to)).unwrap()
}

pub fn read_with(bytes: impl AsRef<[u8]>, options: ReadOptions) -> Result<MotionFile, Error> {
    read_file(file_of(bytes).path(), &options)
}

/// For [`ROBOT`], with `--fps 30`.
pub fn read(bytes: impl AsRef<[u8]>) -> Result<MotionFile, Error> {
    let robots = &[model(ROBOT).unwrap()];
    read_with(bytes, ReadOptions { robots, fps: Some(30.0), ..Default::default() })
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, Error>, words: &str) {
    let Err(error) = result else { panic!("read, instead of being refused with {words:?}") };
    assert!(error.to_string().contains(words), "{error:?} lacks {words:?}");
    assert!(!matches!(error, Error::Io(_)));
}

#[track_caller]
pub fn assert_close(ours: &[f64], theirs: &[f64], tolerance: f64, what: &str) {
    assert_eq!(ours.len(), theirs.len(), "{what}");
    for (index, (a, b)) in ours.iter().zip(theirs).enumerate() {
        assert!((a - b).abs() <= tolerance, "{what}: value {index} is {a}, not {b}");
    }
}
