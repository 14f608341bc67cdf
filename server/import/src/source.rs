//! What each of the user's sources is, by its content.

use std::path::{Path, PathBuf};

use motiondeck_cache::{Dataset, deck_file};
use motiondeck_formats::{Manifest, read_manifest};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::{Error, Result};

use crate::options::OpenOptions;

pub struct Source<'a> {
    pub path: &'a Path,
    pub kind: Kind,
    /// The source's URL without its secrets, if it is remote.
    pub url: Option<String>,
}

pub enum Kind {
    Folder,
    Deck(Dataset),
    Manifest(Manifest),
    Motions,
}

impl<'a> Source<'a> {
    pub fn open(path: &'a Path, options: &OpenOptions) -> Result<Self> {
        if let Some((url, deck)) = options.open_url.map_or(Ok(None), |open| open(path))? {
            return Ok(Self { path, kind: Kind::Deck(deck), url: Some(url) });
        }
        let shown = path.display();
        let missing =
            |error| Error::format(format!("cannot open {shown}: {error}; check the path"));
        let metadata = path.metadata().map_err(missing)?;
        let kind = if metadata.is_dir() {
            Kind::Folder
        } else if !metadata.is_file() {
            return Err(Error::format(format!("{shown} is not a file or a folder; name one")));
        } else if deck_file::is_deck(path) {
            Kind::Deck(deck_file::open(path).map_err(|why| Error::format(why.to_string()))?.0)
        } else {
            let manifest = read_manifest(path);
            let manifest = manifest.map_err(|why| Error::format(format!("{shown}: {why}")))?;
            manifest.map_or(Kind::Motions, Kind::Manifest)
        };
        Ok(Self { path, kind, url: None })
    }

    /// The path of a file or folder with its content. A URL's is a copy in the store.
    pub fn local_path(&self, options: &OpenOptions) -> Result<PathBuf> {
        match (&self.url, &self.kind) {
            (Some(url), Kind::Deck(deck)) => {
                crate::mirror::mirror(url, deck, &options.store_folder()?)
            }
            _ => Ok(self.path.into()),
        }
    }

    fn layouts(&self) -> Vec<Layout> {
        match &self.kind {
            Kind::Deck(deck) => vec![deck.layout()],
            Kind::Manifest(manifest) => {
                manifest.entries.iter().filter_map(|it| it.layout).collect()
            }
            Kind::Folder | Kind::Motions => Vec::new(),
        }
    }
}

/// The layout of the sources that have one, if they agree.
pub fn common_layout(sources: &[Source]) -> Option<Layout> {
    let mut layouts = sources.iter().flat_map(Source::layouts);
    let first = layouts.next()?;
    layouts.all(|layout| layout == first).then_some(first)
}
