//! The `motiondeck` command.

fn main() -> std::process::ExitCode {
    motiondeck::cli::run(std::env::args_os())
}
