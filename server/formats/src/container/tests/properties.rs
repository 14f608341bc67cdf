//! Seeded properties of every container.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;
use crate::error::Error;

fn all_containers() -> Vec<Vec<u8>> {
    let mut paths: Vec<_> =
        fs::read_dir(fixture("containers")).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let mut files: Vec<_> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
    // Without checksums, damage gets through to the parsers inside a zip.
    for zip in files.iter_mut().filter(|file| file.starts_with(b"PK")) {
        set_in_directory(zip, 16, &[0; 4]);
    }
    files.push(npy("<f4", true, &[2, 3], &[1; 24]));
    files
}

/// Where each element of a view lies, in row-major order.
fn positions(offset: usize, shape: &[usize], strides: &[usize]) -> Vec<usize> {
    shape.iter().zip(strides).fold(vec![offset], |starts, (&len, &stride)| {
        starts.iter().flat_map(|start| (0..len).map(move |index| start + index * stride)).collect()
    })
}

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_rows_of_any_view_are_its_elements(
        axes in vec((0..12usize, prop_oneof![0..4usize, 0..40usize, 0..2000usize]), 1..5),
        offset in 0..9usize,
        ends: [Index; 2],
        on_disk: bool,
    ) {
        let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let positions = positions(offset, &shape, &strides);
        let length = positions.iter().max().map_or(0, |last| last + 1);
        let storage: Vec<f32> = (0..length).map(|position| position as f32).collect();
        let document = read(&torch(&storage, offset, &shape, &strides), on_disk).unwrap();

        let [a, b] = ends.map(|end| end.index(shape[0] + 1));
let rows = a.min(b)..a.max(b);
let width = shape[1..].iter().product::<usize>();
        let expected = positions[rows.start * width..rows.end * width].iter().map(|&at| at as f32);
        let read = document.root().float_rows("x", &vec![None; shape.len()], rows).unwrap();
        prop_assert_eq!(read.values, expected.collect::<Vec<_>>());
    }

    #[test]
    fn an_npy_of_any_shape_and_order_reads_row_major(shape in vec(0..6usize, 0..5), fortran: bool) {
        let stride = |axis| if fortran { &shape[..axis] } else { &shape[axis + 1..] };
        let strides: Vec<usize> = (0..shape.len()).map(|a| stride(a).iter().product()).collect();
        let positions = positions(0, &shape, &strides);
        let data: Vec<u8> = (0..positions.len() as u16).flat_map(u16::to_be_bytes).collect();
        let npz = zip_of(&[("x.npy", &npy(">u2", fortran, &shape, &data))]);

        let read = read(&npz, false).unwrap().root().floats("x", &vec![None; shape.len()]).unwrap();
        prop_assert_eq!(read.shape, shape);
        prop_assert!(read.values.into_iter().eq(positions.into_iter().map(|at| at as f32)));
    }

    #[test]
    fn a_cut_container_is_never_taken_for_a_whole_one(
        bytes in select(all_containers()),
        end: Index,
    ) {
        // The first bytes tell the container, and lz4 ends with a mark that it does not check.
        let end = 8 + end.index(bytes.len() - 12);
        assert_refused(read(&bytes[..end], false), "again");
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_damaged_container_reads_alike_from_memory_and_disk_or_gives_one_line(
        mut bytes in select(all_containers()),
        edits in vec((any::<Index>(), any::<Index>(), any::<Option<u8>>()), 1..4),
    ) {
        for (at, from, byte) in edits {
            *at.get_mut(&mut bytes) = byte.unwrap_or(*from.get(&bytes));
        }
        let file = file_of(&bytes);
        let walk = |on_disk| walk::walk(file.path(), on_disk);
        match (walk(false), walk(true)) {
            (Ok(in_memory), Ok(on_disk)) => prop_assert_eq!(in_memory, on_disk),
            (Err(error), Err(_)) => prop_assert!(!matches!(error, Error::Io(_)) && !error.to_string().contains('\n')),
            both => prop_assert!(false, "{both:?}"),
        }
    }
}
