//! Imports of the demo's CSV files, checked against the numbers in those files.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use motiondeck_formats::Model;
use motiondeck_import::export::{ExportOptions, Format, export};
use motiondeck_import::{Import, ImportSpec, OpenOptions, Source, store};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::options::{JointOrder, UpAxis, Velocities};
use motiondeck_shared::query::QuatOrder;
use serde_json::{Value, json};
use tempfile::TempDir;

const ASSETS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets");

/// A folder with `clips/a.csv` and `clips/b.csv`, and room for a store.
struct Sandbox(TempDir);

impl Sandbox {
    fn new() -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        fs::create_dir(sandbox.path("clips")).unwrap();
        sandbox.write("clips/a.csv", walk(0..30));
        sandbox.write("clips/b.csv", walk(10..50));
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    /// A spec with no option but the store.
    fn bare_spec(&self, source: &str) -> ImportSpec {
        let mut options = OpenOptions::default();
        options.store = Some(self.path("store"));
        ImportSpec::new(&[self.path(source)], &options)
    }

    fn spec(&self, source: &str) -> ImportSpec {
        let mut spec = self.bare_spec(source);
        spec.options.robots.push(robot());
        spec.options.fps = Some(30.0);
        spec
    }

    fn import_entries(&self, entries: &[Value]) -> Result<Import> {
        ImportSpec { sources: vec![Source::entries(entries)?], ..self.spec("") }.import()
    }

    /// The store's `.deck`s, each with its inode, which a rebuild changes.
    fn stores(&self) -> Vec<(PathBuf, u64)> {
        let paths = store::entries(&self.path("store")).unwrap().into_iter();
        let mut stores: Vec<_> = paths
            .map(|it| (PathBuf::from(&it.path), fs::metadata(&it.path).unwrap().ino()))
            .collect();
        stores.sort();
        stores
    }
}

fn robot() -> PathBuf {
    Path::new(ASSETS).join("humanoid.xml")
}

/// Some rows of the demo's walk.
fn walk(rows: std::ops::Range<usize>) -> String {
    let text = fs::read_to_string(Path::new(ASSETS).join("clips/walk.csv")).unwrap();
    text.split_inclusive('\n').skip(rows.start).take(rows.len()).collect()
}

fn numbers(csv: &str) -> Vec<Vec<f32>> {
    csv.lines().map(|row| row.split(',').map(|cell| cell.parse().unwrap()).collect()).collect()
}

fn names(import: &Import) -> Vec<&str> {
    import.dataset.source_order().iter().map(|&id| import.dataset[id].name.as_str()).collect()
}

#[track_caller]
fn assert_plays(import: &Import, name: &str, csv: &str) {
    let id = import.dataset.id(name).unwrap();
    let mut bytes = vec![0; import.dataset[id].bytes as usize];
    let motion = import.dataset.read(id, &mut bytes).unwrap().decode();
    let rows = numbers(csv);
    assert_eq!(motion.frames(), rows.len());
    for (frame, row) in rows.iter().enumerate() {
        let found = [&motion.root_pos[frame].to_array()[..], motion.dofs(frame)].concat();
        let expected = [&row[..3], &row[7..]].concat();
        assert_eq!(found.len(), expected.len());
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3), "frame {frame}");
    }
}

#[track_caller]
fn refusal<T>(result: Result<T>) -> String {
    result.err().expect("it should have been refused").to_string()
}

#[test]
fn a_folder_gives_its_motions_and_passes_over_other_files() {
    let sandbox = Sandbox::new();
    sandbox.write("clips/README.md", "These are walks.\n");
    let import = sandbox.spec("clips").import().unwrap();
    assert_eq!(names(&import), ["a", "b"]);
    assert_eq!(import.formats(), ["csv", "csv"]);
    assert!(import.report.skipped().is_empty());
    assert_plays(&import, "a", &walk(0..30));
    assert_plays(&import, "b", &walk(10..50));
}

#[test]
fn a_manifest_orders_cuts_names_and_weighs_its_clips() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "list.yaml",
        "version: 1\nmotions:\n- {file: clips/b.csv, weight: 2, fps: 60}\n\
         - {file: clips/a.csv, start_s: 0.2, end_s: 0.5, name: part}",
    );
    let import = sandbox.spec("list.yaml").import().unwrap();
    assert_eq!(names(&import), ["clips/b", "part"]);
    let first = &import.dataset[import.dataset.source_order()[0]];
    assert_eq!((first.weight, first.fps), (2.0, 60.0));
    assert_plays(&import, "part", &walk(6..16));
}

