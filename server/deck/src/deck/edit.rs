//! Changing which clips a deck has. Pins and samplers keep the dataset that they were made from.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use motiondeck_cache::Dataset;
use motiondeck_cache::sync::lock;
use motiondeck_import::{Profile, Variant, check_fps};
use motiondeck_shared::error::{Error, Message, Result};
use motiondeck_shared::message;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

use super::{Contents, Deck};

/// The wait for which a changed file must stay the same before a refresh reads it. It is short,
/// since whoever asks for a refresh takes the files to be finished.
pub fn refresh_debounce() {
    thread::sleep(Duration::from_millis(500));
}

impl Deck {
    /// Takes up what has changed in the deck's sources or on its server. New clips get new ids, and
    /// a changed clip keeps its own. A file that is still being written is left for the next time.
    pub fn refresh(&self) -> Result<()> {
        self.refresh_with(&refresh_debounce)?;
        self.contents().trim_heap();
        Ok(())
    }

    /// Refreshes, and gives the contents from before and after if they differ.
    pub(crate) fn refresh_with(&self, wait: &dyn Fn()) -> Result<Option<[Arc<Contents>; 2]>> {
        let _editing = lock(&self.local().editing);
        let before = self.contents();
        let after = self.shared.source.refresh(&before, wait)?;
        Ok(after.map(|after| [before, self.publish(after)]))
    }

    /// Adds a clip, and gives its id. Where skeletons are mixed, the clip gets the one that has as
    /// many dofs as it does. The time that this takes does not depend on how many clips there are.
    pub fn add(&self, name: &str, motion: &Motion) -> Result<u32> {
        self.add_as(name, motion, None)
    }

    /// [`Self::add`], with the tables that an import with this profile would give the clip.
    pub fn add_as(&self, name: &str, motion: &Motion, profile: Option<Profile>) -> Result<u32> {
        if name.is_empty() {
            return Err(Error::query("a clip's name is empty; give it one"));
        }
        check_fps("`fps`".into(), motion.fps).map_err(Error::query)?;
        let edited = self.edit("add", |dataset| {
            let skeleton = skeleton_for(dataset, name, motion)?;
            let mut motion = motion.clone();
            motion.unwrap_hinges(&dataset.skeletons()[skeleton as usize]);
            if profile.is_some() {
                let variant = Variant { layout: dataset.layout(), profile, ..Variant::default() };
                let checked = motion.check(&dataset.skeletons()[skeleton as usize]);
                let applied =
                    checked.and_then(|()| variant.apply_in(dataset, skeleton, &mut motion));
                applied.map_err(|why| Error::query(why).at(format!("cannot add `{name}`")))?;
            }
            dataset.with_added(name, skeleton, &motion)
        })?;
        Ok(edited.dataset.id_bound() - 1)
    }

    /// Removes a clip. Pins that hold it keep it, and its id is never used again.
    pub fn remove(&self, id: u32) -> Result<()> {
        let remove = |dataset: &Dataset| {
            let name = &dataset.clip(id)?.name;
            if dataset.live_count() == 1 {
                return Err(Error::query(format!("`{name}` is the last clip; add another first")));
            }
            dataset.without(id)
        };
        self.edit("remove", remove).map(drop)
    }

    /// A new deck of the clips as they are now, with their ids, in the same cache. No clip is
    /// copied. What is added to the new deck is freed with it, and it has no sources to refresh.
    pub fn copy(&self) -> Result<Self> {
        if self.shared.source.attachment().is_some() {
            let why = "an attached deck cannot be copied, since its server holds the clips";
            return Err(Error::query(format!("{why}; use `open`")));
        }
        Self::new(self.shared.source.fixed(self.dataset()), Arc::clone(&self.shared.caches), [])
    }

