//! Arrays on a caller's stream, and the names and memory that other processes use.

#![expect(unsafe_code, reason = "borrows streams and arrays")]
#![expect(clippy::undocumented_unsafe_blocks, reason = "the stand-in checks every call")]

use motiondeck_standin::{Features, Gpu as StandIn};

use super::cuda_capture::Graph;
use crate::array::{Dtype, Location, RawArray, View};
use crate::cuda::{CallerStream, DeviceBuffer, Download, Downloader, Gpu, Stream, Uuid};

fn device(features: Features) -> (StandIn, Gpu) {
    let driver = StandIn::new();
    driver.set_features(features);
    let gpu = Gpu::open(driver.ordinal()).unwrap();
    (driver, gpu)
}

fn stream(gpu: &Gpu) -> (Stream, CallerStream) {
    let owned = Stream::new(gpu).unwrap();
    let borrowed = unsafe { CallerStream::new(gpu, owned.handle()) };
    (owned, borrowed)
}

/// `len` of a buffer's `u32`s, from `first` on.
fn column(buffer: &DeviceBuffer, first: u64, len: usize, step: i64) -> View {
    let address = (buffer.address() + 4 * first) as usize;
    let location = Location::Cuda(buffer.stream().gpu().ordinal());
    let mut array = RawArray::contiguous(address, location, Dtype::Uint(4), &[len]);
    array.strides[0] = 4 * step;
    unsafe { View::new(array, ()) }
}

fn values_of(download: Download) -> Vec<Vec<u32>> {
    let values =
        |view: &View| view.integers(usize::MAX).unwrap().iter().map(|&it| it as u32).collect();
    download.finish().unwrap().iter().map(values).collect()
}

#[test]
fn columns_of_any_stride_reach_the_host_in_one_sync() {
    let (driver, gpu) = device(Features::default());
    let (_owned, stream) = stream(&gpu);
    let downloader = Downloader::default();
    let buffer = DeviceBuffer::upload(&stream, &[0u32, 1, 2, 3, 4, 5, 6]).unwrap();
    let columns = [(1, 3, 1), (0, 3, 3), (6, 3, -2), (2, 2, -1), (4, 2, 0), (0, 0, 5), (5, 1, 9)]
        .map(|(first, len, step)| column(&buffer, first, len, step));

    let download = downloader.start(&stream, &columns.each_ref().map(|it| ("", it))).unwrap();
    assert_eq!((download.is_ready(), driver.counts().syncs), (false, 0));
    let found = values_of(download);
    let expected: [&[u32]; 7] = [&[1, 2, 3], &[0, 3, 6], &[6, 4, 2], &[2, 1], &[4, 4], &[], &[5]];
    assert_eq!(found, expected);
    assert_eq!(driver.counts().syncs, 1);
}

#[test]
fn a_download_that_is_ready_costs_no_sync_and_its_memory_is_used_again() {
    let (driver, gpu) = device(Features::default());
    let (owned, stream) = stream(&gpu);
    let downloader = Downloader::default();
    let buffer = DeviceBuffer::upload(&stream, &[7u32]).unwrap();
    for round in 1..4 {
        let download = downloader.start(&stream, &[("", &column(&buffer, 0, 1, 1))]).unwrap();
        owned.synchronize().unwrap();
        assert!(download.is_ready());
        assert_eq!(values_of(download), [[7]]);
        assert_eq!((driver.counts().syncs, driver.counts().allocations), (round, 3));
    }
}

#[test]
fn uploads_wait_only_when_the_stream_is_a_whole_ring_behind() {
    let (driver, gpu) = device(Features::default());
    let (_owned, stream) = stream(&gpu);
    let values = |seed: u32| -> Vec<u32> { (0..100_000).map(|at| at ^ seed << 20).collect() };
    let upload = |seed| DeviceBuffer::upload(&stream, &values(seed)).unwrap();
    let mut buffers: Vec<_> = (0..4).map(upload).collect();
    assert_eq!(driver.counts().syncs, 0);
    buffers.extend((4..12).map(upload));
    assert_eq!(driver.counts().pinned_bytes, 2 << 20);
    for (seed, buffer) in (0..).zip(&buffers) {
        let all = column(buffer, 0, 100_000, 1);
        let found = Downloader::default().start(&stream, &[("", &all)]).unwrap();
        assert!(values_of(found)[0] == values(seed), "{seed}");
    }
}

