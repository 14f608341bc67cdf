//! Channels, a row at a time: each clip has its own directory and blend rules.

use bytemuck::pod_read_unaligned;
use motiondeck_shared::clip::FrameLayout;
use motiondeck_shared::clip::channels::Entry;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::sample::Outputs;

use super::lookahead::Place;
use super::memory::Pages;
use crate::arena::SampleFailure;

pub struct Channels<'a> {
    pages: Pages<'a>,
    /// Each wanted channel's key and width.
    wanted: Vec<(u64, usize)>,
    layout: FrameLayout,
    plan: &'a Plan<'a>,
    bytes: Vec<u8>,
    floats: Vec<f32>,
}

impl<'a> Channels<'a> {
    /// `None` if the plan has none.
    pub fn new(pages: Pages<'a>, plan: &'a Plan<'a>) -> Option<Self> {
        (!plan.channels.is_empty()).then(|| Self {
            pages,
            wanted: plan.channels.iter().map(|spec| (spec.key(), spec.width())).collect(),
            layout: plan.frame_layout(),
            plan,
            bytes: Vec::new(),
            floats: Vec::new(),
        })
    }

    pub fn fill(
        &mut self,
        Place { clip, header, cursor }: &Place,
        out: &mut Outputs,
        row: usize,
    ) -> Result<(), SampleFailure> {
        let entries = (0..header.channels.into()).map(|index| {
            let place = Entry::place(self.layout, header.frames, index);
            pod_read_unaligned(&self.pages.rest_of_page(*clip, place)[..size_of::<Entry>()])
        });
        let [_, early, late, _] = cursor.frames;
        for (index, &wanted) in self.wanted.iter().enumerate() {
            let entry =
                entries.clone().find(|entry: &Entry| (entry.key, entry.width.into()) == wanted);
            let entry = entry.ok_or(SampleFailure::Rejected)?;
            let window = entry.offset(early)..entry.offset(late + 1);
            self.bytes.clear();
            self.pages.parts(*clip, window.clone()).for_each(|part| self.bytes.extend(part));
            let frames = [&self.bytes[..], &self.bytes[entry.offset(late) - window.start..]];
            let out = out.channel_row(index, row);
            entry.sample(frames, cursor.blend, self.plan, &mut self.floats, out);
        }
        Ok(())
    }
}
