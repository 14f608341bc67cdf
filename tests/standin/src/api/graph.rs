//! Graph capture and replay.

use super::{Out, answer, call};
use crate::driver::{About, Handle};
use crate::error::Error;

#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut u32>) -> u32 {
    call("cuThreadExchangeStreamCaptureMode", About::CurrentContext, |driver| {
        let mode = mode.ok_or(Error::INVALID_VALUE)?;
        *mode = driver.exchange_capture_mode((*mode).try_into()?) as u32;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) -> u32 {
    answer("cuStreamIsCapturing", About::Handle(stream), status, |d| d.capture_status(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) -> u32 {
    call("cuStreamBeginCapture", About::Handle(stream), |driver| {
        driver.begin_capture(stream, mode.try_into()?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> u32 {
    answer("cuStreamEndCapture", About::Handle(stream), graph, |d| d.end_capture(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphGetNodes(graph: Handle, nodes: usize, count: Out<usize>) -> u32 {
    answer("cuGraphGetNodes", About::Handle(graph), count, |driver| match nodes {
        0 => Ok(driver.graph(graph)?.len()),
        _ => Err(driver.not_modelled("handles for nodes")),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(runnable: Out<Handle>, graph: Handle, flags: u64) -> u32 {
    answer("cuGraphInstantiateWithFlags", About::Handle(graph), runnable, |driver| {
        driver.instantiate(graph, flags)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(runnable: Handle, stream: Handle) -> u32 {
    call("cuGraphLaunch", About::Handle(runnable), |driver| driver.replay(runnable, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> u32 {
    call("cuGraphDestroy", About::Handle(graph), |driver| driver.destroy_graph(graph))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(runnable: Handle) -> u32 {
    call("cuGraphExecDestroy", About::Handle(runnable), |driver| driver.destroy_graph(runnable))
}
