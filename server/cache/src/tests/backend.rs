//! Running one test on both back ends.

use motiondeck_standin::Gpu as StandIn;

use crate::cuda::Gpu;
use crate::{Cache, PAGE_BYTES};

/// Two of CUDA's 2 MiB slabs.
pub const BUDGET_PAGES: u64 = 1024;
pub const BUDGET: u64 = BUDGET_PAGES * PAGE_BYTES as u64;

pub enum Backend {
    Cpu,
    /// The context goes first, so that the stand-in sees whatever was leaked in it.
    Cuda(Gpu, StandIn),
}

impl Backend {
    pub fn cuda() -> Self {
        let driver = StandIn::new();
        Self::Cuda(Gpu::open(driver.ordinal()).unwrap(), driver)
    }

    pub fn cache(&self, budget: u64) -> Cache {
        match self {
            Self::Cpu => Cache::on_cpu(budget).unwrap(),
            Self::Cuda(gpu, _) => Cache::on_gpu(gpu, budget, false).unwrap(),
        }
    }

    /// Recounts the ledger, and checks it against the driver's own accounts where there are any.
    pub fn audit(&self, cache: &Cache) {
        cache.state().ledger.recount();
        let stats = cache.accounts();
        if let Self::Cuda(_, driver) = self {
            assert_eq!(driver.counts().device_bytes, stats.allocated_bytes);
            assert!(driver.counts().peak_device_bytes <= stats.budget_bytes);
        }
    }
}

/// Makes `name::cpu` and `name::cuda` tests of each function that takes a [`Backend`].
macro_rules! on_both_backends {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use crate::tests::backend::Backend;

            #[test]
            fn cpu() {
                super::$name(&Backend::Cpu);
            }

            #[test]
            fn cuda() {
                super::$name(&Backend::cuda());
            }
        }
    )+};
}
pub(super) use on_both_backends;
