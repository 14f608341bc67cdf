//! The instruction set that `sample` uses.

use std::env;

use fearless_simd::{Level, Simd};
use motiondeck_shared::error::{Error, Result};

/// The processor's best instruction set, unless `MOTIONDECK_SIMD` names an older one.
pub fn level() -> Result<Level> {
    chosen(&env::var_os("MOTIONDECK_SIMD").unwrap_or_default().to_string_lossy())
}

/// The name of the instruction set that `sample` uses on the CPU.
pub fn instruction_set() -> Result<&'static str> {
    level().map(name)
}

/// Every instruction set that this processor has, the best first.
pub fn available() -> Vec<Level> {
    let mut levels = vec![Level::new()];
    #[cfg(target_arch = "x86_64")]
    levels.extend(Level::new().as_avx2().map(Simd::level));
    #[cfg(target_arch = "x86_64")]
    levels.extend(Level::new().as_sse4_2().map(Simd::level));
    levels.push(Level::baseline());
    levels.dedup_by_key(|level| name(*level));
    levels
}

fn chosen(setting: &str) -> Result<Level> {
    let levels = available();
    let is_chosen =
        |level: &&Level| setting.is_empty() || setting.eq_ignore_ascii_case(name(**level));
    levels.iter().find(is_chosen).copied().ok_or_else(|| {
        let names = levels.iter().map(|&level| name(level)).collect::<Vec<_>>().join(", ");
        Error::device(format!(
            "MOTIONDECK_SIMD is `{setting}`, and this processor has {names}; name one, or unset it"
        ))
    })
}

fn name(level: Level) -> &'static str {
    match level {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(_) => "AVX-512",
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(_) => "AVX2",
        #[cfg(target_arch = "x86_64")]
        Level::Sse4_2(_) => "SSE4.2",
        #[cfg(target_arch = "x86_64")]
        Level::Sse2(_) => "SSE2",
        #[cfg(target_arch = "aarch64")]
        Level::Neon(_) => "NEON",
        _ => "scalar",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_chooses_among_what_the_processor_has() {
        assert_eq!(chosen("").map(name), Ok(name(Level::new())));
        for wanted in available().into_iter().map(name) {
            assert_eq!(chosen(&wanted.to_lowercase()).map(name), Ok(wanted));
        }
        let why = chosen("mmx").unwrap_err().to_string();
        assert!(why.contains("MOTIONDECK_SIMD is `mmx`") && why.contains(name(Level::new())));
    }
}
