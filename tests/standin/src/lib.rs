//! motiondeck-standin
