//! Channels, a row at a time: each clip has its own directory and blend rules.

use std::ops::Range;

use bytemuck::pod_read_unaligned;
use motiondeck_shared::clip::channels::Entry;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::sample::Outputs;

use super::lookahead::{Lookahead, RowSource};
use super::pages::{Pages, prefetch};
use crate::arena::SampleFailure;

/// How many rows apart the stages run: prefetching a directory, prefetching values, and blending.
const LEAD: usize = 3;

pub struct Channels<'a> {
    pages: Pages<'a>,
    /// Each wanted channel's key and width.
    wanted: Vec<(u64, usize)>,
    plan: &'a Plan<'a>,
    bytes: Vec<u8>,
    floats: Vec<f32>,
}

impl<'a> Channels<'a> {
    /// `None` if the plan has no channels.
    pub fn new(pages: Pages<'a>, plan: &'a Plan<'a>) -> Option<Self> {
        (!plan.channels.is_empty()).then(|| Self {
            pages,
            wanted: plan.channels.iter().map(|spec| (spec.key(), spec.width())).collect(),
            plan,
            bytes: Vec::new(),
            floats: Vec::new(),
        })
    }

    /// Fills the rows of the current batch, which start at `first_row` of `out`.
    pub fn fill(
        &mut self,
        ahead: &Lookahead,
        out: &mut Outputs,
        first_row: usize,
    ) -> Result<(), SampleFailure> {
        ahead.current.iter().enumerate().try_for_each(|(index, source)| {
            self.fetch_later_rows(ahead, index);
            self.fill_row(source, out, first_row + index)
        })
    }

    /// Prefetches the directory of one later row, and the values of a nearer one.
    fn fetch_later_rows(&self, ahead: &Lookahead, index: usize) {
        if let Some(source) =
            ahead.row(index + 2 * LEAD).filter(|source| source.header.channels > 0)
        {
            prefetch(self.entry_bytes(source, 0));
        }
        if let Some(source) = ahead.row(index + LEAD) {
            for (_, window) in self.wanted.iter().filter_map(|&wanted| self.find(source, wanted)) {
                self.pages.parts(source.clip, window).for_each(prefetch);
            }
        }
    }

    fn fill_row(
        &mut self,
        source: &RowSource,
        out: &mut Outputs,
        row: usize,
    ) -> Result<(), SampleFailure> {
        for (index, &wanted) in self.wanted.iter().enumerate() {
            let (entry, window) = self.find(source, wanted).ok_or(SampleFailure::Rejected)?;
            let late = entry.offset(source.cursor.frames[2]) - window.start;
            self.bytes.clear();
            self.pages.parts(source.clip, window).for_each(|part| self.bytes.extend(part));
            let frames = [&self.bytes[..], &self.bytes[late..]];
            let out = out.channel_row(index, row);
            entry.sample(
                frames,
                source.cursor.blend,
                self.plan.blending,
                self.plan.quat,
                &mut self.floats,
                out,
            );
        }
        Ok(())
    }

    /// A channel of a row's clip, and the bytes of the row's two frames.
    fn find(&self, source: &RowSource, wanted: (u64, usize)) -> Option<(Entry, Range<usize>)> {
        let mut entries = (0..source.header.channels.into())
            .map(|index| pod_read_unaligned::<Entry>(self.entry_bytes(source, index)));
        let entry = entries.find(|entry| (entry.key, entry.width.into()) == wanted)?;
        let [_, early, late, _] = source.cursor.frames;
        Some((entry, entry.offset(early)..entry.offset(late + 1)))
    }

    fn entry_bytes(&self, source: &RowSource, index: usize) -> &[u8] {
        let at = Entry::directory_offset(source.layout, index);
        &self.pages.rest_of_page(source.clip, at)[..size_of::<Entry>()]
    }
}
