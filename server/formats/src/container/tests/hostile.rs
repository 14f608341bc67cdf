//! Files that would run code, or cost far more than their size.

use super::*;

#[test]
fn promise_7_os_system_runs_in_no_container() {
    let folder = tempfile::tempdir().unwrap();
    let command = format!("touch {}", folder.path().join("ran").display());
    let length = (command.len() as u32).to_le_bytes();
    let call = [b"cos\nsystem\nX", &length[..], command.as_bytes(), b"\x85R"].concat();
    let pickle = pickle_of_x(&call);
    let member = npy("|O", false, &[], &[b"\x80\x02", &call[..], b"."].concat());
    let legacy_head = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.";
    for file in [
        zlib(&pickle),
        npy("|O", false, &[], &pickle),
        zip_of(&[("x.npy", &member)]),
        zip_of(&[("a/data.pkl", &pickle)]),
        [legacy_head, &pickle[..], b"]."].concat(),
        pickle,
    ] {
        let document = read(&file, false).unwrap();
        assert_refused(document.root().scalar("x"), "only running `os.system` would make");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_bad_npz_member_matters_only_when_it_is_used() {
    let good = npy("|u1", false, &[], &[30]);
    let cut = npy("<f4", false, &[1 << 40], &[]);
    let document = read(&zip_of(&[("cut.npy", &cut), ("fps.npy", &good)]), false).unwrap();
    assert_eq!(document.root().scalar("fps").unwrap(), Some(30.0));
    assert_refused(document.root().floats("cut", &[None]), "`cut`: its data ends early");
}

#[test]
fn a_zip_member_must_match_its_directory() {
    let checksum = 16;
    let size = 24;
    for (name, field, value, words) in [
        ("stored.npz", checksum, 1, "checksum"),
        ("deflated.npz", checksum, 1, "checksum"),
        ("deflated.npz", size, 1 << 20, "checksum"),
        ("deflated.npz", size, 1u32 << 30, "would unpack to over 128 MiB"),
    ] {
        let mut zip = container(name);
        set_in_directory(&mut zip, field, &value.to_le_bytes());
        assert_refused(read(&zip, false).unwrap().root().scalar("no_axes"), words);
    }
}

#[test]
fn inflation_stops_at_the_limit() {
    let mut megabyte = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    megabyte.write_all(&b"\x80\x02".repeat(1 << 19)).unwrap();
    let gigabyte = megabyte.finish().unwrap().repeat(1 << 10);
    assert_refused(read(&gigabyte, false), "would unpack to over");
}

#[test]
fn repeated_references_cannot_make_much_of_a_small_file() {
    let words = "repeat the same data to over 128 MiB";
    for (shape, strides) in [([1 << 20, 1 << 20], [0, 0]), ([1 << 40, 0], [1, 1])] {
        let document = read(&torch(&[1.0], 0, &shape, &strides), false).unwrap();
        assert_refused(document.root().floats("x", &[None; 2]), words);
    }
    let doubling_tuples = pickle_of_x(&[b"K\x01", &b"2\x86".repeat(30)[..]].concat());
    assert_refused(read(&doubling_tuples, false).unwrap().root().floats("x", &[None; 30]), words);

    let megabyte = read(&torch(&[1.0], 0, &[1 << 18], &[0]), false).unwrap();
    assert_refused(
        (0..200).try_for_each(|_| megabyte.root().floats("x", &[None]).map(drop)),
        words,
    );
}

#[test]
fn a_cyclic_list_is_no_array() {
    let document = read(&pickle_of_x(b"]2a"), false).unwrap();
    assert_refused(document.root().floats("x", &[None]), "`x` is a list;");
}

#[test]
fn a_far_memo_key_reserves_nothing() {
    assert_refused(read(b"\x80\x02Nr\xff\xff\xff\x7f.", false), "objects would take over 128 MiB");
}

#[test]
fn pickles_nest_only_so_deep() {
    let wrapper = b"cjoblib.numpy_pickle\nNumpyArrayWrapper\n)\x81}(U\x05shape)U\x05dtype\
                    cnumpy\ndtype\nU\x02O8\x85Rub";
    let nested = [b"\x80\x02", &wrapper.repeat(10_000)[..]].concat();
    assert_refused(read(&nested, false), "nested too deeply");
}

#[test]
fn a_tensor_cannot_reach_past_its_storage() {
    for (offset, stride) in [(1, 1), (0, 2), (0, usize::MAX >> 1), (usize::MAX >> 1, 1)] {
        assert_refused(read(&torch(&[0.0; 4], offset, &[4], &[stride]), false), "damaged");
    }
}

#[test]
fn big_endian_tensors_are_not_misread() {
    let file = zip_of(&[("a/data.pkl", b"\x80\x02N."), ("a/byteorder", b"big")]);
    assert_refused(read(&file, false), "big-endian");
}

#[test]
fn other_archives_are_named() {
    assert_refused(read(&zip_of(&[("xl/workbook.xml", b"")]), false), "Excel");
    assert_refused(read(&zip_of(&[("clips/walk.npy", b"")]), false), "unzip it first");
    assert_refused(read(&zlib(b"1,2,3"), false), "decompress it first");
}

#[test]
fn a_git_lfs_pointer_is_named_under_any_extension() {
    let folder = tempfile::tempdir().unwrap();
    for extension in ["npy", "npz", "pkl", "pt", "motion", "bvh", "csv"] {
        let path = folder.path().join("walk").with_extension(extension);
        fs::write(&path, "version https://git-lfs.github.com/spec/v1\noid sha256:4d\nsize 9\n")
            .unwrap();
        assert_refused(crate::container::open(&path, false, None), "Git LFS pointer");
    }
}
