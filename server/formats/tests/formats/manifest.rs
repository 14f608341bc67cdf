use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use motiondeck_formats::{Manifest, ManifestEntry, read_manifest, write_manifest};
use motiondeck_shared::error::Error;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::damage::damaged;
use crate::support::*;

const OURS: &str = "version: 1\nmotions:\n  - file: a.csv\n    weight: 2\n  - {file: b.csv}\n";
const PROTOMOTIONS: &str = "\
motions:
- file: walk.npy
  fps: 120.0
  idx: 0
  sub_motions:
  - {idx: 0, timings: {start: 0.0, end: 1.5}, weight: 0.25, labels: [a walk]}
  - {idx: 1, timings: {start: 1.5, end: -1}, weight: 0.75}
- {file: run.npy, weight: 3, timings: {start: 1, end: 2}}
";
const DEEPMIMIC: &str = "{\n\t\"Motions\": \n\t[\n\t\t{\"Weight\": 2, \"File\": \"a.csv\"},\n\t\t{\"File\": \"b.csv\"}\n\t]\n}";

fn option_keys() -> [String; 4] {
    ["fps", "source_quat", "scale", "up"].map(String::from)
}

fn options(keys: Value) -> Arc<motiondeck_formats::OptionKeys> {
    Arc::new(serde_json::from_value(keys).unwrap())
}

fn parse(bytes: impl AsRef<[u8]>) -> Result<Option<Manifest>, Error> {
    read_manifest(file_of(bytes).path(), &option_keys())
}

fn entries(bytes: impl AsRef<[u8]>) -> Vec<ManifestEntry> {
    parse(bytes).unwrap().unwrap().entries
}

fn entry(file: &str, weight: Option<f64>) -> ManifestEntry {
    ManifestEntry { file: file.into(), weight, ..Default::default() }
}

/// A folder of empty files, for a manifest at `repo/data/sets/all.yaml`.
struct Tree(TempDir);

impl Tree {
    fn of(files: &[&str]) -> Self {
        let tree = Self(TempDir::new().unwrap());
        for file in files.iter().chain(&["repo/data/sets/all.yaml"]) {
            fs::create_dir_all(tree.path(file).parent().unwrap()).unwrap();
            fs::write(tree.path(file), "").unwrap();
        }
        tree
    }

    fn path(&self, below: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(below)
    }

    /// Where the manifest's first entry is.
    fn locate(&self, text: &str, root: Option<&str>) -> Result<PathBuf, Error> {
        let path = self.path("repo/data/sets/all.yaml");
        fs::write(&path, text).unwrap();
        let manifest = read_manifest(&path, &option_keys())?.unwrap();
        manifest.locate(&manifest.entries[0], root.map(|root| self.path(root)).as_deref())
    }
}

#[test]
fn an_entry_passes_its_options_on() {
    let file = file_of(
        "version: 1\nmotions:\n- {file: 'a\\b.pkl', clip: 05_06, name: 1.10, weight: 1e-3, \
         start_s: 1, end_s: 2.5, robot: g1.xml, fps: 50, source_quat: wxyz, scale: .inf, up: Y}",
    );
    let expected = ManifestEntry {
        file: "a/b.pkl".into(),
        clip: Some("05_06".into()),
        name: Some("1.10".into()),
        weight: Some(0.001),
        start_s: Some(1.0),
        end_s: Some(2.5),
        robot: Some(file.path().with_file_name("g1.xml")),
        options: options(json!({"fps": 50.0, "source_quat": "wxyz", "scale": "inf", "up": "y"})),
    };
    assert_eq!(read_manifest(file.path(), &option_keys()).unwrap().unwrap().entries, [expected]);
}

