//! motiondeck
