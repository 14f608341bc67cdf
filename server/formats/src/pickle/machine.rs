//! The pickle stack machine.

use std::io::{BufRead, Read};

use super::op;
use super::torch::{self, Storages};
use crate::bytes::{Cursor, MAX_SHORT_BYTES, stream_error, truncated};
use crate::document::{Document, MAX_TEXT_BYTES, Object, Value};
use crate::error::{Error, Result, invalid};

/// A pickle may hold others: joblib's arrays of objects, and torch's storages in those.
const MAX_DEPTH: usize = 3;
/// What one opcode may add to the stack, the memo or a container.
const BYTES_PER_VALUE: u64 = size_of::<Value>() as u64;

pub struct Machine<'a, 'input> {
    pub input: &'a mut Cursor<'input>,
    pub document: &'a mut Document,
    pub storages: Storages<'a>,
    /// How many pickles this one is inside.
    pub depth: usize,
    stack: Vec<Value>,
    /// The stack's height at each open mark.
    marks: Vec<usize>,
    /// Objects by their numbers. Picklers number them in turn, so there are few gaps.
    memo: Vec<Option<Value>>,
}

/// Reads one pickle into the document, and returns its value.
pub fn run(
    input: &mut Cursor,
    document: &mut Document,
    storages: Storages,
    depth: usize,
) -> Result<Value> {
    let mut machine =
        Machine { input, document, storages, depth, stack: vec![], marks: vec![], memo: vec![] };
    if depth > MAX_DEPTH {
        return Err(machine.damaged("pickles nested too deeply"));
    }
    loop {
        machine.document.budget.objects.spend(BYTES_PER_VALUE)?;
        match machine.input.fixed()? {
            [op::STOP] => return machine.pop(),
            [opcode] => machine.step(opcode)?,
        }
    }
}

