//! Records that may hold lists and other records: JSON, JSON Lines and Parquet.

use std::borrow::Cow;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use motiondeck_shared::error::{Error, Result};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde_json::{Deserializer, Map, Value};

use super::{Records, Span, is_usual_key, line_at, take_span};

/// Reads JSON Lines, a list of records, or one object whose keys are the clips' names.
pub fn read_json(text: &str, records: &mut Records) -> Result<()> {
    let mut documents = Deserializer::from_str(text).into_iter::<Value>();
    while let Some(document) = documents.next() {
        let document = document
            .map_err(|why| Error::format(format!("it is not valid JSON: {why}; correct it")))?;
        let end = documents.byte_offset();
        let is_alone = records.row == 0 && text[end..].trim_start().is_empty();
        match &document {
            Value::Object(by_name) if is_alone && !is_record(by_name) => {
                for (name, value) in by_name {
                    add_named(name, value, records).map_err(|why| why.at(format!("`{name}`")))?;
                }
            }
            Value::Array(items) if is_alone => {
                for (item, number) in items.iter().zip(1..) {
                    add_record(item, records).map_err(|why| why.at(format!("record {number}")))?;
                }
            }
            _ => add_record(&document, records)
                .map_err(|why| why.at(format!("line {}", line_at(text, end))))?,
        }
    }
    Ok(())
}

pub fn read_parquet(file: File, records: &mut Records) -> Result<()> {
    let damaged = |why: &str| {
        let fix = "write it again, with snappy, zstd, gzip or no compression";
        Error::format(format!("it cannot be read as Parquet ({why}); {fix}"))
    };
    let read = || {
        let reader = SerializedFileReader::new(file).map_err(|why| damaged(&why.to_string()))?;
        for row in reader.get_row_iter(None).map_err(|why| damaged(&why.to_string()))? {
            let row = row.map_err(|why| damaged(&why.to_string()))?;
            let fields = row.into_columns().into_iter().map(|(name, it)| (name, to_json(&it)));
            let fields = Vec::from_iter(fields);
            add_object("", fields.iter().map(|(name, value)| (name, value)), None, records)
                .map_err(|why| why.at(format!("row {}", records.row + 1)))?;
            records.end_row()?;
        }
        Ok(())
    };
    // The library panics on some damage, and on types that it lacks.
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(damaged("it may be damaged")))
}

fn to_json(field: &Field) -> Value {
    match field {
        Field::Null => Value::Null,
        Field::Float(number) if number.is_nan() => Value::Null,
        Field::Double(number) if number.is_nan() => Value::Null,
        Field::Float(number) => number.to_string().into(),
        Field::Double(number) => number.to_string().into(),
        Field::Str(text) => text.as_str().into(),
        Field::Bytes(bytes) => bytes.as_utf8().ok().into(),
        Field::ListInternal(list) => list.elements().iter().map(to_json).collect(),
        Field::Group(row) => row.get_column_iter().map(|(name, it)| (name, to_json(it))).collect(),
        Field::MapInternal(map) => {
            let name = |key| scalar(&to_json(key)).unwrap_or_default().into_owned();
            map.entries().iter().map(|(key, value)| (name(key), to_json(value))).collect()
        }
        other => other.to_string().into(),
    }
}

fn is_record(object: &Map<String, Value>) -> bool {
    object.iter().any(|(name, value)| is_usual_key(name) && scalar(value).is_some())
}

fn add_record(record: &Value, records: &mut Records) -> Result<()> {
    let why = "it is no record; write each as {\"name\": \"walk\", \"category\": \"locomotion\"}";
    let fields = record.as_object().ok_or_else(|| Error::format(why))?;
    add_object("", fields.iter(), None, records)?;
    records.end_row()
}

/// Adds the value of one key of a file's only object.
fn add_named(name: &str, value: &Value, records: &mut Records) -> Result<()> {
    if let Some(path) = value["feat_p"].as_str() {
        add_babel(path, value, records)?;
    } else if let Some(fields) = value.as_object() {
        // The record may have a `name` of its own, and a column with no name can only be the key.
        records.push("", name, None)?;
        add_object("", fields.iter(), None, records)?;
    } else {
        records.push("", name, None)?;
        add_value("label", value, None, records)?;
    }
    records.end_row()
}

/// Adds one of BABEL's sequences, with the labels of all of its annotators.
fn add_babel(path: &str, sequence: &Value, records: &mut Records) -> Result<()> {
    // Before AMASS's dataset, subject and file comes a folder that only BABEL has.
    let in_amass = path.split_once('/').filter(|_| path.matches('/').count() >= 3);
    records.push("name", in_amass.map_or(path, |(_, rest)| rest), None)?;
    for key in ["seq_ann", "seq_anns", "frame_ann", "frame_anns"] {
        let annotations = sequence[key].as_array().map(Vec::as_slice);
        let annotations = annotations.unwrap_or(std::slice::from_ref(&sequence[key]));
        for label in annotations.iter().filter_map(|it| it["labels"].as_array()).flatten() {
            let span = label["start_t"].as_f64().zip(label["end_t"].as_f64()).map(Into::into);
            for column in ["act_cat", "proc_label", "raw_label"] {
                add_value(column, &label[column], span, records)?;
            }
        }
    }
    Ok(())
}

/// Adds an object's fields to the present row. `parent` is its own field's name, if it has one.
fn add_object<'a>(
    parent: &str,
    object: impl Iterator<Item = (&'a String, &'a Value)> + Clone,
    outer_span: Span,
    records: &mut Records,
) -> Result<()> {
    let scalars = Vec::from_iter(object.clone().filter_map(|(name, it)| Some((name, scalar(it)?))));
    let mut fields = Vec::from_iter(scalars.iter().map(|(name, text)| (name.as_str(), &**text)));
    let count = fields.len();
    let span = take_span(&mut fields)?.or(outer_span);
    // An event's `description` keeps its name, and an actor's `height` becomes `actor_height`.
    let is_event = fields.len() < count;
    let column = |name: &'_ str| match parent.is_empty() || (is_event && !is_usual_key(name)) {
        true => name.to_owned(),
        false => format!("{parent}_{name}"),
    };
    fields.into_iter().try_for_each(|(name, text)| records.push(&column(name), text, span))?;
    let mut nested = object.filter(|(_, value)| value.is_array() || value.is_object());
    nested.try_for_each(|(name, value)| add_value(&column(name), value, span, records))
}

fn add_value(column: &str, value: &Value, span: Span, records: &mut Records) -> Result<()> {
    match value {
        Value::Array(items) => items.iter().try_for_each(|it| add_value(column, it, span, records)),
        Value::Object(fields) => add_object(column, fields.iter(), span, records),
        _ => records.push(column, &scalar(value).unwrap_or_default(), span),
    }
}

fn scalar(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::Null => Some("".into()),
        Value::String(text) => Some(text.into()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string().into()),
        Value::Array(_) | Value::Object(_) => None,
    }
}
