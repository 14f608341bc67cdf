//! A trainer in Rust whose arrays are on a GPU.

#![expect(unsafe_code, reason = "borrows streams and arrays")]
#![expect(clippy::undocumented_unsafe_blocks, reason = "the stand-in checks every call")]

use super::*;
use crate::Inputs;
use crate::array::{Element, Location, RawArray, View};
use crate::cuda::{CallerStream, DeviceBuffer, Downloader, Stream};
use crate::sampler::EnvField;

fn upload<T: Element>(stream: &CallerStream, values: &[T], shape: &[usize]) -> View {
    let buffer = DeviceBuffer::upload(stream, values).unwrap();
    let location = Location::Cuda(stream.gpu().ordinal());
    let array = RawArray::contiguous(buffer.address() as usize, location, T::DTYPE, shape);
    unsafe { View::new(array, buffer) }
}

fn download(stream: &CallerStream, view: View) -> View {
    let flat = RawArray::contiguous(view.address, view.location, view.dtype, &[view.count()]);
    let view = unsafe { View::new(flat, view) };
    Downloader::default().start(stream, &[("array", &view)]).unwrap().finish().unwrap().remove(0)
}

#[test]
fn resets_reports_and_windows_on_a_gpu_match_those_on_the_host() {
    let (driver, gpu, cache) = crate::tests::cuda::cache();
    let owned = Stream::new(&gpu).unwrap();
    let stream = &unsafe { CallerStream::new(&gpu, owned.handle()) };
    let dataset = lasting(&[2, 7, 3]);
    drop(cache.pin(&dataset, &[0, 1, 2], "load").unwrap());
    let options = SamplerOptions { lookahead: Some(0), ..adaptive() };
    let twin = sampler(&dataset, 4, &options);
    let sampler = sampler_in(Arc::new(cache), &dataset, 4, &options).unwrap();
    let clips = upload(stream, &[0i64; 4], &[4]);
    unsafe { sampler.keep_updated(EnvField::Clip, clips.clone(), Some(stream)) }.unwrap();

    let envs = upload(stream, &[3i32, 1], &[2]);
    for _ in 0..3 {
        let syncs = driver.counts().syncs;
        let reset = sampler.read_reset(Some(envs.clone()), None, None, Some(stream)).unwrap();
        assert_eq!(sampler.reset_with(&reset, Some(stream)), twin.reset(&[3, 1]));
        let times = upload(stream, &[1.5f32, 0.5], &[2]);
        let failed = upload(stream, &[1u8, 0], &[2]);
        sampler.report_arrays(Some(envs.clone()), times, failed, Some(stream)).unwrap();
        twin.report(&[3, 1], &[1.5, 0.5], &[true, false]).unwrap();
        assert_eq!(driver.counts().syncs, syncs + 1);
    }
    let expected = Vec::from_iter(twin.clips().iter().map(|clip| clip.map_or(-1, i64::from)));
    assert_eq!(download(stream, clips).integers(4).unwrap(), expected);

    let mut fields = SampleOptions::default();
    fields.set_fields(vec!["root_pos".into()]);
    let windows = sampler.propose_windows(5, &[0.0, -0.1], Some(stream)).unwrap();
    let out = upload(stream, &[0f32; 30], &[5, 2, 3]);
    let inputs = Inputs {
        location: out.location,
        keys: Some(upload(stream, &windows.rows, &[5])),
        times: upload(stream, &windows.times, &[5, 2]),
        in_frames: false,
        yaw: None,
        offset: None,
    };
    let mut call = windows.pin.prepare(inputs, &fields).unwrap();
    call.set_outputs(vec![out.clone()]).unwrap();
    unsafe { windows.pin.run(&call, owned.handle()) }.unwrap();
    drop(call);
    assert!(sampler.commit_windows(windows).unwrap());
    let expected = twin.draw(5, &[0.0, -0.1], &fields).unwrap();
    let expected = expected.get(motiondeck_shared::field::Field::RootPos).unwrap();
    let found = download(stream, out).floats(|value| value as f32).unwrap();
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4), "{found:?}");
    assert_eq!(sampler.save(), twin.save());
}