impl Machine<'_, '_> {
    pub fn damaged(&self, cause: &str) -> Error {
        invalid!(
            "the pickle is damaged at byte {} ({cause}); copy or export it again",
            self.input.position
        )
    }

    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            op::PROTO => _ = self.input.fixed::<1>()?,
            // Frames only help a reader to buffer.
            op::FRAME => _ = self.input.fixed::<8>()?,
            op::MARK => self.marks.push(self.stack.len()),
            op::POP => _ = self.pop()?,
            op::POP_MARK => _ = self.pop_to_mark()?,
            op::PUT | op::BINPUT | op::LONG_BINPUT | op::MEMOIZE => self.remember(opcode)?,
            op::APPEND | op::APPENDS | op::ADDITEMS | op::SETITEM | op::SETITEMS => {
                self.extend(opcode)?;
            }
            op::BUILD => {
                let state = self.pop()?;
                self.build(self.top()?, state)?;
            }
            _ => {
                let value = self.value(opcode)?;
                self.stack.push(value);
            }
        }
        Ok(())
    }

    /// Carries out an opcode that pushes a value.
    fn value(&mut self, opcode: u8) -> Result<Value> {
        Ok(match opcode {
            op::NONE => Value::None,
            op::NEWTRUE | op::NEWFALSE => Value::Bool(opcode == op::NEWTRUE),
            op::BININT => Value::Int(i32::from_le_bytes(self.input.fixed()?).into()),
            op::BININT1 => Value::Int(self.input.unsigned::<1>()? as i64),
            op::BININT2 => Value::Int(self.input.unsigned::<2>()? as i64),
            op::BINFLOAT => Value::Float(f64::from_be_bytes(self.input.fixed()?)),
            op::INT | op::LONG | op::FLOAT => {
                let line = self.line()?;
                let digits = line.trim_end_matches('L');
                let number =
                    digits.parse().map(Value::Int).or_else(|_| digits.parse().map(Value::Float));
                number.map_err(|_| self.damaged("a bad number"))?
            }
            op::LONG1 => {
                let count = self.input.unsigned::<1>()?;
                long(self.input.next(count as usize)?)
            }
            // Over 255 bytes long, which no float holds.
            op::LONG4 => self.bytes::<4>().map(|_| Value::Float(f64::NAN))?,
            op::DUP => self.top()?,
            op::GET | op::BINGET | op::LONG_BINGET => {
                let key = self.memo_key(opcode)?;
                let found = self.memo.get(key).copied().flatten();
                found.ok_or_else(|| self.damaged("a reference to nothing"))?
            }
            op::REDUCE | op::NEWOBJ | op::NEWOBJ_EX => {
                if opcode == op::NEWOBJ_EX {
                    self.pop()?;
                }
                let arguments = self.pop()?;
                let callee = self.pop()?;
                self.call(callee, arguments)?
            }
            _ => {
                let object = self.object(opcode)?;
                self.document.add(object)?
            }
        })
    }

    /// Carries out an opcode that makes an object.
    fn object(&mut self, opcode: u8) -> Result<Object> {
        Ok(match opcode {
            op::UNICODE => self.escaped_text()?,
            op::STRING => match unescape_string(&self.raw_line()?) {
                Some(bytes) => Object::Bytes(self.document.budget.unpack(&bytes[..])?),
                None => return Err(self.damaged("bad text")),
            },
            op::SHORT_BINUNICODE => self.text::<1>()?,
            op::BINUNICODE => self.text::<4>()?,
            op::BINUNICODE8 => self.text::<8>()?,
            op::SHORT_BINBYTES | op::SHORT_BINSTRING => self.bytes::<1>()?,
            op::BINBYTES | op::BINSTRING => self.bytes::<4>()?,
            op::BINBYTES8 | op::BYTEARRAY8 => self.bytes::<8>()?,
            op::EMPTY_TUPLE | op::EMPTY_LIST | op::EMPTY_SET => Object::Sequence(Vec::new()),
            op::TUPLE | op::LIST | op::FROZENSET => Object::Sequence(self.pop_to_mark()?),
            op::TUPLE1..=op::TUPLE3 => {
                Object::Sequence(self.pop_many(usize::from(opcode - op::TUPLE1) + 1)?)
            }
            op::EMPTY_DICT => Object::Dict(Vec::new()),
            op::DICT => match self.pop_to_mark()? {
                flat if flat.len() % 2 == 0 => Object::Dict(flat),
                _ => return Err(self.damaged("a key with no value")),
            },
            op::GLOBAL => self.global()?,
            // These two make instances of Python 2's old classes.
            op::INST => {
                let class = self.global()?;
                self.pop_to_mark()?;
                Object::Opaque(self.document.add(class)?)
            }
            op::OBJ => Object::Opaque(self.pop_to_mark()?.first().copied().unwrap_or_default()),
            op::STACK_GLOBAL => {
                let name = self.pop()?;
                let module = self.pop()?;
                let [Some(module), Some(name)] =
                    [module, name].map(|part| self.document.item(part).text())
                else {
                    return Err(self.damaged("a global with no name"));
                };
                Object::Global([module, name].join(".").into())
            }
            op::BINPERSID => {
                let id = self.pop()?;
                torch::storage(self.document.item(id), self.storages)?
            }
            _ => return Err(self.damaged(&format!("unknown opcode {opcode:#04x}"))),
        })
    }

    /// Reads counted text. It may hold lone surrogates, as names made from undecodable paths do.
    fn text<const N: usize>(&mut self) -> Result<Object> {
        let count = self.input.unsigned::<N>()?;
        if count > MAX_TEXT_BYTES as u64 {
            return self.input.span(count).map(Object::LongText);
        }
        Ok(Object::Text(String::from_utf8_lossy(self.input.next(count as usize)?).into()))
    }

    fn bytes<const N: usize>(&mut self) -> Result<Object> {
        let count = self.input.unsigned::<N>()?;
        if count > MAX_SHORT_BYTES {
            return self.input.span(count).map(Object::Bytes);
        }
        self.document.budget.objects.spend(count)?;
        Ok(Object::Bytes(self.input.next(count as usize)?.to_vec().into()))
    }

    fn global(&mut self) -> Result<Object> {
        Ok(Object::Global([self.line()?, self.line()?].join(".").into()))
    }

    fn escaped_text(&mut self) -> Result<Object> {
        let text = unescape_unicode(&self.raw_line()?).ok_or_else(|| self.damaged("bad text"))?;
        if text.len() > MAX_TEXT_BYTES {
            return self.document.budget.unpack(text.as_bytes()).map(Object::LongText);
        }
        Ok(Object::Text(text.into()))
    }

    /// Reads a line that may hold a whole array, as far as the budget allows.
    fn raw_line(&mut self) -> Result<Vec<u8>> {
        let objects = &self.document.budget.objects;
        let mut line = Vec::new();
        let mut allowed = self.input.by_ref().take(objects.left() + 1);
        objects.spend(allowed.read_until(b'\n', &mut line).map_err(stream_error)? as u64)?;
        line.pop_if(|last| *last == b'\n').ok_or_else(truncated)?;
        Ok(line)
    }

    fn line(&mut self) -> Result<String> {
        String::from_utf8(self.raw_line()?).map_err(|_| self.damaged("bad text"))
    }

    fn extend(&mut self, opcode: u8) -> Result<()> {
        let values = match opcode {
            op::APPEND => self.pop_many(1)?,
            op::SETITEM => self.pop_many(2)?,
            _ => self.pop_to_mark()?,
        };
        let in_pairs = matches!(opcode, op::SETITEM | op::SETITEMS);
        match self.document.object_mut(self.top()?) {
            Some(Object::Sequence(list)) if !in_pairs => list.extend(values),
            Some(Object::Dict(flat)) if in_pairs && values.len() % 2 == 0 => flat.extend(values),
            // Only subclasses of dict are filled this way, and the items are what matters.
            Some(subclass @ Object::Opaque(_)) if in_pairs && values.len() % 2 == 0 => {
                *subclass = Object::Dict(values);
            }
            Some(Object::Opaque(_)) if !in_pairs => {}
            _ => return Err(self.damaged("items with no container")),
        }
        Ok(())
    }

    fn remember(&mut self, opcode: u8) -> Result<()> {
        let key = self.memo_key(opcode)?;
        if let Some(gap) = key.checked_sub(self.memo.len()) {
            self.document.budget.objects.spend(gap as u64 * BYTES_PER_VALUE)?;
            self.memo.resize(key + 1, None);
        }
        self.memo[key] = Some(self.top()?);
        Ok(())
    }

    fn memo_key(&mut self, opcode: u8) -> Result<usize> {
        Ok(match opcode {
            op::MEMOIZE => self.memo.len(),
            op::PUT | op::GET => {
                self.line()?.parse::<u32>().map_err(|_| self.damaged("a bad reference"))? as usize
            }
            op::BINPUT | op::BINGET => self.input.unsigned::<1>()? as usize,
            _ => self.input.unsigned::<4>()? as usize,
        })
    }

    /// The stack's height without its last `count` values, none of which may be below a mark.
    fn height_without(&self, count: usize) -> Result<usize> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let height = self.stack.len().checked_sub(count).filter(|&height| height >= floor);
        height.ok_or_else(|| self.damaged("an operand is missing"))
    }

    fn top(&self) -> Result<Value> {
        Ok(self.stack[self.height_without(1)?])
    }

    fn pop(&mut self) -> Result<Value> {
        Ok(self.stack.remove(self.height_without(1)?))
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Value>> {
        Ok(self.stack.split_off(self.height_without(count)?))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Value>> {
        let mark = self.marks.pop().ok_or_else(|| self.damaged("a mark is missing"))?;
        Ok(self.stack.drain(mark..).collect())
    }
}

/// A little-endian two's complement integer of any length; a float where it is too long.
fn long(bytes: &[u8]) -> Value {
    let sign = bytes.last().map_or(0, |&byte| i64::from(byte as i8 >> 7));
    let from_top = bytes.iter().rev();
    if bytes.len() <= 8 {
        Value::Int(from_top.fold(sign, |high, &byte| high << 8 | i64::from(byte)))
    } else {
        Value::Float(from_top.fold(sign as f64, |high, &byte| high * 256.0 + f64::from(byte)))
    }
}

/// Decodes protocol 0's `raw-unicode-escape`: Latin-1, with `\uXXXX` and `\UXXXXXXXX`.
fn unescape_unicode(mut line: &[u8]) -> Option<String> {
    let mut text = String::with_capacity(line.len());
    loop {
        let (code, rest) = match line {
            [] => return Some(text),
            [b'\\', b'u', rest @ ..] => hex(rest, 4)?,
            [b'\\', b'U', rest @ ..] => hex(rest, 8)?,
            [byte, rest @ ..] => (u32::from(*byte), rest),
        };
        // Python lets lone surrogates through, as in names made from undecodable paths.
        text.push(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER));
        line = rest;
    }
}

/// Decodes the `repr` of a Python 2 string, quotes included.
fn unescape_string(line: &[u8]) -> Option<Vec<u8>> {
    let ([b'\'', inside @ .., b'\''] | [b'"', inside @ .., b'"']) = line else { return None };
    let mut line = inside;
    let mut bytes = Vec::new();
    loop {
        let (byte, rest) = match line {
            [] => return Some(bytes),
            [b'\\', b'x', rest @ ..] => hex(rest, 2).map(|(code, rest)| (code as u8, rest))?,
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', b'r', rest @ ..] => (b'\r', rest),
            [b'\\', b't', rest @ ..] => (b'\t', rest),
            [b'\\', byte @ (b'\\' | b'\'' | b'"'), rest @ ..] => (*byte, rest),
            [b'\\', ..] => return None,
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        line = rest;
    }
}

/// The number in the first `digits` bytes, and the bytes after it.
fn hex(bytes: &[u8], digits: usize) -> Option<(u32, &[u8])> {
    let (number, rest) = bytes.split_at_checked(digits)?;
    Some((u32::from_str_radix(str::from_utf8(number).ok()?, 16).ok()?, rest))
}
