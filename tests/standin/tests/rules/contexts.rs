//! Current contexts, and several devices.

use std::ptr::null_mut;

use cudarc::driver::{DriverError, result};

use crate::rig::*;

fn current() -> CUcontext {
    get(|out| unsafe { cuCtxGetCurrent(out) })
}

#[test]
fn a_device_cannot_pass_for_a_gpu() {
    let rig = Rig::new();
    assert!(result::device::get_name(rig.device).unwrap().contains("stand-in"));
    assert_eq!(result::device::get(i32::MAX), Err(DriverError(CUDA_ERROR_INVALID_DEVICE)));
    assert_eq!(DriverError(CUDA_ERROR_NOT_READY).error_name(), Ok(c"CUDA_ERROR_NOT_READY"));
}

#[test]
fn each_thread_has_its_own_stack_of_contexts() {
    let first = Rig::new();
    let second = Rig::new();
    let elsewhere = || unsafe { (current().is_null(), cuMemAlloc_v2(&mut 0, 16)) };
    assert_eq!(std::thread::spawn(elsewhere).join().unwrap(), (true, CUDA_ERROR_INVALID_CONTEXT));
    unsafe {
        ok(cuCtxPushCurrent_v2(first.context));
        assert_eq!(current(), first.context);
        assert_eq!(get(|out| cuCtxPopCurrent_v2(out)), first.context);
        assert_eq!(current(), second.context);
        ok(cuCtxSetCurrent(null_mut()));
        assert_eq!(cuCtxPopCurrent_v2(&mut null_mut()), CUDA_ERROR_INVALID_CONTEXT);
        assert_eq!(cuStreamSynchronize(LEGACY), CUDA_ERROR_INVALID_CONTEXT);
    }
}

#[test]
fn handles_and_memory_belong_to_their_device() {
    let other = Rig::new();
    let other_stream = stream();
    let other_memory = filled();
    let slab = reserve(1);
    let other_event = recorded(other_stream);
    other.map(slab);
    let rig = Rig::new();
    let to = fresh();
    let from = filled();
    assert_eq!(rig.launch(to, from, 4, other_stream), CUDA_ERROR_INVALID_HANDLE);
    assert_eq!(other.launch(to, from, 4, LEGACY), CUDA_ERROR_INVALID_HANDLE);
    assert_eq!(unsafe { cuEventRecord(other_event, LEGACY) }, CUDA_ERROR_INVALID_HANDLE);
    assert_eq!(unsafe { cuModuleUnload(other.module) }, CUDA_ERROR_INVALID_HANDLE);
    let read = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READ;
    assert_eq!(rig.allow(slab, GRANULE, read), CUDA_ERROR_INVALID_DEVICE);
    assert_eq!(rig.run(to, other_memory), CUDA_ERROR_ILLEGAL_ADDRESS);
    rig.assert_violation("inaccessible");
}

#[test]
fn a_stream_can_wait_for_another_device() {
    let producer = Rig::new();
    let shared = Pinned::new();
    ok(producer.launch(shared.address(), filled(), 4, LEGACY));
    let produced = recorded(LEGACY);
    let consumer = Rig::new();
    let out = fresh();
    ok(unsafe { cuStreamWaitEvent(LEGACY, produced, 0) });
    ok(consumer.run(out, shared.address()));
    assert_eq!(download(out), VALUES);
}

#[test]
fn the_last_release_destroys_the_context_and_reports_what_leaked() {
    let rig = Rig::new();
    let stream = stream();
    fresh();
    unsafe {
        assert_eq!(get(|out| cuDevicePrimaryCtxRetain(out, rig.device)), rig.context);
        ok(cuDevicePrimaryCtxRelease_v2(rig.device));
        ok(cuStreamQuery(stream));
        ok(cuDevicePrimaryCtxRelease_v2(rig.device));
        rig.assert_violation("3 streams, events, modules or allocations are still alive");
        assert_eq!(cuStreamQuery(stream), CUDA_ERROR_CONTEXT_IS_DESTROYED);
        assert_eq!(cuDevicePrimaryCtxRelease_v2(rig.device), CUDA_ERROR_INVALID_CONTEXT);
    }
    assert_eq!((rig.gpu.counts().device_bytes, rig.gpu.counts().live_handles), (0, 0));
}
