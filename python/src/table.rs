//! The native half of `Deck.table`: columns become arrays and lists.

use std::sync::Arc;

use motiondeck::{Dataset, Error};
use motiondeck_cache::labels::{Label, LabelKind};
use motiondeck_import::table::{Column, Table, Term, Texts};
use numpy::PyArray1;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::names;
use crate::deck::Deck;
use crate::errors::raise;
use crate::interrupt::interruptible;

type Any<'py> = Bound<'py, PyAny>;

/// The columns with these names, or all of them, for the clips that meet every term.
#[pyfunction]
pub fn table<'py>(deck: &Deck, columns: &Any<'py>, terms: &Any) -> PyResult<Bound<'py, PyDict>> {
    let py = columns.py();
    let columns = names("columns", columns)?;
    let terms = names("where", terms)?.unwrap_or_default();
    let terms = terms.iter().map(|term| term.parse()).collect::<Result<Vec<Term>, _>>();
    let terms = terms.map_err(raise)?;
    let deck = deck.get(py)?;
    let source = Source { dataset: deck.dataset(), deck };
    let (columns, clips) = source.ask(py, move |table| {
        let columns = match columns {
            Some(names) => {
                names.iter().map(|name| table.resolve(name)).collect::<Result<_, _>>()?
            }
            None => table.column_names(),
        };
        Ok((columns, Arc::new(table.filter(&terms)?)))
    })?;

    let table = PyDict::new(py);
    for name in columns {
        let read = {
            let name = name.clone();
            let clips = Arc::clone(&clips);
            move |table: Table| table.column(&name, &clips).map(Column::into_owned)
        };
        match source.ask(py, read)? {
            _ if name == "clip" => table.set_item(name, integers(py, clips.iter().copied()))?,
            Column::Numbers(numbers) => table.set_item(name, PyArray1::from_vec(py, numbers))?,
            Column::Texts(texts) => {
                table.set_item(&name, values(py, &texts, clips.len())?)?;
                if texts.column.has_spans() {
                    let spans = spans(&texts, &clips, &source.dataset);
                    table.set_item(format!("{name}_spans"), spans)?;
                }
            }
        }
    }
    Ok(table)
}

/// A deck with one version of its clips, so that a refresh cannot come between two columns.
#[derive(Clone)]
struct Source {
    deck: motiondeck::Deck,
    dataset: Arc<Dataset>,
}

impl Source {
    /// Labels may have to be fetched and flags worked out, so Ctrl-C ends this.
    fn ask<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(Table) -> Result<T, Error> + Send + 'static,
    ) -> PyResult<T> {
        let Self { deck, dataset } = self.clone();
        interruptible(py, move || work(deck.table(&dataset)?))?.map_err(raise)
    }
}

/// The values of so many clips. Text goes in lists, since polars cannot type an array of objects.
fn values<'py>(py: Python<'py>, texts: &Texts, clips: usize) -> PyResult<Any<'py>> {
    let column = &texts.column;
    let first = |place| texts.labels(place).next();
    if !column.is_list && column.kind != LabelKind::Text {
        let number = |place| first(place).and_then(|label| texts.number(label.text));
        let numbers = Vec::from_iter((0..clips).map(|place| number(place).unwrap_or(f64::NAN)));
        let are_whole = numbers.iter().all(|&number| (number as i64) as f64 == number);
        match (column.kind, are_whole) {
            (LabelKind::Boolean, true) => {
                return Ok(PyArray1::from_iter(py, numbers.iter().map(|&it| it == 1.0)).into_any());
            }
            (LabelKind::Boolean, false) => {}
            (_, true) => return Ok(integers(py, numbers.iter().map(|&it| it as i64))),
            (_, false) => return Ok(PyArray1::from_vec(py, numbers).into_any()),
        }
    }
    // Clips that share a text share one Python object.
    let mut objects: Vec<Option<Any>> = vec![None; column.texts().len()];
    let mut object = |Label { text, text_index, .. }: Label| {
        if let Some(known) = &objects[text_index] {
            return Ok(known.clone());
        }
        let made = match column.kind {
            LabelKind::Text => text.into_bound_py_any(py),
            LabelKind::Number => texts.number(text).into_bound_py_any(py),
            LabelKind::Boolean => (texts.number(text) == Some(1.0)).into_bound_py_any(py),
        };
        made.map(|made| objects[text_index].insert(made).clone())
    };
    if column.is_list {
        let list = |place| texts.labels(place).map(&mut object).collect::<PyResult<Vec<_>>>();
        return (0..clips).map(list).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py);
    }
    let one = |place| first(place).map(&mut object).transpose();
    (0..clips).map(one).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
}

/// For each clip, the start and end of each of its labels.
fn spans(texts: &Texts, clips: &[u32], dataset: &Dataset) -> Vec<Vec<[f64; 2]>> {
    let of_clip = |(place, &id): (usize, &u32)| {
        let closed = |label: Label| {
            let [start, end] = label.span.unwrap_or([0.0, f64::INFINITY]);
            [start, if end.is_finite() { end } else { dataset[id].duration() }]
        };
        texts.labels(place).map(closed).collect()
    };
    clips.iter().enumerate().map(of_clip).collect()
}

fn integers(py: Python<'_>, values: impl Iterator<Item: Into<i64>>) -> Any<'_> {
    PyArray1::from_iter(py, values.map(Into::<i64>::into)).into_any()
}
