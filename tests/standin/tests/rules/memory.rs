//! Allocation, and the rules of virtual memory.

use crate::rig::CUmemAccess_flags::*;
use crate::rig::*;

#[test]
fn fresh_memory_is_poison_even_where_data_was_before() {
    let rig = Rig::new();
    assert!(is_poison(download(fresh())) && is_poison(Pinned::new().read()));
    let slab = reserve(1);
    rig.map_for_use(slab);
    upload(slab, VALUES);
    assert_eq!(download(slab), VALUES);
    ok(unsafe { cuMemUnmap(slab, GRANULE) });
    rig.map_for_use(slab);
    assert!(is_poison(download(slab)));
}

#[test]
fn a_copy_must_stay_inside_live_memory_at_both_ends() {
    let _rig = Rig::new();
    let small = fresh();
    let pinned = Pinned::new();
    let host = [0u8; 32];
    unsafe {
        let large = get(|out| cuMemAlloc_v2(out, 32));
        assert_eq!(cuMemcpyHtoD_v2(small, host.as_ptr().cast(), 17), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(cuMemcpyDtoH_v2(pinned.0, large, 17), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(cuMemcpyHtoD_v2(large, small as *const _, 16), CUDA_ERROR_INVALID_VALUE);
        let slab = reserve(1);
        assert_eq!(cuMemcpyDtoH_v2(pinned.0, slab, 16), CUDA_ERROR_INVALID_VALUE);
    }
}

#[test]
fn memory_is_freed_by_its_own_call_and_from_its_start() {
    let _rig = Rig::new();
    let plain = fresh();
    let pinned = Pinned::new();
    unsafe {
        assert_eq!(cuMemFree_v2(plain + 4), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(cuMemFree_v2(pinned.address()), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(cuMemFreeHost(plain as *mut _), CUDA_ERROR_INVALID_VALUE);
        ok(cuMemFree_v2(plain));
        ok(cuMemFreeHost(pinned.0));
    }
}

#[test]
fn only_mapped_host_memory_has_a_device_pointer() {
    let _rig = Rig::new();
    unsafe {
        let unmapped = get(|out| cuMemHostAlloc(out, 16, 0));
        assert_eq!(cuMemHostGetDevicePointer_v2(&mut 0, unmapped, 0), CUDA_ERROR_INVALID_VALUE);
    }
}

#[test]
fn freeing_memory_under_a_pending_kernel_is_a_fault() {
    let rig = Rig::new();
    let clip = filled();
    ok(rig.launch(fresh(), clip, 4, stream()));
    unsafe {
        ok(cuMemFree_v2(clip));
        assert_eq!(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    }
    rig.assert_violation("freed under pending work");
}

#[test]
fn freeing_staging_under_a_pending_copy_is_a_fault() {
    let rig = Rig::new();
    let staging = Pinned::new();
    unsafe {
        ok(cuMemcpyHtoDAsync_v2(fresh(), staging.0, 16, stream()));
        ok(cuMemFreeHost(staging.0));
        assert_eq!(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    }
    rig.assert_violation("the source of a copy");
}

#[test]
fn mapping_a_slab_again_does_not_hide_that_it_was_unmapped_under_a_kernel() {
    let rig = Rig::new();
    let slab = reserve(1);
    rig.map_for_use(slab);
    ok(rig.launch(slab, filled(), 4, stream()));
    ok(unsafe { cuMemUnmap(slab, GRANULE) });
    rig.map_for_use(slab);
    assert_eq!(unsafe { cuCtxSynchronize() }, CUDA_ERROR_ILLEGAL_ADDRESS);
    rig.assert_violation("freed under pending work");
}

#[test]
fn sizes_and_addresses_are_whole_granules() {
    let rig = Rig::new();
    let properties = rig.properties();
    let range = reserve(2);
    let handle = rig.create(GRANULE);
    let minimum = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
    unsafe {
        assert_eq!(get(|out| cuMemGetAllocationGranularity(out, &properties, minimum)), GRANULE);
        for size in [0, 4096, GRANULE + 4096] {
            assert_eq!(cuMemCreate(&mut 0, size, &properties, 0), CUDA_ERROR_INVALID_VALUE);
            assert_eq!(cuMemAddressReserve(&mut 0, size, 0, 0, 0), CUDA_ERROR_INVALID_VALUE);
        }
        assert_eq!(cuMemMap(range + 4096, GRANULE, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
    }
}

#[test]
fn a_mapping_is_a_whole_allocation_on_vacant_reserved_addresses() {
    let rig = Rig::new();
    let range = reserve(4);
    let handle = rig.create(2 * GRANULE);
    let step = GRANULE as u64;
    let refused = |result| assert_eq!(result, CUDA_ERROR_INVALID_VALUE);
    unsafe {
        refused(cuMemMap(range, GRANULE, GRANULE, handle, 0));
        refused(cuMemMap(range, GRANULE, 0, handle, 0));
        refused(cuMemMap(range + 3 * step, 2 * GRANULE, 0, handle, 0));
        ok(cuMemMap(range + step, 2 * GRANULE, 0, handle, 0));
        refused(cuMemMap(range, 2 * GRANULE, 0, handle, 0));
        refused(cuMemMap(range + 2 * step, 2 * GRANULE, 0, handle, 0));

        refused(cuMemUnmap(range + step, GRANULE));
        refused(cuMemUnmap(range + step, 3 * GRANULE));
        refused(rig.allow(range, 3 * GRANULE, CU_MEM_ACCESS_FLAGS_PROT_READ));
        refused(cuMemAddressFree(range, 4 * GRANULE));
        ok(cuMemUnmap(range + step, 2 * GRANULE));
        refused(cuMemAddressFree(range, GRANULE));
        ok(cuMemAddressFree(range, 4 * GRANULE));
    }
}

#[test]
fn memory_lives_until_both_its_handle_and_its_mapping_are_gone() {
    let rig = Rig::new();
    let slab = reserve(2);
    let handle = rig.create(GRANULE);
    unsafe {
        ok(cuMemMap(slab, GRANULE, 0, handle, 0));
        ok(cuMemUnmap(slab, GRANULE));
        assert_eq!(rig.gpu.counts().device_bytes, GRANULE as u64);
        ok(cuMemMap(slab, GRANULE, 0, handle, 0));
        ok(cuMemRelease(handle));
        assert_eq!(rig.gpu.counts().device_bytes, GRANULE as u64);
        assert_eq!(cuMemRelease(handle), CUDA_ERROR_INVALID_VALUE);
        rig.assert_violation("handle was released");
        ok(cuMemUnmap(slab, GRANULE));
    }
    assert_eq!(rig.gpu.counts().device_bytes, 0);
}

#[test]
fn a_mapping_starts_with_no_access() {
    let rig = Rig::new();
    let slab = reserve(1);
    rig.map(slab);
    let copied = unsafe { cuMemcpyHtoD_v2(slab, VALUES.as_ptr().cast(), 16) };
    assert_eq!(copied, CUDA_ERROR_INVALID_VALUE);
    assert_eq!(rig.run(fresh(), slab), CUDA_ERROR_ILLEGAL_ADDRESS);
    rig.assert_violation("inaccessible");
}

#[test]
fn a_read_only_mapping_refuses_stores() {
    let rig = Rig::new();
    let slab = reserve(1);
    let copy = fresh();
    rig.map_for_use(slab);
    upload(slab, VALUES);
    ok(rig.allow(slab, GRANULE, CU_MEM_ACCESS_FLAGS_PROT_READ));
    ok(rig.run(copy, slab));
    assert_eq!(rig.run(slab, copy), CUDA_ERROR_ILLEGAL_ADDRESS);
    rig.assert_violation("read-only");
}

#[test]
fn neighbouring_mappings_are_one_run_of_memory() {
    let rig = Rig::new();
    let range = reserve(2);
    let out = fresh();
    let seam = range + GRANULE as u64;
    rig.map_for_use(range);
    rig.map_for_use(seam);
    upload(seam - 8, VALUES);
    ok(rig.run(out, seam - 8));
    assert_eq!(download(out), VALUES);
}
