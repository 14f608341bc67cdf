//! Work runs when something waits for it, and no sooner.

use crate::rig::*;

/// Queues a kernel whose output shows whether it has run.
fn queue(rig: &Rig, stream: CUstream) -> Pinned {
    let from = Pinned::new();
    let to = Pinned::new();
    from.write(VALUES);
    ok(rig.launch(to.address(), from.address(), 4, stream));
    to
}

#[test]
fn a_query_runs_nothing_and_a_wait_runs_only_its_own_stream() {
    let rig = Rig::new();
    let first = stream();
    let second = stream();
    let awaited = queue(&rig, first);
    let other = queue(&rig, second);
    unsafe {
        assert_eq!(cuStreamQuery(first), CUDA_ERROR_NOT_READY);
        assert!(is_poison(awaited.read()));
        ok(cuStreamSynchronize(first));
        ok(cuStreamQuery(first));
        assert_eq!(awaited.read(), VALUES);
        assert!(is_poison(other.read()));
        ok(cuCtxSynchronize());
    }
    assert_eq!(other.read(), VALUES);
}

#[test]
fn an_event_covers_the_work_before_it_and_none_after() {
    let rig = Rig::new();
    let stream = stream();
    let start = recorded(stream);
    let before = queue(&rig, stream);
    let end = recorded(stream);
    let after = queue(&rig, stream);
    unsafe {
        ok(cuEventQuery(start));
        assert_eq!(cuEventQuery(end), CUDA_ERROR_NOT_READY);
        assert_eq!(cuEventElapsedTime(&mut 0.0, start, end), CUDA_ERROR_NOT_READY);
        ok(cuEventSynchronize(end));
        ok(cuEventQuery(end));
        assert!(get(|out| cuEventElapsedTime(out, start, end)) > 0.0);
    }
    assert_eq!(before.read(), VALUES);
    assert!(is_poison(after.read()));
}

#[test]
fn only_recorded_events_with_timing_have_a_time() {
    let _rig = Rig::new();
    unsafe {
        let unrecorded = get(|out| cuEventCreate(out, 0));
        let untimed = get(|out| cuEventCreate(out, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32));
        ok(cuEventRecord(untimed, LEGACY));
        for event in [unrecorded, untimed] {
            ok(cuEventQuery(event));
            let elapsed = cuEventElapsedTime(&mut 0.0, recorded(LEGACY), event);
            assert_eq!(elapsed, CUDA_ERROR_INVALID_HANDLE);
        }
    }
}

#[test]
fn a_kernel_that_does_not_wait_for_an_upload_is_caught() {
    for waits in [false, true] {
        let rig = Rig::new();
        let uploads = stream();
        let kernels = stream();
        let clip = fresh();
        let out = Pinned::new();
        unsafe {
            ok(cuMemcpyHtoDAsync_v2(clip, VALUES.as_ptr().cast(), 16, uploads));
            let uploaded = recorded(uploads);
            if waits {
                ok(cuStreamWaitEvent(kernels, uploaded, 0));
            }
            // Neither of these changes what the stream already waits for.
            ok(cuEventRecord(uploaded, stream()));
            ok(cuEventDestroy_v2(uploaded));
            ok(rig.launch(out.address(), clip, 4, kernels));
            ok(cuStreamSynchronize(kernels));
        }
        if waits {
            assert_eq!(out.read(), VALUES);
        } else {
            assert!(is_poison(out.read()));
            rig.assert_violation("never written");
        }
    }
}

#[test]
fn reusing_memory_before_its_reader_has_run_is_caught_even_with_the_same_bytes() {
    let rig = Rig::new();
    let clip = filled();
    let reader = stream();
    ok(rig.launch(fresh(), clip, 4, reader));
    upload(clip, VALUES);
    ok(unsafe { cuStreamSynchronize(reader) });
    rig.assert_violation("overwritten by later work");
}

#[test]
fn two_unordered_writers_are_caught() {
    let rig = Rig::new();
    let from = filled();
    let to = fresh();
    let late = stream();
    ok(unsafe { cuMemcpyHtoDAsync_v2(to, VALUES.as_ptr().cast(), 16, late) });
    ok(rig.launch(to, from, 4, LEGACY));
    unsafe {
        ok(cuStreamSynchronize(LEGACY));
        ok(cuStreamSynchronize(late));
    }
    rig.assert_violation("overwritten by later work");
}

