//! Samples inside CUDA graphs, and the cache's other work beside a capture.

#![expect(unsafe_code, reason = "plays a trainer that calls the driver")]
#![expect(clippy::undocumented_unsafe_blocks, reason = "the stand-in checks every call")]

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUstream};
use motiondeck_shared::query::{Query, SampleOptions, Times};

use super::cuda::cache;
use super::fixtures::{
    assert_intact, assert_matches_reference, assert_rows_intact, assign, dataset_of_pages,
    frames_on_every_page, rows,
};
use crate::cuda::{CallerStream, Gpu, Stream};
use crate::{CacheBackend, DeviceBatch};

/// Calls the driver with the GPU's context current, and in the default capture mode.
fn as_trainer(gpu: &Gpu, call: impl FnOnce() -> sys::CUresult) {
    let device = gpu.ordinal() as i32;
    let mut context = null_mut();
    unsafe {
        sys::cuDevicePrimaryCtxRetain(&mut context, device).result().unwrap();
        sys::cuCtxPushCurrent_v2(context).result().unwrap();
        call().result().unwrap();
        sys::cuCtxPopCurrent_v2(&mut context).result().unwrap();
        sys::cuDevicePrimaryCtxRelease_v2(device).result().unwrap();
    }
}

pub struct Graph {
    gpu: Gpu,
    runnable: sys::CUgraphExec,
    pub nodes: usize,
}

impl Graph {
    /// Captures in the global mode, as PyTorch does.
    pub fn capture(gpu: &Gpu, stream: &Stream, body: impl FnOnce()) -> Self {
        let global = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        let stream = stream.handle() as CUstream;
        let mut graph = null_mut();
        let mut runnable = null_mut();
        let mut nodes = 0;
        unsafe {
            as_trainer(gpu, || sys::cuStreamBeginCapture_v2(stream, global));
            body();
            as_trainer(gpu, || sys::cuStreamEndCapture(stream, &mut graph));
            as_trainer(gpu, || sys::cuGraphGetNodes(graph, null_mut(), &mut nodes));
            as_trainer(gpu, || sys::cuGraphInstantiateWithFlags(&mut runnable, graph, 0));
        }
        Self { gpu: gpu.clone(), runnable, nodes }
    }

    fn replay(&self, stream: &Stream) {
        as_trainer(&self.gpu, || unsafe {
            sys::cuGraphLaunch(self.runnable, stream.handle() as _)
        });
    }
}

#[test]
fn promise_1_a_captured_pin_outlasts_its_replays_on_any_stream() {
    let (_driver, gpu, cache) = cache();
    let (dataset, _) = dataset_of_pages(&[600, 600]);
    let (clips, frames) = frames_on_every_page(&dataset, &[0]);
    let query = Query::new(&clips, Times::Frames(&frames));
    let options = SampleOptions::default();
    let batch = DeviceBatch::new(&gpu, &dataset, &query, &options).unwrap();
    let pin = cache.pin(&dataset, &[0], "trainer").unwrap();
    assert!(!pin.was_captured());

    let graph = Graph::capture(&gpu, &batch.stream, || batch.launch(&pin).unwrap());
    assert_eq!((graph.nodes, pin.was_captured()), (1, true));
    let elsewhere = Stream::new(&gpu).unwrap();
    graph.replay(&elsewhere);
    pin.release(true).unwrap();
    let _takes_those_pages = cache.pin(&dataset, &[1], "next").unwrap();

    elsewhere.synchronize().unwrap();
    assert_matches_reference(&batch.download().unwrap(), &dataset, &query, &options);
}

#[test]
fn promise_1_a_captured_pin_stays_held_if_the_wait_for_its_replays_fails() {
    let (driver, gpu, cache) = cache();
    let (dataset, _) = dataset_of_pages(&[600, 600]);
    let query = Query::new(&[0], Times::Frames(&[0]));
    let batch = DeviceBatch::new(&gpu, &dataset, &query, &SampleOptions::default()).unwrap();
    let pin = cache.pin(&dataset, &[0], "trainer").unwrap();
    Graph::capture(&gpu, &batch.stream, || batch.launch(&pin).unwrap());

    driver.fail("cuCtxSynchronize", 0, 999);
    pin.release(true).unwrap();
    assert_eq!(cache.accounts().held_clips, 1);
    cache.pin(&dataset, &[1], "waits for the GPU again").unwrap();
}

#[test]
fn promise_1_captured_rows_change_only_after_their_replays() {
    let (driver, gpu, cache) = cache();
    let (dataset, _) = dataset_of_pages(&[3, 3]);
    let query = Query::new(&[0], Times::Frames(&[7]));
    let options = SampleOptions::default();
    let batch = DeviceBatch::new(&gpu, &dataset, &query, &options).unwrap();
    cache.pin(&dataset, &[0, 1], "loads them").unwrap();
    let pin = rows(&cache, &dataset, 1);
    assign(&pin, &dataset, &[(0, 0)]).unwrap();
    // As in PyTorch, the graph is captured on one stream and replayed on another.
    let graph = Graph::capture(&gpu, &batch.stream, || batch.launch(&pin).unwrap());
    let replays = Stream::new(&gpu).unwrap();
    let stream = unsafe { CallerStream::new(&gpu, replays.handle()) };

    for stream in [Some(&stream), None] {
        for (clip, next) in [(0, 1), (1, 0)] {
            graph.replay(&replays);
            let syncs = driver.counts().syncs;
            pin.assign(&dataset, &[(0, Some(next))], stream).unwrap();
            assert_eq!(driver.counts().syncs > syncs, stream.is_none());
            replays.synchronize().unwrap();
            let clips = [clip];
            let query = Query::new(&clips, Times::Frames(&[7]));
            assert_matches_reference(&batch.download().unwrap(), &dataset, &query, &options);
        }
    }
    pin.release(true).unwrap();
}