#[test]
fn what_all_entries_share_is_written_once_and_read_for_each() {
    let entry = |file, up| options(json!({"file": file, "robot": "/g1.xml", "fps": 30, "up": up}));
    let written = [entry("a", "y"), entry("b", "z")].map(Arc::unwrap_or_clone);
    let text = write_manifest(written.into()).unwrap();
    assert_eq!(["g1.xml", "fps", "up"].map(|word| text.matches(word).count()), [1, 1, 2]);
    let [a, b, own] = &entries(&(text + "- {file: c, robot: /h1.xml, fps: 50}"))[..] else {
        panic!()
    };
    assert_eq!(a.options, options(json!({"fps": 30.0, "up": "y"})));
    assert_eq!(b.robot, Some("/g1.xml".into()));
    assert_eq!(own.robot, Some("/h1.xml".into()));
    assert_eq!(own.options, options(json!({"fps": 50.0})));
}

#[test]
fn each_sub_motion_is_an_entry() {
    let part = |file, weight, keys, start, end_s| ManifestEntry {
        options: options(keys),
        start_s: Some(start),
        end_s,
        ..entry(file, Some(weight))
    };
    let expected = [
        part("walk.npy", 0.25, json!({"fps": 120.0}), 0.0, Some(1.5)),
        part("walk.npy", 0.75, json!({"fps": 120.0}), 1.5, None),
        part("run.npy", 3.0, json!({}), 1.0, Some(2.0)),
    ];
    assert_eq!(entries(PROTOMOTIONS), expected);
}

#[test]
fn manifests_read_alike_however_they_were_written() {
    let texts = [
        OURS.into(),
        OURS.replace('\n', "\r\n"),
        OURS.replace('\n', "\r"),
        format!("\u{feff}# Our clips\n---\n{OURS}...\n"),
        OURS.replace("version: 1", "root_path: /somewhere").replace("2\n", "2\n    notes: .nan\n"),
        "version: 1\nmotions:\n- &a {file: a.csv, weight: 2}\n- {<<: *a, file: b.csv, weight: }"
            .into(),
        r#"{"version":1,"motions":[{"file":"a.csv","weight":2.0},{"file":"b.csv"}]}"#.into(),
        DEEPMIMIC.into(),
        format!("// Walks\n{}", DEEPMIMIC.replace("},", "}, // the best")),
    ];
    let mut files: Vec<Vec<u8>> = texts.map(String::into_bytes).into();
    files.push(format!("\u{feff}{OURS}").encode_utf16().flat_map(u16::to_le_bytes).collect());
    for bytes in files {
        let read = parse(&bytes).map(|found| found.map(|it| (it.entries, it.notes)));
        let expected = (vec![entry("a.csv", Some(2.0)), entry("b.csv", None)], vec![]);
        assert_eq!(read.map_err(|e| e.to_string()), Ok(Some(expected)), "{}", bytes.escape_ascii());
    }
}

