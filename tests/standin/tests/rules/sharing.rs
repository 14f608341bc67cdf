//! Exported memory. `tests/e2e` has it cross between processes.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use CUmemAccess_flags::{CU_MEM_ACCESS_FLAGS_PROT_READ, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
use motiondeck_standin::Features;

use crate::rig::*;

const DESCRIPTOR: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

fn exportable(rig: &Rig) -> CUmemAllocationProp {
    CUmemAllocationProp { requestedHandleTypes: DESCRIPTOR, ..rig.properties() }
}

#[test]
fn a_descriptor_keeps_the_bytes_and_a_read_only_import_refuses_stores() {
    let rig = Rig::new();
    let owner = reserve(1);
    let borrower = reserve(1);
    let out = fresh();
    unsafe {
        let handle = get(|out| cuMemCreate(out, GRANULE, &exportable(&rig), 0));
        ok(cuMemMap(owner, GRANULE, 0, handle, 0));
        ok(rig.allow(owner, GRANULE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
        upload(owner, VALUES);
        let export =
            |out: *mut i32| cuMemExportToShareableHandle(out.cast(), handle, DESCRIPTOR, 0);
        let descriptor = OwnedFd::from_raw_fd(get(export));
        ok(cuMemUnmap(owner, GRANULE));
        ok(cuMemRelease(handle));

        let raw = descriptor.as_raw_fd() as usize;
        let imported = get(|out| cuMemImportFromShareableHandle(out, raw as _, DESCRIPTOR));
        drop(descriptor);
        ok(cuMemMap(borrower, GRANULE, 0, imported, 0));
        ok(cuMemRelease(imported));
    }
    ok(rig.allow(borrower, GRANULE, CU_MEM_ACCESS_FLAGS_PROT_READ));
    ok(rig.run(out, borrower));
    assert_eq!(download(out), VALUES);
    assert_eq!(rig.run(borrower, out), CUDA_ERROR_ILLEGAL_ADDRESS);
    rig.assert_violation("read-only");
}

#[test]
fn only_memory_made_for_it_is_exported_and_only_where_the_device_can() {
    let rig = Rig::new();
    let mut descriptor = -1;
    unsafe {
        let private = rig.create(GRANULE);
        let out = (&raw mut descriptor).cast();
        assert_eq!(
            cuMemExportToShareableHandle(out, private, DESCRIPTOR, 0),
            CUDA_ERROR_INVALID_VALUE
        );
        let other = tempfile::tempfile().unwrap();
        let other = other.as_raw_fd() as usize as _;
        assert_eq!(
            cuMemImportFromShareableHandle(&mut 0, other, DESCRIPTOR),
            CUDA_ERROR_INVALID_VALUE
        );

        rig.gpu.set_features(Features { exports: false, ..Features::default() });
        assert_eq!(cuMemCreate(&mut 0, GRANULE, &exportable(&rig), 0), CUDA_ERROR_NOT_SUPPORTED);
    }
}