#[test]
fn promise_1_rows_change_between_the_launches_of_every_stream_with_no_sync() {
    let (driver, gpu, cache) = cache();
    let (dataset, _) = dataset_of_pages(&[300; 6]);
    let query = Query::new(&[0], Times::Frames(&[7]));
    let options = SampleOptions::default();
    let batches = [(); 3].map(|()| DeviceBatch::new(&gpu, &dataset, &query, &options).unwrap());
    let pin = rows(&cache, &dataset, 10_000);
    cache.pin(&dataset, &[0, 1, 2], "loads them").unwrap();
    let own = Stream::new(&gpu).unwrap();
    let stream = unsafe { CallerStream::new(&gpu, own.handle()) };

    let before = driver.counts();
    for ((clip, batch), stream) in (0..).zip(&batches).zip([Some(&stream), None, Some(&stream)]) {
        assert_eq!(pin.assign(&dataset, &[(0, Some(clip))], stream), Ok(false));
        batch.launch(&pin).unwrap();
    }
    let after = driver.counts();
    assert_eq!((after.syncs, after.copies), (before.syncs, before.copies));
    assert_eq!(after.launches, before.launches + 6);
    // The old clips' pages are needed, and none of the launches has run yet.
    cache.pin(&dataset, &[3, 4], "evaluation").unwrap();
    for (clip, batch) in (0..).zip(&batches) {
        let clips = [clip];
        let query = Query::new(&clips, query.times);
        assert_matches_reference(&batch.download().unwrap(), &dataset, &query, &options);
    }
}

#[test]
fn promise_3_rows_change_whole_even_if_a_write_to_the_device_fails() {
    let (dataset, _) = dataset_of_pages(&[600, 600]);
    for call in ["cuMemcpyHtoDAsync", "cuLaunchKernel", "cuEventRecord"] {
        let (driver, _gpu, cache) = cache();
        let pin = rows(&cache, &dataset, 1);
        assign(&pin, &dataset, &[(0, 0)]).unwrap();
        driver.fail(call, 0, 999);
        assign(&pin, &dataset, &[(0, 1)]).unwrap();
        assert_rows_intact(&pin, &dataset, &[Some(1)]);
    }
}

#[test]
fn promise_4_rows_that_the_device_would_not_write_are_refused_until_they_are_assigned() {
    let (driver, _gpu, cache) = cache();
    let (dataset, _) = dataset_of_pages(&[3, 3]);
    let pin = rows(&cache, &dataset, 2);
    assign(&pin, &dataset, &[(0, 0), (1, 0)]).unwrap();
    (0..2).for_each(|after| driver.fail("cuLaunchKernel", after, 999));
    assign(&pin, &dataset, &[(0, 1)]).unwrap_err();
    let refusal = pin.sample(&Query::new(&[1], Times::Frames(&[7])), &Default::default());
    assert!(refusal.unwrap_err().to_string().contains("repeat that reset"));
    assign(&pin, &dataset, &[(0, 1)]).unwrap();
    assert_rows_intact(&pin, &dataset, &[Some(1), Some(0)]);
}

#[test]
fn loads_trims_and_destructors_on_any_thread_leave_a_capture_whole() {
    let (_driver, gpu, cache) = cache();
    let (dataset, _) = dataset_of_pages(&[3, 700]);
    let query = Query::new(&[0], Times::Frames(&[7]));
    let batch = || DeviceBatch::new(&gpu, &dataset, &query, &SampleOptions::default()).unwrap();
    let captured = batch();
    let beside = batch();
    let pin = cache.pin(&dataset, &[0], "trainer").unwrap();
    let chores = || {
        let other = cache.pin(&dataset, &[0, 1], "viewer").unwrap();
        assert_intact(&other, &dataset, &[1]);
        beside.launch(&other).unwrap();
        drop(other);
        cache.trim().unwrap();
        beside.wait().unwrap();
        cache.trim().unwrap();
        drop(crate::Cache::on_gpu(&gpu, 2 << 20, false).unwrap());
    };
    let graph = Graph::capture(&gpu, &captured.stream, || {
        captured.launch(&pin).unwrap();
        chores();
        std::thread::scope(|threads| drop(threads.spawn(chores)));
    });
    assert_eq!(graph.nodes, 1);
    pin.release(true).unwrap();
}

#[test]
fn promise_6_a_pin_forgets_the_streams_that_have_passed() {
    let (driver, gpu, cache) = cache();
    let (dataset, _) = dataset_of_pages(&[3]);
    let query = Query::new(&[0], Times::Frames(&[7]));
    let pin = cache.pin(&dataset, &[0], "trainer").unwrap();
    let on_a_new_stream = || {
        let batch = DeviceBatch::new(&gpu, &dataset, &query, &SampleOptions::default()).unwrap();
        batch.launch(&pin).unwrap();
        driver.counts().live_handles
    };
    let handles = [(); 20].map(|()| on_a_new_stream());
    assert_eq!(handles, [handles[0]; 20]);
}