#[test]
fn other_files_are_no_manifests() {
    for bytes in [
        &b""[..],
        b"\x80\x04motions: file:",
        b"1,2,3\n",
        b"env:\n  motions:\n  - file: a.pkl\n",
        b"motions: [walk, run]\n",
        b"num_motions: 3\nfile: a\n",
    ] {
        assert!(parse(bytes).unwrap().is_none(), "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_mistake_is_named_with_its_entry() {
    for (from, to, words) in [
        ("weight: 2", "weight: -1", "entry 1 (`a.csv`): its weight is -1"),
        ("weight: 2", "weight: .nan", "entry 1 (`a.csv`): its weight is NaN"),
        ("weight: 2", "weight: heavy", "line 4"),
        (
            "b.csv",
            "b.csv, start_s: 2, end_s: 2",
            "entry 2 (`b.csv`): it starts at 2 s and ends at 2",
        ),
        ("b.csv", "b.csv, start_s: -1", "entry 2 (`b.csv`): its start is -1"),
        ("b.csv", "b.csv, end_s: .inf", "its end is inf"),
        ("weight", "wieght", "unknown key `wieght`; did you mean `weight`?"),
        ("weight", "start", "did you mean `start_s`?"),
        ("weight", "source-quat", "did you mean `source_quat`?"),
        ("weight: 2", "sub_motions: []", "unknown key `sub_motions`; the keys here are file, clip"),
        ("motions:", "root_path: a\nmotions:", "unknown key `root_path`"),
        ("motions:", "weight: 2\nmotions:", "unknown key `weight`"),
        ("motions:", "robot: [a, b]\nmotions:", "its `robot` is not a path"),
        ("file: b.csv", "weight: 1", "entry 2: it has no `file`"),
        ("b.csv}", "b.c", "line 5"),
        ("version: 1", "version: 2", "version 2, and this motiondeck reads version 1"),
        ("version: 1", "version: one", "write `version: 1`"),
        (OURS, "version: 2\nmotions: {walk: a.csv}", "version 2, and this motiondeck"),
        (OURS, "version: 1\nmotions:\n", "it lists no motions"),
    ] {
        assert_refused(parse(OURS.replace(from, to)), words);
    }
    let negative = PROTOMOTIONS.replace("0.75", "-0.75");
    assert_refused(parse(negative), "entry 1 (`walk.npy`): sub-motion 2: its weight is -0.75");
}

#[test]
fn a_trainers_manifest_may_have_any_key() {
    let manifest = parse("motions:\n- {file: a, description: b, wieght: 2}").unwrap().unwrap();
    assert_eq!(manifest.entries, [entry("a", None)]);
    assert_eq!(manifest.notes, ["ignored the key `wieght`; did you mean `weight`?"]);
}

#[test]
fn repeated_aliases_and_deep_nesting_are_refused() {
    let level = |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(9));
    let laughs: String = (0..12).map(level).collect();
    let motions = "motions:\n- file: a\n";
    assert_refused(parse(format!("{motions}a0: &a0 x\n{laughs}")), "not a valid manifest");
    assert_refused(parse(format!("{motions}a: {}", "[".repeat(100_000))), "not a valid manifest");
    let name = "a".repeat(4000);
    let parts = "{},".repeat(100_000);
    let copies = format!("motions:\n- {{file: {name}, sub_motions: [{parts}]}}");
    assert_refused(parse(copies), "sub-motions");
}

#[test]
fn each_producers_paths_are_found() {
    let tree = Tree::of(&["repo/data/sets/a.npy", "repo/data/motions/b.pkl", "twist/mocap/0.pkl"]);
    let twist = format!("root_path: {}\n", tree.path("twist").display());
    let absolute = tree.path("twist/mocap/0.pkl").display().to_string();
    for (top, file, found) in [
        ("version: 1\n", "a.npy", "repo/data/sets/a.npy"),
        ("", "a.npy", "repo/data/sets/a.npy"),
        ("", "data/motions/b.pkl", "repo/data/motions/b.pkl"),
        ("", "data\\motions\\b.pkl", "repo/data/motions/b.pkl"),
        ("", &absolute, "twist/mocap/0.pkl"),
        (&twist, "mocap/0.pkl", "twist/mocap/0.pkl"),
        ("root_path: data/motions\n", "b.pkl", "repo/data/motions/b.pkl"),
    ] {
        let located = tree.locate(&format!("{top}motions:\n- file: {file}"), None);
        assert_eq!(located.unwrap(), tree.path(found), "{top}{file}");
    }
    let from_working_directory = tree.locate("motions:\n- file: src/lib.rs", None);
    assert_eq!(from_working_directory.unwrap(), Path::new("src/lib.rs"));
}

#[test]
fn a_missing_file_says_where_it_was_sought() {
    let tree = Tree::of(&["repo/b.pkl"]);
    let folder = tree.path("repo/data/sets").display().to_string();
    for (text, words) in [
        ("version: 1\nmotions:\n- file: b.pkl", folder.as_str()),
        ("motions:\n- file: c.pkl", "the working directory"),
        ("root_path: /home/author\nmotions:\n- file: c.pkl", "/home/author (`root_path`)"),
        ("motions:\n- file: C:\\clips\\b.pkl", "from another machine"),
    ] {
        assert_refused(tree.locate(text, None), words);
        assert_refused(tree.locate(text, None), "--root");
    }
}

#[test]
fn two_different_files_are_never_chosen_between() {
    let tree = Tree::of(&["repo/data/sets/src/lib.rs", "repo/m/a.pkl", "m/a.pkl"]);
    for file in ["src/lib.rs", "m/a.pkl"] {
        assert_refused(tree.locate(&format!("motions:\n- file: {file}"), None), "different files");
    }
    let ours = tree.locate("version: 1\nmotions:\n- file: src/lib.rs", None);
    assert_eq!(ours.unwrap(), tree.path("repo/data/sets/src/lib.rs"));
}

#[test]
fn a_root_takes_the_longest_end_of_a_path() {
    let tree = Tree::of(&["here/set/mocap/0.pkl", "here/0.pkl", "repo/data/sets/mocap/0.pkl"]);
    for (text, root) in [
        ("root_path: /home/author/set\nmotions:\n- file: mocap/0.pkl", "here/set"),
        ("root_path: /home/author/set\nmotions:\n- file: mocap/0.pkl", "here"),
        ("version: 1\nmotions:\n- file: mocap/0.pkl", "here/set"),
        ("motions:\n- file: /home/author/set/mocap/0.pkl", "here"),
        ("motions:\n- file: D:\\set\\mocap\\0.pkl", "here"),
        ("motions:\n- file: data/mocap/0.pkl", "here/set/mocap"),
    ] {
        assert_eq!(tree.locate(text, Some(root)).unwrap(), tree.path("here/set/mocap/0.pkl"));
    }
    let twins = "motions:\n- file: /a/walk/0.pkl\n- file: /a/run/0.pkl";
    assert_refused(tree.locate(twins, Some("here")), "another entry's path ends alike");
    assert_refused(tree.locate("motions:\n- file: 1.pkl", Some("here")), "no such file in");
    assert_refused(tree.locate(twins, Some("nowhere")), "is not a folder");
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn what_a_json_writer_lists_is_read(
        listed in vec(("[a-zé0-9 #:'\"{},*&.-]{1,12}", option::of(0.0..1e9)), 1..5),
    ) {
        let motions = listed.iter().map(|(file, weight)| json!({"file": file, "weight": weight}));
        let text = json!({"version": 1, "motions": motions.collect::<Vec<_>>()}).to_string();
        let expected: Vec<_> = listed.iter().map(|(file, weight)| entry(file, *weight)).collect();
        prop_assert_eq!(entries(text), expected);
    }

    #[test]
    fn written_text_stays_text(
        names in vec(prop_oneof![
            r"(?s).{1,6}",
            r"[-0-9.e_:xo~ #,\[\]{}&*!|>%@`'\x22\\\t\n\x7f\x85\xa0\u2028\ufeff\ufffe]{1,6}",
            "y|no|null|true|<<|\\.nan|2024-01-01",
        ], 1..5),
    ) {
        let entry = |name| serde_json::from_value(json!({"file": "a", "name": name})).unwrap();
        let text = write_manifest(names.iter().map(entry).collect()).unwrap();
        let read: Vec<_> = entries(&text).into_iter().filter_map(|it| it.name).collect();
        prop_assert_eq!(read, names, "{}", text);
    }

    #[test]
    fn a_damaged_manifest_gives_sound_entries_or_one_line(
        bytes in damaged([OURS, PROTOMOTIONS, DEEPMIMIC].map(Vec::from).into()),
    ) {
        match parse(bytes) {
            Ok(manifest) => for entry in manifest.into_iter().flat_map(|it| it.entries) {
                prop_assert!(entry.weight.is_none_or(|weight| (0.0..f64::INFINITY).contains(&weight)));
                prop_assert!(entry.end_s.is_none_or(|end| end > entry.start_s.unwrap_or(0.0)));
            },
            Err(error) => prop_assert!(!matches!(error, Error::Io(_)) && !error.to_string().contains('\n')),
        }
    }
}
