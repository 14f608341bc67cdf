//! Streams and events.

use super::{Out, answer, call};
use crate::driver::{About, Handle};

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: u32) -> u32 {
    answer("cuStreamCreate", About::CurrentContext, stream, |driver| driver.create_stream(flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> u32 {
    call("cuStreamDestroy", About::Handle(stream), |driver| driver.destroy_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetId(stream: Handle, id: Out<u64>) -> u32 {
    answer("cuStreamGetId", About::Handle(stream), id, |driver| {
        driver.stream_outside_capture(stream).map(|(Handle(unique), _)| unique)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> u32 {
    call("cuStreamSynchronize", About::Handle(stream), |driver| driver.synchronize_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> u32 {
    call("cuStreamQuery", About::Handle(stream), |driver| driver.query_stream(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> u32 {
    call("cuStreamWaitEvent", About::Handle(stream), |d| d.wait_for_event(stream, event, flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: u32) -> u32 {
    answer("cuEventCreate", About::CurrentContext, event, |driver| driver.create_event(flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> u32 {
    call("cuEventDestroy", About::Handle(event), |driver| driver.destroy_event(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> u32 {
    call("cuEventRecord", About::Handle(event), |driver| driver.record_event(event, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> u32 {
    call("cuEventQuery", About::Handle(event), |driver| driver.query_event(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> u32 {
    call("cuEventSynchronize", About::Handle(event), |driver| driver.synchronize_event(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> u32 {
    answer("cuEventElapsedTime", About::Handle(start), milliseconds, |d| d.elapsed_ms(start, end))
}
