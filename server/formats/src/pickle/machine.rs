//! The pickle stack machine. Opcodes have the names that Python's `pickletools` gives them.

use std::collections::HashMap;
use std::io::BufRead;

use super::input::Input;
use super::{Document, Object, Value, numpy};
use crate::error::Result;

/// What one opcode may add to the stack, the memo or the document, besides its operand.
const BYTES_PER_OPCODE: u64 = 64;

mod op {
    pub const MARK: u8 = b'(';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const STOP: u8 = b'.';
    pub const POP: u8 = b'0';
    pub const POP_MARK: u8 = b'1';
    pub const DUP: u8 = b'2';
    pub const BINBYTES: u8 = b'B';
    pub const SHORT_BINBYTES: u8 = b'C';
    pub const BINFLOAT: u8 = b'G';
    pub const INT: u8 = b'I';
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const NONE: u8 = b'N';
    pub const BINPERSID: u8 = b'Q';
    pub const REDUCE: u8 = b'R';
    pub const BINSTRING: u8 = b'T';
    pub const SHORT_BINSTRING: u8 = b'U';
    pub const BINUNICODE: u8 = b'X';
    pub const EMPTY_LIST: u8 = b']';
    pub const APPEND: u8 = b'a';
    pub const BUILD: u8 = b'b';
    pub const GLOBAL: u8 = b'c';
    pub const APPENDS: u8 = b'e';
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const SETITEM: u8 = b's';
    pub const TUPLE: u8 = b't';
    pub const SETITEMS: u8 = b'u';
    pub const EMPTY_DICT: u8 = b'}';
    pub const PROTO: u8 = 0x80;
    pub const NEWOBJ: u8 = 0x81;
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE3: u8 = 0x87;
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const LONG1: u8 = 0x8a;
    pub const LONG4: u8 = 0x8b;
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const BINUNICODE8: u8 = 0x8d;
    pub const BINBYTES8: u8 = 0x8e;
    pub const EMPTY_SET: u8 = 0x8f;
    pub const ADDITEMS: u8 = 0x90;
    pub const FROZENSET: u8 = 0x91;
    pub const NEWOBJ_EX: u8 = 0x92;
    pub const STACK_GLOBAL: u8 = 0x93;
    pub const MEMOIZE: u8 = 0x94;
    pub const FRAME: u8 = 0x95;
    pub const BYTEARRAY8: u8 = 0x96;
}

/// joblib stores an array of objects as a plain pickle inside its own, so one level is enough.
#[derive(Clone, Copy, PartialEq)]
pub enum Nesting {
    Outer,
    Inner,
}

/// Reads one pickle into `document`, and gives its value.
pub fn run(
    input: &mut Input<impl BufRead>,
    document: &mut Document,
    nesting: Nesting,
) -> Result<Value> {
    let (stack, marks, memo) = Default::default();
    let mut machine = Machine { input, document, nesting, stack, marks, memo };
    loop {
        machine.input.spend(BYTES_PER_OPCODE)?;
        match machine.input.fixed()? {
            [op::STOP] => return machine.pop(),
            [opcode] => machine.step(opcode)?,
        }
    }
}

struct Machine<'a, R> {
    input: &'a mut Input<R>,
    document: &'a mut Document,
    nesting: Nesting,
    stack: Vec<Value>,
    /// The stack's height at each open mark.
    marks: Vec<usize>,
    memo: HashMap<u64, Value>,
}