    /// A new deck of the same sources, imported in another layout or for another trainer, in the
    /// same cache. It reads the files as they are now, lacks the clips that were removed from this
    /// deck, and has those that were added to it.
    pub fn variant(&self, variant: &Variant) -> Result<Self> {
        if self.shared.source.connection().is_some() && !variant.pairs.is_empty() {
            return Err(Error::query(
                "a connected deck cannot take paired SMPL or SOMA motion, since a server reads no \
                 path that a client names; use `open`",
            ));
        }
        let source = self.shared.source.variant(variant)?;
        let deck = Self::new(source, Arc::clone(&self.shared.caches), [])?;
        let ours = self.dataset();
        if ours.is_edited() {
            let (dataset, warnings) = repeat_edits(&ours, &deck.dataset(), variant)?;
            let mut contents = deck.contents().with_dataset(dataset);
            Arc::make_mut(&mut contents.report).warnings.extend(warnings);
            deck.publish(contents);
        }
        Ok(deck)
    }

    /// A deck with no clips yet, in this deck's cache and layout, whose clips have `skeleton`.
    #[doc(hidden)]
    pub fn blank(&self, skeleton: &Skeleton) -> Result<Self> {
        if self.shared.source.attachment().is_some() {
            return Err(Error::query(
                "a server's cache holds only that server's clips, and none that this process \
                 makes; use `open`, or connect by URL",
            ));
        }
        let dataset = Dataset::in_memory(skeleton, self.dataset().layout(), [])?;
        Self::new(self.shared.source.fixed(Arc::new(dataset)), Arc::clone(&self.shared.caches), [])
    }

    fn edit(
        &self,
        verb: &str,
        change: impl FnOnce(&Dataset) -> Result<Dataset>,
    ) -> Result<Arc<Contents>> {
        if self.shared.source.connection().is_some() {
            return Err(Error::query(format!(
                "a connected deck cannot {verb} clips, since its server numbers them; use `open`"
            )));
        }
        let _editing = lock(&self.local().editing);
        let before = self.contents();
        Ok(self.publish(before.with_dataset(change(&before.dataset)?)))
    }

    fn publish(&self, contents: Contents) -> Arc<Contents> {
        let contents = Arc::new(contents);
        self.contents.store(Arc::clone(&contents));
        *lock(&self.local().features) = None;
        self.journal().announce();
        contents
    }
}

fn skeleton_for(dataset: &Dataset, name: &str, motion: &Motion) -> Result<u32> {
    let mut ids = dataset.skeletons_in_use().to_vec();
    let frames = motion.frames();
    let values = motion.dof_pos.len();
    if ids.len() > 1 {
        ids.retain(|&id| dataset.skeletons()[id as usize].dof_count() * frames == values);
    }
    match ids[..] {
        [] if dataset.live_count() == 0 => Ok(0),
        [id] => Ok(id),
        _ => Err(Error::query(format!(
            "cannot add `{name}`: {} of the deck's skeletons have its {} dofs; add it to a deck \
             of its robot alone",
            ids.len(),
            values / frames.max(1)
        ))),
    }
}

/// Removes from `fresh`, a variant's import, what was removed from `edited`, and adds what was added
/// to it. Also gives a warning for each added clip that the variant cannot take.
fn repeat_edits(
    edited: &Dataset,
    fresh: &Dataset,
    variant: &Variant,
) -> Result<(Dataset, Vec<Message>)> {
    let mut dataset = fresh.clone();
    for name in edited.removed_names() {
        // A trainer's profile may name the clips of a lone file by their keys alone.
        let key = name.split_once('/').map(|(_, key)| key).filter(|key| edited.id(key).is_err());
        if let Some(id) = [Some(name), key].into_iter().flatten().find_map(|it| dataset.id(it).ok())
        {
            dataset = dataset.without(id)?;
        }
    }
    let mut warnings = Vec::new();
    for id in edited.added_ids() {
        let name = &edited[id].name;
        let added = variant.convert(edited, id).and_then(|(motion, skeleton)| {
            let known = dataset.skeletons().iter().position(|known| *known == skeleton);
            let why =
                "no file has its skeleton; give the variant the extra bodies that this deck has";
            dataset.with_added(name, known.ok_or_else(|| Error::query(why))? as u32, &motion)
        });
        match added {
            Ok(added) => dataset = added,
            Err(why) => warnings.push(message!("left out the added clip `{name}`: {}", why)),
        }
    }
    if dataset.live_count() == 0 {
        return Err(Error::query(Message::join(warnings, "; ")).at("no clip is left"));
    }
    Ok((dataset, warnings))
}
