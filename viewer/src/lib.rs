//! motiondeck-viewer
