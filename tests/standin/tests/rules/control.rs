//! What a test can do through `Gpu`.

use cudarc::driver::result::mem_get_info;
use motiondeck_standin::Counts;

use crate::rig::*;

#[test]
fn the_counts_follow_the_calls() {
    let rig = Rig::new();
    let slab = reserve(1);
    let from = filled();
    let pinned = Pinned::new();
    rig.map(slab);
    recorded(stream());
    ok(rig.run(pinned.address(), from));
    ok(unsafe { cuMemUnmap(slab, GRANULE) });
    let expected = Counts {
        device_bytes: 16,
        peak_device_bytes: GRANULE as u64 + 16,
        pinned_bytes: 16,
        launches: 1,
        copies: 1,
        syncs: 3,
        allocations: 3,
        live_handles: 4,
        stored_bytes: 16,
        // Each float has a block to itself.
        stored_sectors: 4,
    };
    assert_eq!(rig.gpu.counts(), expected);
}

#[test]
fn a_device_runs_out_of_memory() {
    let rig = Rig::new();
    assert_eq!(mem_get_info(), Ok((1 << 30, 1 << 30)));
    rig.gpu.set_memory(GRANULE as u64 + 15);
    rig.create(GRANULE);
    assert_eq!(mem_get_info(), Ok((15, GRANULE + 15)));
    unsafe {
        assert_eq!(cuMemAlloc_v2(&mut 0, 16), CUDA_ERROR_OUT_OF_MEMORY);
        assert_eq!(cuMemCreate(&mut 0, GRANULE, &rig.properties(), 0), CUDA_ERROR_OUT_OF_MEMORY);
    }
}

#[test]
fn an_injected_failure_strikes_once_on_its_own_device_from_any_thread() {
    let rig = Rig::new();
    let _other = Rig::new();
    rig.gpu.fail("cuMemAlloc", 1, CUDA_ERROR_UNKNOWN as u32);
    let allocate_thrice = || [(); 3].map(|()| unsafe { cuMemAlloc_v2(&mut 0, 16) });
    assert_eq!(allocate_thrice(), [CUDA_SUCCESS; 3]);
    let context = rig.context as usize;
    let worker = std::thread::spawn(move || {
        ok(unsafe { cuCtxSetCurrent(context as CUcontext) });
        allocate_thrice()
    });
    assert_eq!(worker.join().unwrap(), [CUDA_SUCCESS, CUDA_ERROR_UNKNOWN, CUDA_SUCCESS]);
    assert_eq!(rig.gpu.counts().allocations, 2);
}

#[test]
fn a_call_about_no_device_fails_only_on_the_thread_that_asked() {
    let gpu = Gpu::new();
    gpu.fail("cuInit", 0, CUDA_ERROR_STUB_LIBRARY as u32);
    ok(std::thread::spawn(|| unsafe { cuInit(0) }).join().unwrap());
    assert_eq!(unsafe { cuInit(0) }, CUDA_ERROR_STUB_LIBRARY);
}

#[test]
fn a_failed_wait_leaves_no_work_behind() {
    let rig = Rig::new();
    let out = Pinned::new();
    rig.gpu.fail("cuCtxSynchronize", 0, CUDA_ERROR_UNKNOWN as u32);
    assert_eq!(rig.run(out.address(), filled()), CUDA_ERROR_UNKNOWN);
    assert_eq!(out.read(), VALUES);
}

#[test]
#[should_panic(expected = "no function called cuMemCraete")]
fn a_misspelt_function_is_refused() {
    Gpu::new().fail("cuMemCraete", 0, 2);
}

#[test]
#[should_panic(expected = "the stand-in driver was misused")]
fn bad_work_that_nothing_waited_for_still_fails_the_test() {
    let rig = Rig::new();
    ok(rig.launch(0, 0, 1, stream()));
}
