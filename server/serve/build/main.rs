//! Builds the browser viewer from source into `$OUT_DIR/viewer`, for the binary to embed.

#[cfg(feature = "viewer")]
mod toolchain;
#[cfg(feature = "viewer")]
mod viewer;

fn main() {
    println!("cargo::rerun-if-changed=build");
    #[cfg(feature = "viewer")]
    if let Err(error) = viewer::build() {
        eprintln!("cannot build the viewer: {error}");
        eprintln!("To build motiondeck without its viewer, pass --no-default-features.");
        std::process::exit(1);
    }
}
