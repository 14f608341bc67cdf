//! Modules, arguments, and what a kernel may touch.

use std::ptr::null_mut;

use crate::rig::*;

#[test]
fn a_kernel_runs_every_thread_with_either_form_of_arguments() {
    let rig = Rig::new();
    let from = filled();
    let first = fresh();
    let second = fresh();
    ok(rig.launch_with(&[first, from], (2, 2), LEGACY));
    let mut argument = [second, from];
    let mut parameters = [argument.as_mut_ptr().cast()];
    let launch = |parameters, extra| unsafe {
        cuLaunchKernel(rig.function, 1, 1, 1, 4, 1, 1, 0, LEGACY, parameters, extra)
    };
    ok(launch(parameters.as_mut_ptr(), null_mut()));
    assert_eq!(launch(parameters.as_mut_ptr(), &mut null_mut()), CUDA_ERROR_INVALID_VALUE);
    // The launch took a copy.
    argument.fill(0);
    assert_eq!([download(first), download(second)], [VALUES; 2]);
}

#[test]
fn arguments_must_have_the_size_that_the_ptx_declares() {
    let rig = Rig::new();
    for argument in [&[0; 1][..], &[0; 3]] {
        assert_eq!(rig.launch_with(argument, (1, 1), LEGACY), CUDA_ERROR_INVALID_VALUE);
        rig.assert_violation("copy_floats takes 16 bytes");
    }
}

#[test]
fn a_launch_is_neither_empty_nor_too_wide() {
    let mut rig = Rig::new();
    for shape in [(0, 1), (1, 0), (1, 1025), (1 << 31, 1)] {
        assert_eq!(rig.launch_with(&[0, 0], shape, LEGACY), CUDA_ERROR_INVALID_VALUE);
    }
    let bounded = load(&PROBE.replace('{', ".maxntid 2, 1, 1\n{")).unwrap();
    rig.function = get(|out| unsafe { cuModuleGetFunction(out, bounded, c"copy_floats".as_ptr()) });
    ok(rig.launch_with(&[fresh(), filled()], (2, 2), LEGACY));
    assert_eq!(rig.launch_with(&[0, 0], (1, 4), LEGACY), CUDA_ERROR_INVALID_VALUE);
}

#[test]
fn unfit_ptx_is_refused_with_a_log() {
    let rig = Rig::new();
    for (old, new, error, reason) in [
        ("8.0", "8.1", CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "PTX 8.1 is newer than 8.0"),
        ("sm_70", "sm_90", CUDA_ERROR_INVALID_PTX, "sm_90 is newer"),
        (".version", "", CUDA_ERROR_INVALID_PTX, "not PTX"),
        ("[16]", "[24]", CUDA_ERROR_INVALID_PTX, "24 bytes in the PTX but 16"),
        ("[16]", "[5000]", CUDA_ERROR_INVALID_PTX, "over 4096"),
        ("(\n", "(.param .u32 padded,", CUDA_ERROR_INVALID_PTX, "24 bytes in the PTX"),
    ] {
        let (found, log) = load(&PROBE.replace(old, new)).unwrap_err();
        assert!(found == error && log.contains(reason), "{found:?}: {log}");
    }
    let missing = unsafe { cuModuleGetFunction(&mut null_mut(), rig.module, c"other".as_ptr()) };
    assert_eq!(missing, CUDA_ERROR_NOT_FOUND);
}

#[test]
fn the_committed_ptx_suits_the_oldest_driver_and_the_compiled_kernel() {
    let _rig = Rig::new();
    let module = load(include_str!("../../../../server/cache/kernels/sample.ptx")).unwrap();
    ok(unsafe { cuModuleGetFunction(&mut null_mut(), module, c"sample".as_ptr()) });
}

#[test]
fn a_module_must_outlive_its_launches() {
    let rig = Rig::new();
    let to = fresh();
    let from = filled();
    ok(rig.launch(to, from, 4, LEGACY));
    ok(unsafe { cuModuleUnload(rig.module) });
    rig.assert_violation("still pending");
    assert_eq!(rig.launch(to, from, 4, LEGACY), CUDA_ERROR_INVALID_HANDLE);
    rig.assert_violation("module was destroyed");
}

#[test]
fn a_bad_access_ruins_its_own_context_and_no_other() {
    type Access = fn() -> (u64, u64);
    let cases: [(Access, CUresult, &str); 7] = [
        (|| (fresh(), filled() + 4), CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds"),
        (|| (fresh() - 4, filled()), CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds"),
        (|| (Pinned::new().address() + 4, filled()), CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds"),
        (|| (fresh(), VALUES.as_ptr() as u64), CUDA_ERROR_ILLEGAL_ADDRESS, "inaccessible"),
        (|| (0, filled()), CUDA_ERROR_ILLEGAL_ADDRESS, "at 0xc"),
        (|| (fresh(), filled() - 2), CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned"),
        (|| (fresh() - 2, filled()), CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned"),
    ];
    let bystander = Rig::new();
    for (access, error, text) in cases {
        let rig = Rig::new();
        let (to, from) = access();
        assert_eq!(rig.run(to, from), error);
        rig.assert_violation(text);
        assert_eq!(unsafe { cuMemAlloc_v2(&mut 0, 16) }, error);
        assert_eq!(unsafe { cuStreamQuery(LEGACY) }, error);
    }
    ok(unsafe { cuCtxSetCurrent(bystander.context) });
    ok(bystander.run(fresh(), filled()));
}