#[test]
fn every_key_sets_its_option() {
    let keys = json!({
        "layout": "bodies", "velocities": "central", "resample": 50, "fps": 30, "scale": 0.01,
        "source_quat": "wxyz", "source_joint_order": "isaac", "up": "Y",
        "keys": {"qpos": "states"}, "as_is": true, "match_joints": true,
    });
    let options = OpenOptions::from_keys(keys.as_object().unwrap().clone()).unwrap();
    assert_eq!(options.layout, Some(Layout::Bodies));
    assert_eq!(options.velocities, Some(Velocities::Central));
    assert_eq!([options.resample, options.fps, options.scale], [50.0, 30.0, 0.01].map(Some));
    assert_eq!(options.source_quat, Some(QuatOrder::Wxyz));
    assert_eq!(options.source_joint_order, Some(JointOrder::Isaac));
    assert_eq!(options.up, Some(UpAxis::Y));
    assert_eq!(options.keys.as_deref(), Some("qpos=states"));
    assert!(options.as_is && options.match_joints);
}

#[test]
fn a_bad_option_in_a_manifest_is_named_with_its_entry() {
    let sandbox = Sandbox::new();
    for (key, words) in [
        ("fps: 0.02", "`fps` is 0.02; give frames a second"),
        ("resample: .nan", "`resample` is NaN; give frames a second"),
        ("scale: 0", "`scale` is 0"),
        ("scale: big", "it must be a number"),
        ("source_quat: zyx", r#"give "xyzw" or "wxyz""#),
        ("keys: {pose: states}", "`keys` is not valid"),
        ("strict: true", "unknown key `strict`"),
    ] {
        sandbox.write("list.yaml", format!("version: 1\nmotions:\n- {{file: clips/a.csv, {key}}}"));
        let why = refusal(sandbox.spec("list.yaml").import());
        assert!([words, "list.yaml", "clips/a.csv"].iter().all(|it| why.contains(it)), "{why}");
    }
}

#[test]
fn the_time_between_frames_is_not_taken_for_a_rate() {
    let sandbox = Sandbox::new();
    let mut spec = sandbox.spec("clips");
    spec.options.fps = Some(1.0 / 30.0);
    assert!(refusal(spec.import()).contains("not the time between frames"));
}

#[test]
fn the_store_is_reused_until_a_file_changes() {
    let sandbox = Sandbox::new();
    let spec = sandbox.spec("clips");
    let first = spec.import().unwrap();
    let stores = sandbox.stores();
    assert_eq!(spec.import().unwrap().dataset.hash(), first.dataset.hash());
    assert!(spec.rescan(&first.previous, &|| {}).unwrap().is_none());
    assert_eq!(sandbox.stores(), stores);

    sandbox.write("clips/a.csv", walk(5..25));
    let second = spec.rescan(&first.previous, &|| {}).unwrap().unwrap();
    assert_plays(&second, "a", &walk(5..25));
    assert_plays(&second, "b", &walk(10..50));
    assert_plays(&first, "a", &walk(0..30));
    assert_plays(&spec.import().unwrap(), "a", &walk(5..25));
}

#[test]
fn a_broken_file_is_skipped_unless_it_was_named() {
    let sandbox = Sandbox::new();
    let whole = walk(0..30);
    sandbox.write("clips/cut.csv", &whole[..whole.len() - 100]);
    let mut spec = sandbox.spec("clips");
    let import = spec.import().unwrap();
    assert_eq!(names(&import), ["a", "b"]);
    let [skipped] = &import.report.skipped()[..] else { panic!("one file should be skipped") };
    assert_eq!(Path::new(&skipped.path), sandbox.path("clips/cut.csv"));

    assert!(matches!(sandbox.spec("clips/cut.csv").import(), Err(Error::Format(_))));
    spec.options.strict = true;
    let Err(Error::Format(why)) = spec.import() else { panic!("it should have been refused") };
    assert!(why.with_keywords().contains("strict=True allows no skipped file"), "{why}");
}

#[test]
fn a_rescan_keeps_the_clips_of_a_file_that_broke() {
    let sandbox = Sandbox::new();
    let spec = sandbox.spec("clips");
    let first = spec.import().unwrap();
    sandbox.write("clips/a.csv", "1,2\n3");
    let second = spec.rescan(&first.previous, &|| {}).unwrap().unwrap();
    assert_plays(&second, "a", &walk(0..30));
    assert!(second.report.skipped()[0].reason.contains("its earlier version stays in service"));
    assert_eq!(names(&spec.import().unwrap()), ["b"]);
}

#[test]
fn a_corrupt_store_is_rebuilt() {
    let sandbox = Sandbox::new();
    let spec = sandbox.spec("clips");
    let import = spec.import().unwrap();
    let (store, inode) = sandbox.stores().remove(0);
    let id = import.dataset.id("a").unwrap();
    let mut clip = vec![0; import.dataset[id].bytes as usize];
    import.dataset.read(id, &mut clip).unwrap();
    let offset = fs::read(&store).unwrap().windows(clip.len()).position(|it| it == clip).unwrap();
    let middle = clip.len() / 2;
    let file = File::options().write(true).open(&store).unwrap();
    file.write_all_at(&[!clip[middle]], (offset + middle) as u64).unwrap();

    assert_plays(&import, "a", &walk(0..30));
    assert_ne!(sandbox.stores()[0].1, inode);

    fs::write(&store, "no longer a deck").unwrap();
    assert_plays(&spec.import().unwrap(), "b", &walk(10..50));
}

#[test]
fn each_list_of_entries_finds_its_own_store_again() {
    let sandbox = Sandbox::new();
    let a = json!({"file": sandbox.path("clips/a.csv"), "name": "first", "weight": 3});
    let b = json!({"file": sandbox.path("clips/b.csv"), "name": "second"});
    let lists = [vec![b.clone(), a.clone()], vec![a]];
    let both = sandbox.import_entries(&lists[0]).unwrap();
    assert_eq!(names(&both), ["second", "first"]);
    let one = sandbox.import_entries(&lists[1]).unwrap();
    assert_eq!((names(&one), one.dataset[0].weight), (vec!["first"], 3.0));
    assert_plays(&one, "first", &walk(0..30));

    let stores = sandbox.stores();
    lists.iter().for_each(|list| drop(sandbox.import_entries(list).unwrap()));
    assert_eq!(sandbox.stores(), stores);
    assert!(
        refusal(sandbox.import_entries(&[json!({"fiel": "a"})])).contains("did you mean `file`")
    );
}

#[test]
fn a_skeleton_in_memory_serves_as_the_robot() {
    let sandbox = Sandbox::new();
    let mut spec = sandbox.spec("clips");
    spec.options.robots.clear();
    spec.skeletons.push((*Model::read(&robot()).unwrap().skeleton).clone());
    assert_plays(&spec.import().unwrap(), "a", &walk(0..30));
    let stores = sandbox.stores();
    spec.import().unwrap();
    assert_eq!(sandbox.stores(), stores);
}

#[test]
fn a_written_manifest_needs_no_options() {
    let sandbox = Sandbox::new();
    let mut spec = sandbox.spec("clips");
    spec.options.resample = Some(50.0);
    spec.options.layout = Some(Layout::Bodies);
    let import = spec.import().unwrap();
    sandbox.write("all.yaml", import.manifest(names(&import).into_iter()).unwrap());
    assert_eq!(
        sandbox.bare_spec("all.yaml").import().unwrap().dataset.hash(),
        import.dataset.hash()
    );
}

#[test]
fn an_export_reads_back() {
    let sandbox = Sandbox::new();
    let import = sandbox.spec("clips").import().unwrap();
    let write =
        |out: &str, format| export(&import, &sandbox.path(out), &ExportOptions::new(format), &[]);
    write("all.deck", Format::Deck).unwrap();
    assert_plays(&sandbox.bare_spec("all.deck").import().unwrap(), "b", &walk(10..50));
    assert!(refusal(write("all.deck", Format::Deck)).contains("pass --force"));

    write("out", Format::Csv).unwrap();
    let written = numbers(&fs::read_to_string(sandbox.path("out/b.csv")).unwrap()).concat();
    let mut source = numbers(&walk(10..50));
    // The demo's quaternions are rounded to four decimals, and an import normalises them.
    for row in &mut source {
        let length = row[3..7].iter().map(|part| part * part).sum::<f32>().sqrt();
        row[3..7].iter_mut().for_each(|part| *part /= length);
    }
    let source = source.concat();
    assert_eq!(written.len(), source.len());
    assert!(written.iter().zip(source).all(|(a, b)| (a - b).abs() < 1e-5));
    assert!(refusal(write("clips/out", Format::Csv)).contains("read twice"));
}
