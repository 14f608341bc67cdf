//! motiondeck-formats
