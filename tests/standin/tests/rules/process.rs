//! What shows only in a process of its own: loading by name, the environment, and crashes.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use cudarc::driver::result;

use crate::rig::*;

/// Runs the calling test again in a child, with the stand-in as `libcuda.so` on its library path.
/// There it runs `body`, and returns `None`.
fn in_child(settings: &[(&str, &str)], body: impl FnOnce()) -> Option<Output> {
    const IS_CHILD: &str = "MOTIONDECK_STANDIN_TEST_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        body();
        return None;
    }
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(Gpu::library_path(), folder.path().join("libcuda.so")).unwrap();
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
        .envs(settings.iter().map(|(name, value)| (format!("MOTIONDECK_STANDIN_{name}"), value)))
        .env(IS_CHILD, "1")
        .env_remove("CUDA_VISIBLE_DEVICES")
        .env("LD_LIBRARY_PATH", folder.path())
        .current_dir(&folder)
        .output();
    Some(output.unwrap())
}

fn passes_in_child(settings: &[(&str, &str)], body: impl FnOnce()) {
    if let Some(output) = in_child(settings, body) {
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    }
}

#[test]
fn the_environment_shapes_the_machine() {
    let settings = [("DEVICES", "3"), ("MEMORY", "4096"), ("DRIVER_VERSION", "11080")];
    passes_in_child(&settings, || unsafe {
        assert_eq!(get(|out| cuDriverGetVersion(out)), 11080);
        assert_eq!(cuDeviceGetCount(&mut 0), CUDA_ERROR_NOT_INITIALIZED);
        ok(cuInit(0));
        assert_eq!((result::device::get_count(), result::device::total_mem(2)), (Ok(3), Ok(4096)));
        ok(cuCtxSetCurrent(get(|out| cuDevicePrimaryCtxRetain(out, 2))));
        assert_eq!(load(PROBE).unwrap_err().0, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
        load(&PROBE.replace("8.0", "7.8")).unwrap();
    });
}

#[test]
fn visible_devices_are_renumbered_and_keep_their_uuids() {
    let third = "GPU-7374616e-642d-696e-0000-000000000002";
    let list = format!("3,{third},0,9,1");
    let start = || unsafe {
        std::env::set_var("CUDA_VISIBLE_DEVICES", list);
        ok(cuInit(0));
        assert_eq!(result::device::get_count(), Ok(3));
        let index = |ordinal| get(|out| cuDeviceGetUuid_v2(out, ordinal)).bytes[15];
        assert_eq!([0, 1, 2].map(index), [3, 2, 0]);
    };
    passes_in_child(&[("DEVICES", "4")], start);
}

#[test]
fn with_no_device_the_driver_does_not_start() {
    passes_in_child(&[("DEVICES", "0")], || assert_eq!(unsafe { cuInit(0) }, CUDA_ERROR_NO_DEVICE));
}

#[test]
fn the_environment_injects_a_failure() {
    passes_in_child(&[("FAIL", "cuInit:2:999")], || {
        let results = [(); 3].map(|()| unsafe { cuInit(0) });
        assert_eq!(results, [CUDA_SUCCESS, CUDA_ERROR_UNKNOWN, CUDA_SUCCESS]);
    });
}

#[test]
fn corruption_makes_a_kernel_slightly_wrong() {
    passes_in_child(&[("CORRUPT", "1")], || {
        let rig = Rig::new();
        let out = fresh();
        ok(rig.run(out, filled()));
        assert_eq!(download(out), VALUES.map(|value| value + 0.01));
    });
}

#[test]
fn a_malformed_setting_stops_the_process() {
    let start = || ok(unsafe { cuInit(0) });
    let Some(output) = in_child(&[("MEMORY", "1GiB")], start) else { return };
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("must be a number of bytes"));
}

#[test]
fn a_violation_is_printed() {
    let misuse = || assert_eq!(Rig::new().run(0, 0), CUDA_ERROR_ILLEGAL_ADDRESS);
    let Some(output) = in_child(&[], misuse) else { return };
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains("stand-in violation: copy_floats: 4 bytes at 0xc"), "{stderr}");
}

#[test]
fn host_code_that_reads_device_memory_crashes() {
    let read = || {
        let _rig = Rig::new();
        unsafe { (filled() as *const f32).read_volatile() };
    };
    let Some(output) = in_child(&[], read) else { return };
    assert_eq!(output.status.signal(), Some(libc::SIGSEGV));
}

#[test]
fn cargo_puts_no_libcuda_on_the_library_path() {
    let library = Gpu::library_path();
    for folder in library.ancestors().skip(1).take(2) {
        for entry in folder.read_dir().unwrap() {
            let name = entry.unwrap().file_name();
            assert!(!name.to_string_lossy().starts_with("libcuda.so"), "{name:?} in {folder:?}");
        }
    }
}
