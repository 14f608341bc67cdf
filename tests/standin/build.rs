//! Compiles the CUDA kernels as C++, and gives the library the driver's name.

fn main() {
    let product_kernels = "../../server/cache/kernels";
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(2)
        .debug(false)
        .include(product_kernels)
        .flag("-fno-math-errno")
        // NVRTC does not check that a switch covers every layout.
        .flag("-Werror=switch")
        // `#pragma unroll` is for NVRTC.
        .flag("-Wno-unknown-pragmas")
        .file("kernels/kernels.cpp")
        .compile("kernels");
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rerun-if-changed={product_kernels}");
    // Once loaded, the library answers `dlopen("libcuda.so")`, though no file has that name.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcuda.so");
}
