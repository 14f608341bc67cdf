//! Finds or fetches a Rust toolchain that compiles to WASM.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, io};

use etcetera::BaseStrategy;

pub const TARGET: &str = "wasm32-unknown-unknown";
/// The oldest Rust that the viewer accepts and that conda-forge builds for [`TARGET`].
const CONDA_RUST: &str = "1.96.0";

/// Settings that the outer cargo means for the native build. Its jobserver, home and registry
/// settings pass through.
const NATIVE_SETTINGS: [&str; 10] = [
    "CARGO_BUILD_RUST",
    "CARGO_BUILD_TARGET",
    "CARGO_CFG_",
    "CARGO_FEATURE_",
    "CARGO_INCREMENTAL",
    "CARGO_PROFILE_",
    "CLIPPY_",
    "RUSTC",
    "RUSTDOC",
    "RUSTFLAGS",
];

pub struct Toolchain {
    cargo: PathBuf,
    rustc: PathBuf,
    /// Holds this toolchain's programs.
    pub bin: PathBuf,
    /// Where it came from, in words.
    pub origin: String,
}

impl Toolchain {
    /// Tries the running toolchain, then rustup, then conda-forge.
    pub fn find() -> Result<Self, String> {
        let from_cargo = |name| env::var_os(name).ok_or(format!("cargo did not set {name}"));
        let cargo = from_cargo("CARGO")?.into();
        let rustc = PathBuf::from(from_cargo("RUSTC")?);
        let sysroot = PathBuf::from(run(Command::new(&rustc).args(["--print", "sysroot"]))?);
        let origin = format!("this toolchain's {TARGET} target");
        let own = Self { cargo, rustc, bin: sysroot.join("bin"), origin };
        if own.has_target() {
            return Ok(own);
        }
        // This fails at once if the toolchain is not rustup's, and soon if its server is out of reach.
        let added = run(Command::new("rustup")
            .args(["target", "add", TARGET, "--toolchain"])
            .arg(sysroot.file_name().unwrap_or_default())
            .envs([("RUSTUP_AUTO_INSTALL", "0"), ("RUSTUP_DOWNLOAD_TIMEOUT", "30")]));
        let rustup_failure = match added {
            Ok(_) if own.has_target() => {
                return Ok(Self { origin: format!("{TARGET}, just added by rustup"), ..own });
            }
            Ok(_) => "it added the target to another toolchain".into(),
            Err(failure) => failure,
        };
        Self::from_conda().map_err(|conda_failure| {
            format!(
                "this toolchain has no {TARGET} target.\n  \
                 From rustup: {rustup_failure}\n  \
                 From conda-forge: {conda_failure}\n\
                 Run `rustup target add {TARGET}`, or install that target the way you installed \
                 Rust, or put micromamba on PATH. Then build again."
            )
        })
    }

    /// This toolchain's cargo, free of the outer build's flags and wrappers.
    pub fn cargo(&self) -> Command {
        let mut cargo = Command::new(&self.cargo);
        for (name, _) in env::vars_os() {
            if NATIVE_SETTINGS.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                cargo.env_remove(name);
            }
        }
        // Empty, it also overrides flags such as target-cpu in the user's configuration.
        cargo.env("CARGO_ENCODED_RUSTFLAGS", "").env("RUSTC", &self.rustc);
        // Last, so that conda's C tools stand in only for those that the machine lacks.
        let path = env::var_os("PATH").unwrap_or_default();
        if let Ok(path) = env::join_paths(env::split_paths(&path).chain([self.bin.clone()])) {
            cargo.env("PATH", path);
        }
        cargo
    }

    fn has_target(&self) -> bool {
        let query = ["--print", "target-libdir", "--target", TARGET];
        let Ok(folder) = run(Command::new(&self.rustc).args(query)) else { return false };
        let mut files = fs::read_dir(folder).into_iter().flatten().flatten();
        files.any(|file| file.file_name().to_string_lossy().starts_with("libstd-"))
    }

    fn from_conda() -> Result<Self, String> {
        let home = etcetera::choose_base_strategy().map_err(|error| error.to_string())?;
        let cache = home.cache_dir().join("motiondeck");
        let prefix = cache.join(format!("wasm-toolchain-{CONDA_RUST}"));
        let failed = |error: io::Error| format!("{}: {error}", prefix.display());
        let bin = prefix.join("bin");
        let origin = format!("conda-forge's Rust {CONDA_RUST} in {}", prefix.display());
        let toolchain = Self { cargo: bin.join("cargo"), rustc: bin.join("rustc"), bin, origin };

        fs::create_dir_all(&cache).map_err(failed)?;
        let lock = File::create(cache.join("wasm-toolchain.lock")).map_err(failed)?;
        lock.lock().map_err(failed)?;
        // A conda folder cannot be renamed into place, so a marker tells a finished install.
        let marker = prefix.join("installed");
        if !(marker.exists() && toolchain.has_target()) {
            if prefix.exists() {
                fs::remove_dir_all(&prefix).map_err(failed)?;
            }
            run(Command::new("micromamba")
                .args(["create", "--yes", "--quiet", "--override-channels"])
                .args(["--channel", "conda-forge", "--prefix"])
                .arg(&prefix)
                .arg(format!("rust={CONDA_RUST}"))
                .arg(format!("rust-std-{TARGET}={CONDA_RUST}")))?;
            fs::write(marker, "").map_err(failed)?;
        }
        Ok(toolchain)
    }
}

/// A program's output, or why it failed.
fn run(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().display().to_string();
    // A backtrace from rustup would bury its reason.
    let output = command.env_remove("RUST_BACKTRACE").stdin(Stdio::null()).output();
    let output = output.map_err(|error| format!("cannot run {program}: {error}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(format!("{program} failed: {}", text(&output.stderr).replace('\n', "\n    ")))
    }
}
