//! motiondeck-cache
