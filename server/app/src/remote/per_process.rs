//! State that a forked child must not share with its parent.

use std::sync::OnceLock;

/// One value for each process. It takes no lock that a parent could hold as it forks.
pub struct PerProcess<T>(OnceLock<Box<Generation<T>>>);

struct Generation<T> {
    process: u32,
    value: T,
    next: PerProcess<T>,
}

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn get(&self) -> &T {
        let process = std::process::id();
        let first_use = || Box::new(Generation { process, value: T::default(), next: Self::new() });
        let generation = self.0.get_or_init(first_use);
        if generation.process == process { &generation.value } else { generation.next.get() }
    }
}
