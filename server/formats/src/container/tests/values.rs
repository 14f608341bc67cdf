//! Every container gives what numpy and torch hold.

use std::collections::HashMap;

use super::*;
use crate::document::Item;
use crate::error::Error;

type Expected = HashMap<String, HashMap<String, (Vec<usize>, Vec<f64>)>>;

const NPZ: [&str; 2] = ["stored.npz", "deflated.npz"];
const PICKLES: [&str; 9] = [
    "object.npy",
    "protocol_5.pkl",
    "zlib.pkl",
    "bz2.pkl",
    "xz.pkl",
    "lzma.pkl",
    "lz4.pkl",
    "zip.pt",
    "legacy.pt",
];

fn each_document(names: &[&str], check: impl Fn(&str, Item)) {
    for name in names {
        for on_disk in [false, true] {
            check(name, read(&container(name), on_disk).expect(name).root());
        }
    }
}

#[test]
fn every_type_and_layout_gives_numpys_values() {
    let expected = fs::read(fixture("containers.json")).unwrap();
    let expected: Expected = serde_json::from_slice(&expected).unwrap();
    for (group, names) in [("arrays", &NPZ[..]), ("arrays", &PICKLES), ("others", &PICKLES)] {
        each_document(names, |name, root| {
            for (key, (shape, values)) in &expected[group] {
                let shape: Vec<_> = shape.iter().copied().map(Some).collect();
                let doubles = root.doubles(key, &shape).expect(name).values;
                // serde_json's parser may be one unit in the last place off.
                let same = |(a, b): (&f64, &f64)| (a - b).abs() <= f64::EPSILON * b.abs();
                assert_eq!(doubles.len(), values.len(), "{name} {key}");
                assert!(doubles.iter().zip(values).all(same), "{name} {key}: {doubles:?}");
                let rounded: Vec<f32> = values.iter().map(|&value| value as f32).collect();
                assert_eq!(root.floats(key, &shape).unwrap().values, rounded, "{name} {key}");
            }
        });
    }
}

#[test]
fn text_and_boxed_objects_read_alike_in_every_container() {
    each_document(&[&NPZ[..], &PICKLES].concat(), |name, root| {
        for key in ["unicode", "big_unicode", "bytes", "objects"] {
            assert_eq!(root.names(key).unwrap().unwrap(), ["hip", "genou é", ""], "{name} {key}");
        }
        for key in ["gender", "gender_bytes"] {
            assert_eq!(root.field(key).and_then(Item::text), Some("female"), "{name} {key}");
        }
        assert_eq!(root.field("boxed").unwrap().scalar("fps").unwrap(), Some(30.0), "{name}");
        assert_eq!(root.scalar("no_axes").unwrap(), Some(29.97), "{name}");
        assert!(!root.has("nothing"), "{name}");
    });
    each_document(&PICKLES, |_, root| assert_refused(root.scalar("mode"), "`__main__.Mode`"));
}

#[test]
fn later_versions_of_npy_zip_and_torch_are_read() {
    let cube: Vec<f32> = (-7..17).map(|quarters| quarters as f32 / 4.0).collect();
    each_document(&["zip64.npz"], |_, root| {
        for key in ["version_1", "version_2", "version_3"] {
            assert_eq!(root.floats(key, &[Some(2), Some(3), Some(4)]).unwrap().values, cube);
        }
    });
    each_document(&["version_3.pt"], |_, root| {
        assert_eq!(root.doubles("u4", &[None]).unwrap().values, [1.0, 4_294_967_295.0]);
    });
}

#[test]
fn protocol_2_gives_long_bytes_back_from_text() {
    let bytes: Vec<u8> = (0..=255).cycle().take(9000).collect();
    let text: String = bytes.iter().copied().map(char::from).collect();
    let array = [
        &b"cnumpy.core.multiarray\n_reconstruct\n)R(K\x01M\x28\x23\x85"[..],
        b"cnumpy\ndtype\nU\x02u1\x85R\x89c_codecs\nencode\nX",
        &(text.len() as u32).to_le_bytes(),
        text.as_bytes(),
        b"U\x06latin1\x86Rtb",
    ];
    for on_disk in [false, true] {
        let document = read(&pickle_of_x(&array.concat()), on_disk).unwrap();
        let values = document.root().floats("x", &[Some(9000)]).unwrap().values;
        assert!(values.into_iter().eq(bytes.iter().copied().map(f32::from)));
    }
}

#[test]
fn a_wrong_field_is_named_with_its_fault() {
    let document = read(&container("zlib.pkl"), false).unwrap();
    let root = document.root();
    assert_refused(root.floats("absent", &[]), "it has no `absent`");
    assert_refused(root.floats("<f4", &[None, Some(3)]), "`<f4` is an array of shape [2, 3, 4]");
    assert_refused(root.floats("unicode", &[None]), "numbers of shape [any]");
    assert_refused(root.float_rows("<f4", &[None; 3], 1..3), "has 2 rows");
    assert_refused(root.names("nested"), "save it as a list of strings");
    assert_refused(root.scalar("i1"), "save it as a number");

    let uneven = read(&pickle_of_x(b"K\x01K\x02\x86K\x03\x85\x86"), false).unwrap();
    assert_refused(uneven.root().floats("x", &[None; 2]), "`x`: its lists are uneven");
    let nan = read(&torch(&[0., 0., 0., 0., 0., f32::NAN], 0, &[3, 2], &[2, 1]), false).unwrap();
    assert_refused(nan.root().float_rows("x", &[None; 2], 1..3), "`x` is NaN in frame 2");
}

#[test]
fn what_does_not_fit_in_memory_is_unpacked_in_the_scratch_folder_under_no_name() {
    let file = file_of(&container("zlib.pkl"));
    let scratch = tempfile::tempdir().unwrap();
    let _open = crate::container::open(file.path(), true, Some(scratch.path())).unwrap();
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);

    let missing = scratch.path().join("missing");
    assert!(crate::container::open(file.path(), false, Some(&missing)).is_ok());
    let error = crate::container::open(file.path(), true, Some(&missing)).err().unwrap();
    assert!(
        matches!(error, Error::Io(_)) && error.to_string().contains(missing.to_str().unwrap()),
        "{error}"
    );
}

#[test]
fn a_large_files_arrays_stay_on_disk() {
    let values = 9 << 20;
    let file = file_of(&npy("<f4", false, &[values], &vec![0; 4 * values]));
    let Ok(Contents::Data(document)) = crate::container::open(file.path(), false, None) else {
        panic!()
    };
    let last = || document.root().array().unwrap().decode(values - 1..values, &mut vec![0f32]);
    assert!(last().is_ok());
    file.as_file().set_len(1 << 20).unwrap();
    assert_refused(last(), "truncated");
}
