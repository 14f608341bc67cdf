//! Compiles `viewer/` to WASM and packs it as the three files that the server sends.

use std::error::Error;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, io};

use flate2::Compression;
use flate2::write::GzEncoder;
use wasm_bindgen_cli_support::Bindgen;

use crate::toolchain::{TARGET, Toolchain};

const PROFILE: &str = "viewer";
/// Below the workspace's root.
const SOURCES: [&str; 4] = ["viewer", "shared", "Cargo.toml", "Cargo.lock"];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Writes `index.html`, `viewer.js` and `viewer_bg.wasm.gz` into `$OUT_DIR/viewer`.
pub fn build() -> Result<()> {
    let workspace = path_from_cargo("CARGO_MANIFEST_DIR")?.join("../..");
    let out_dir = path_from_cargo("OUT_DIR")?;
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    let toolchain = Toolchain::find()?;
    // A warning is the only line of a build script's that cargo shows.
    println!("cargo::warning=the viewer is built with {}", toolchain.origin);

    let wasm = compile(&toolchain, &workspace, &target_folder(&out_dir))?;
    let site = out_dir.join("viewer");
    fs::create_dir_all(&site)?;
    fs::copy(workspace.join("viewer/index.html"), site.join("index.html"))?;
    pack(&wasm, &site)
}

fn path_from_cargo(name: &str) -> Result<PathBuf> {
    Ok(env::var_os(name).ok_or_else(|| format!("cargo did not set {name}"))?.into())
}

/// The outer cargo has locked `<target>/<profile>`. Beside that, every profile shares one WASM.
fn target_folder(out_dir: &Path) -> PathBuf {
    let build = out_dir.ancestors().find(|folder| folder.ends_with("build"));
    build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out_dir).join("viewer")
}

fn compile(toolchain: &Toolchain, workspace: &Path, target: &Path) -> Result<PathBuf> {
    let status = toolchain
        .cargo()
        .current_dir(workspace)
        .args(["build", "--locked", "--package", "motiondeck-viewer"])
        .args(["--target", TARGET, "--profile", PROFILE])
        .envs([("CARGO_TARGET_DIR", target), ("CARGO_BUILD_BUILD_DIR", target)])
        // This script's own stdout is read as instructions.
        .stdout(io::stderr())
        .status()?;
    if !status.success() {
        return Err(format!("compiling it with {} failed, as above", toolchain.origin).into());
    }
    // For scripts/lint-viewer.
    fs::write(target.join("toolchain"), toolchain.bin.as_os_str().as_encoded_bytes())?;
    Ok(target.join(TARGET).join(PROFILE).join("motiondeck_viewer.wasm"))
}

fn pack(wasm: &Path, site: &Path) -> Result<()> {
    let in_full = |error| format!("wasm-bindgen: {error:#}");
    let mut bindgen = Bindgen::new();
    bindgen.input_path(wasm).out_name("viewer").typescript(false).web(true).map_err(in_full)?;
    // Not cargo's `strip`, which also drops a section that wasm-bindgen reads.
    bindgen.remove_name_section(true).generate(site).map_err(in_full)?;

    let bound = site.join("viewer_bg.wasm");
    let packed = File::create(site.join("viewer_bg.wasm.gz"))?;
    let mut gzip = GzEncoder::new(packed, Compression::default());
    io::copy(&mut File::open(&bound)?, &mut gzip)?;
    gzip.finish()?;
    Ok(fs::remove_file(bound)?)
}
