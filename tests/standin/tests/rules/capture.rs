//! Graph capture, and what it forbids.

use std::ptr::null_mut;

use CUstreamCaptureMode::{
    CU_STREAM_CAPTURE_MODE_GLOBAL as GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED as RELAXED,
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL as THREAD_LOCAL,
};

use crate::rig::*;

fn capturing(stream: CUstream, mode: CUstreamCaptureMode) -> CUstream {
    ok(unsafe { cuStreamBeginCapture_v2(stream, mode) });
    stream
}

#[track_caller]
fn assert_broken(rig: &Rig, stream: CUstream) {
    rig.assert_violation("invalidated a graph capture");
    assert_eq!(rig.launch(0, 0, 1, stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    let ended = unsafe { cuStreamEndCapture(stream, &mut null_mut()) };
    assert_eq!(ended, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

#[test]
fn captured_work_runs_only_when_replayed_and_reads_what_is_there_then() {
    let rig = Rig::new();
    let from = filled();
    let to = fresh();
    let stream = capturing(stream(), GLOBAL);
    ok(rig.launch(to, from, 4, stream));
    unsafe {
        let graph = get(|out| cuStreamEndCapture(stream, out));
        assert_eq!(get(|out| cuGraphGetNodes(graph, null_mut(), out)), 1);
        let runnable = get(|out| cuGraphInstantiateWithFlags(out, graph, 0));
        ok(cuGraphDestroy(graph));
        ok(cuCtxSynchronize());
        assert!(is_poison(download(to)));

        upload(from, [5.0; 4]);
        ok(cuGraphLaunch(runnable, stream));
        ok(cuStreamSynchronize(stream));
        assert_eq!(download(to), [5.0; 4]);

        ok(cuModuleUnload(rig.module));
        assert_eq!(cuGraphLaunch(runnable, stream), CUDA_ERROR_INVALID_HANDLE);
        rig.assert_violation("module was destroyed");
    }
}

#[test]
fn the_modes_of_the_capture_and_of_the_thread_decide_on_an_unsafe_call() {
    // Whether it is refused on the capturing thread, and on another.
    let cases = [
        (GLOBAL, GLOBAL, [true, true]),
        (GLOBAL, THREAD_LOCAL, [true, false]),
        (GLOBAL, RELAXED, [false, false]),
        (THREAD_LOCAL, GLOBAL, [true, false]),
        (THREAD_LOCAL, RELAXED, [false, false]),
        (RELAXED, GLOBAL, [false, false]),
    ];
    for (capture_mode, thread_mode, refusals) in cases {
        for (elsewhere, is_refused) in [false, true].into_iter().zip(refusals) {
            let rig = Rig::new();
            let stream = capturing(stream(), capture_mode);
            let context = rig.context as usize;
            let allocate = move || unsafe {
                let mut mode = thread_mode;
                ok(cuCtxSetCurrent(context as CUcontext));
                ok(cuThreadExchangeStreamCaptureMode(&mut mode));
                let answer = cuMemAlloc_v2(&mut 0, 16);
                ok(cuThreadExchangeStreamCaptureMode(&mut mode));
                answer
            };
            let answer =
                if elsewhere { std::thread::spawn(allocate).join().unwrap() } else { allocate() };
            if is_refused {
                assert_eq!(answer, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
                assert_broken(&rig, stream);
            } else {
                ok(answer);
                get(|out| unsafe { cuStreamEndCapture(stream, out) });
            }
        }
    }
}

#[test]
fn no_mode_allows_waiting_for_a_capture_or_leaving_it() {
    type Call = fn(CUstream) -> CUresult;
    let unsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    let calls: [(Call, _); 7] = unsafe {
        [
            (|on| cuStreamSynchronize(on), unsupported),
            (|on| cuStreamQuery(on), unsupported),
            (|on| cuStreamGetId(on, &mut 0), unsupported),
            (|_| cuCtxSynchronize(), unsupported),
            (|on| cuEventQuery(recorded(on)), CUDA_ERROR_CAPTURED_EVENT),
            (|on| cuEventSynchronize(recorded(on)), CUDA_ERROR_CAPTURED_EVENT),
            (
                |on| cuStreamWaitEvent(on, recorded(stream()), 0),
                CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
            ),
        ]
    };
    for (call, error) in calls {
        let rig = Rig::new();
        let stream = capturing(stream(), RELAXED);
        assert_eq!(call(stream), error);
        assert_broken(&rig, stream);
    }
}

#[test]
fn the_legacy_stream_cannot_be_captured_or_used_beside_a_blocking_capture() {
    let rig = Rig::new();
    let from = filled();
    let to = fresh();
    unsafe {
        assert_eq!(cuStreamBeginCapture_v2(LEGACY, GLOBAL), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        capturing(stream(), RELAXED);
        ok(rig.launch(to, from, 4, LEGACY));

        let blocking = capturing(get(|out| cuStreamCreate(out, 0)), RELAXED);
        let mut status = get(|out| cuStreamIsCapturing(blocking, out));
        assert_eq!(status, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE);
        assert_eq!(cuStreamIsCapturing(LEGACY, &mut status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        assert_eq!(rig.launch(to, from, 4, LEGACY), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        assert_broken(&rig, blocking);
    }
}