impl<R: BufRead> Machine<'_, R> {
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            op::PROTO => _ = self.input.fixed::<1>()?,
            // Frames only help a reader to buffer.
            op::FRAME => _ = self.input.fixed::<8>()?,
            op::MARK => self.marks.push(self.stack.len()),
            op::POP => _ = self.pop()?,
            op::POP_MARK => _ = self.pop_to_mark()?,
            op::BINPUT | op::LONG_BINPUT | op::MEMOIZE => {
                let key = self.memo_key(opcode)?;
                self.memo.insert(key, self.top()?);
            }
            op::APPEND | op::APPENDS | op::ADDITEMS | op::SETITEM | op::SETITEMS => {
                self.extend(opcode)?;
            }
            op::BUILD => {
                let (state, target) = (self.pop()?, self.top()?);
                numpy::build(self.input, self.document, target, state, self.nesting)?;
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
            op::INT => Value::Int(
                self.input.line()?.parse().map_err(|_| self.input.damaged("a bad integer"))?,
            ),
            op::LONG1 => long(&self.input.counted::<1>()?),
            op::LONG4 => long(&self.input.counted::<4>()?),
            op::DUP => self.top()?,
            op::BINGET | op::LONG_BINGET => {
                let key = self.memo_key(opcode)?;
                *self.memo.get(&key).ok_or_else(|| self.input.damaged("a reference to nothing"))?
            }
            op::REDUCE | op::NEWOBJ | op::NEWOBJ_EX => {
                let call = self.pop_many(if opcode == op::NEWOBJ_EX { 3 } else { 2 })?;
                numpy::call(self.input, self.document, call[0], call[1])?
            }
            _ => {
                let object = self.object(opcode)?;
                self.document.add(object)
            }
        })
    }

    /// Carries out an opcode that makes an object.
    fn object(&mut self, opcode: u8) -> Result<Object> {
        Ok(match opcode {
            op::SHORT_BINUNICODE => text(self.input.counted::<1>()?),
            op::BINUNICODE => text(self.input.counted::<4>()?),
            op::BINUNICODE8 => text(self.input.counted::<8>()?),
            op::SHORT_BINBYTES | op::SHORT_BINSTRING => Object::Bytes(self.input.counted::<1>()?),
            op::BINBYTES | op::BINSTRING => Object::Bytes(self.input.counted::<4>()?),
            op::BINBYTES8 | op::BYTEARRAY8 => Object::Bytes(self.input.counted::<8>()?),
            op::EMPTY_TUPLE | op::EMPTY_LIST | op::EMPTY_SET => Object::Sequence(Vec::new()),
            op::TUPLE | op::FROZENSET => Object::Sequence(self.pop_to_mark()?),
            op::TUPLE1..=op::TUPLE3 => {
                Object::Sequence(self.pop_many(usize::from(opcode - op::TUPLE1) + 1)?)
            }
            op::EMPTY_DICT => Object::Dict(Vec::new()),
            op::GLOBAL => Object::Global(format!("{}.{}", self.input.line()?, self.input.line()?)),
            op::STACK_GLOBAL => {
                let (name, module) = (self.pop()?, self.pop()?);
                let [Some(module), Some(name)] =
                    [module, name].map(|part| self.document.item(part).text())
                else {
                    return Err(self.input.damaged("a global with no name"));
                };
                self.input.spend((module.len() + name.len()) as u64)?;
                Object::Global(format!("{module}.{name}"))
            }
            op::BINPERSID => Object::Opaque(self.pop()?),
            _ => return Err(self.input.damaged(&format!("unknown opcode {opcode:#04x}"))),
        })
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
            _ => return Err(self.input.damaged("items with no container")),
        }
        Ok(())
    }

    fn memo_key(&mut self, opcode: u8) -> Result<u64> {
        match opcode {
            op::MEMOIZE => Ok(self.memo.len() as u64),
            op::BINPUT | op::BINGET => self.input.unsigned::<1>(),
            _ => self.input.unsigned::<4>(),
        }
    }

    /// The stack's height without its last `count` values, none of which may be below a mark.
    fn height_without(&self, count: usize) -> Result<usize> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let height = self.stack.len().checked_sub(count).filter(|&height| height >= floor);
        height.ok_or_else(|| self.input.damaged("an operand is missing"))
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
        let mark = self.marks.pop().ok_or_else(|| self.input.damaged("a mark is missing"))?;
        Ok(self.stack.drain(mark..).collect())
    }
}

/// Python lets lone surrogates through, as in names made from undecodable paths.
fn text(bytes: Vec<u8>) -> Object {
    Object::Text(crate::text::utf8_lossy(bytes))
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