#[test]
fn a_copy_uses_pinned_memory_when_it_runs_and_pageable_memory_at_once() {
    let _rig = Rig::new();
    let stream = stream();
    let early = fresh();
    let late = fresh();
    let pinned = Pinned::new();
    let back = Pinned::new();
    let mut pageable = VALUES;
    pinned.write(VALUES);
    unsafe {
        ok(cuMemcpyHtoDAsync_v2(early, pageable.as_ptr().cast(), 16, stream));
        ok(cuMemcpyHtoDAsync_v2(late, pinned.0, 16, stream));
        ok(cuMemcpyDtoHAsync_v2(back.0, late, 16, stream));
        pageable.fill(9.0);
        pinned.write(pageable);
        assert!(is_poison(back.read()));
        ok(cuStreamSynchronize(stream));
    }
    assert_eq!((download(early), back.read()), (VALUES, [9.0; 4]));
}

#[test]
fn a_blocking_upload_has_arrived_only_if_it_came_from_pinned_memory() {
    let rig = Rig::new();
    let stream = stream();
    let pinned = Pinned::new();
    let out = Pinned::new();
    pinned.write(VALUES);
    let read_after_upload = |source| unsafe {
        let clip = fresh();
        ok(cuMemcpyHtoD_v2(clip, source, 16));
        ok(rig.launch(out.address(), clip, 4, stream));
        ok(cuStreamSynchronize(stream));
        out.read()
    };
    assert_eq!(read_after_upload(pinned.0.cast_const()), VALUES);
    assert!(is_poison(read_after_upload(VALUES.as_ptr().cast())));
    rig.assert_violation("never written");
}

#[test]
fn the_legacy_stream_is_ordered_with_blocking_streams_alone() {
    let rig = Rig::new();
    let blocking = get(|out| unsafe { cuStreamCreate(out, 0) });
    let ordered = queue(&rig, blocking);
    let unordered = queue(&rig, stream());
    ok(unsafe { cuStreamSynchronize(LEGACY) });
    assert_eq!(ordered.read(), VALUES);

    let on_legacy = queue(&rig, LEGACY);
    ok(unsafe { cuEventSynchronize(recorded(blocking)) });
    assert_eq!(on_legacy.read(), VALUES);
    assert!(is_poison(unordered.read()));
}

#[test]
fn each_stream_has_an_id_of_its_own() {
    let _rig = Rig::new();
    let id = |stream| get(|out| unsafe { cuStreamGetId(stream, out) });
    let legacy = 1 as CUstream;
    let per_thread = 2 as CUstream;
    assert_eq!(id(LEGACY), id(legacy));
    let ids = [legacy, per_thread, stream(), stream()].map(id);
    assert_eq!(std::collections::HashSet::from(ids).len(), 4);
}

#[test]
fn a_destroyed_stream_finishes_its_work_but_takes_no_more() {
    let rig = Rig::new();
    let stream = stream();
    let out = queue(&rig, stream);
    let event = recorded(stream);
    unsafe {
        ok(cuStreamDestroy_v2(stream));
        assert_eq!(cuStreamSynchronize(stream), CUDA_ERROR_INVALID_HANDLE);
        rig.assert_violation("the stream was destroyed");
        ok(cuEventSynchronize(event));
        assert_eq!(out.read(), VALUES);
        ok(cuEventDestroy_v2(event));
        assert_eq!(cuEventQuery(event), CUDA_ERROR_INVALID_HANDLE);
        rig.assert_violation("the event was destroyed");
    }
}

#[test]
fn a_stream_falls_only_so_far_behind() {
    let rig = Rig::new();
    let stream = stream();
    let from = filled();
    let to = fresh();
    let oldest = queue(&rig, stream);
    (1..1024).for_each(|_| ok(rig.launch(to, from, 4, stream)));
    assert!(is_poison(oldest.read()));
    ok(rig.launch(to, from, 4, stream));
    assert_eq!(oldest.read(), VALUES);
}