#[test]
fn a_buffer_dropped_under_its_streams_work_is_freed_after_it() {
    for pools in [true, false] {
        let (driver, gpu) = device(Features { pools, ..Features::default() });
        let (owned, stream) = stream(&gpu);
        let downloader = Downloader::default();
        let buffer = DeviceBuffer::upload(&stream, &[7u32]).unwrap();
        let download = downloader.start(&stream, &[("", &column(&buffer, 0, 1, 1))]).unwrap();
        drop(buffer);
        assert_eq!(driver.counts().syncs, u64::from(!pools));
        assert_eq!(values_of(download), [[7]]);
        owned.synchronize().unwrap();
        assert_eq!(driver.counts().device_bytes, 0);
    }
}

#[test]
fn a_consumer_waits_for_a_buffer_on_any_kind_of_stream() {
    let (_driver, gpu) = device(Features::default());
    let (owned, _) = stream(&gpu);
    let (_other, consumer) = stream(&gpu);
    for handle in [owned.handle(), 0, 1, 2] {
        let upload = || DeviceBuffer::upload(&unsafe { CallerStream::new(&gpu, handle) }, &[7u32]);
        let buffer = std::thread::scope(|threads| threads.spawn(upload).join()).unwrap().unwrap();
        consumer.wait_for(buffer.stream()).unwrap();
        let download = Downloader::default().start(&consumer, &[("", &column(&buffer, 0, 1, 1))]);
        assert_eq!(values_of(download.unwrap()), [[7]]);
    }
}

#[test]
fn a_capture_survives_what_it_refuses_and_a_buffer_dropped_meanwhile() {
    let (driver, gpu) = device(Features::default());
    let (owned, stream) = stream(&gpu);
    let buffer = DeviceBuffer::upload(&stream, &[0u32; 100]).unwrap();
    let graph = Graph::capture(&gpu, &owned, || {
        let refusals = [
            DeviceBuffer::empty(&stream, 4).err(),
            DeviceBuffer::upload(&stream, &[0u32]).err(),
            Downloader::default().start(&stream, &[("", &column(&buffer, 0, 1, 1))]).err(),
        ];
        for refusal in refusals {
            assert!(refusal.unwrap().to_string().contains("cannot be captured in a CUDA graph"));
        }
        drop(buffer);
    });
    assert_eq!(graph.nodes, 0);

    let _next = DeviceBuffer::empty(&stream, 4).unwrap();
    owned.synchronize().unwrap();
    assert_eq!(driver.counts().device_bytes, 4);
}

#[test]
fn a_gpu_is_found_by_its_uuid() {
    let (_first, one) = device(Features::default());
    let (_second, other) = device(Features::default());
    for gpu in [one, other] {
        assert_eq!(Gpu::uuids().unwrap()[gpu.ordinal() as usize], gpu.uuid().unwrap());
    }
    let unknown = Uuid(std::array::from_fn(|at| 0x11 * at as u8));
    assert!(!Gpu::uuids().unwrap().contains(&unknown));
    assert_eq!(unknown.to_string(), "GPU-00112233-4455-6677-8899-aabbccddeeff");
}

#[test]
fn sharing_is_tried_and_not_only_asked_about() {
    let (driver, gpu) = device(Features::default());
    gpu.check_sharing().unwrap();
    let calls = [
        ("cuMemExportToShareableHandle", 0),
        ("cuMemImportFromShareableHandle", 0),
        ("cuMemMap", 1),
        ("cuMemSetAccess", 1),
    ];
    for (call, after) in calls {
        driver.fail(call, after, 801);
        assert!(gpu.check_sharing().unwrap_err().to_string().contains("NOT_SUPPORTED"), "{call}");
        assert_eq!((driver.counts().device_bytes, driver.counts().live_handles), (0, 0), "{call}");
    }
    driver.set_features(Features { exports: false, ..Features::default() });
    assert!(gpu.check_sharing().unwrap_err().to_string().contains("cannot export"));
}
