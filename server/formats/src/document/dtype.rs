//! The element types of numpy and torch, and their conversion in bulk.

use std::fmt;

/// What elements are converted to.
pub trait Real: Copy + Default + Into<f64> {
    fn from_f32(value: f32) -> Self;
    fn from_f64(value: f64) -> Self;
    fn is_finite(self) -> bool;
}

impl Real for f32 {
    fn from_f32(value: f32) -> Self {
        value
    }

    fn from_f64(value: f64) -> Self {
        value as f32
    }

    fn is_finite(self) -> bool {
        self.is_finite()
    }
}

impl Real for f64 {
    fn from_f32(value: f32) -> Self {
        value.into()
    }

    fn from_f64(value: f64) -> Self {
        value
    }

    fn is_finite(self) -> bool {
        self.is_finite()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Dtype {
    /// numpy's letter, such as `f` for floats, or [`Dtype::BFLOAT`].
    pub kind: u8,
    pub bytes: usize,
    pub big_endian: bool,
    pub holds_objects: bool,
}

impl Dtype {
    /// The letter that `ml_dtypes` gives torch's bfloat16.
    pub const BFLOAT: u8 = b'E';

    pub fn new(kind: u8, bytes: usize) -> Self {
        Self { kind, bytes, big_endian: false, holds_objects: kind == b'O' }
    }

    /// From a code such as `f4` or `>U12`.
    pub fn parse(full_code: &str) -> Self {
        let code = full_code.trim_start_matches(['<', '>', '|', '=']);
        let kind = code.bytes().next().unwrap_or(b'V');
        let digits = code.get(1..).and_then(|rest| rest.split('[').next());
        let count: u32 = digits.and_then(|digits| digits.parse().ok()).unwrap_or(0);
        let bytes = count as usize * if kind == b'U' { 4 } else { 1 };
        Self { big_endian: full_code.starts_with('>'), ..Self::new(kind, bytes) }
    }

    pub fn is_number(self) -> bool {
        matches!(
            (self.kind, self.bytes),
            (b'f', 2 | 4 | 8) | (b'i' | b'u', 1 | 2 | 4 | 8) | (b'b', 1) | (Self::BFLOAT, 2)
        )
    }

    pub fn is_text(self) -> bool {
        matches!(self.kind, b'U' | b'S')
    }

    /// Appends the elements of `data`, which are numbers.
    pub fn decode<T: Real>(self, data: &[u8], out: &mut Vec<T>) {
        fn each<const N: usize, T>(data: &[u8], out: &mut Vec<T>, to: impl Fn([u8; N]) -> T) {
            out.extend(data.as_chunks().0.iter().map(|&element| to(element)));
        }
        macro_rules! widen {
            ($from:ty) => {
                each(data, out, |element| T::from_f64(<$from>::from_le_bytes(element) as f64))
            };
        }
        if self.big_endian {
            let mut swapped = data.to_vec();
            swapped.chunks_exact_mut(self.bytes).for_each(<[u8]>::reverse);
            return Self { big_endian: false, ..self }.decode(&swapped, out);
        }
        match (self.kind, self.bytes) {
            (b'f', 2) => each(data, out, |bits| T::from_f32(half(u16::from_le_bytes(bits)))),
            (b'f', 4) => each(data, out, |bits| T::from_f32(f32::from_le_bytes(bits))),
            (b'f', _) => each(data, out, |bits| T::from_f64(f64::from_le_bytes(bits))),
            (Self::BFLOAT, _) => {
                each(data, out, |[low, high]| T::from_f32(f32::from_le_bytes([0, 0, low, high])));
            }
            (b'i', 1) => widen!(i8),
            (b'i', 2) => widen!(i16),
            (b'i', 4) => widen!(i32),
            (b'i', _) => widen!(i64),
            (_, 1) => widen!(u8),
            (_, 2) => widen!(u16),
            (_, 4) => widen!(u32),
            _ => widen!(u64),
        }
    }

    /// One element of text, which zeros pad to its width.
    pub fn text(self, element: &[u8]) -> String {
        let unit = if self.big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        let letter = |&bits| char::from_u32(unit(bits)).unwrap_or(char::REPLACEMENT_CHARACTER);
        let padded: String = match self.kind {
            b'U' => element.as_chunks().0.iter().map(letter).collect(),
            _ => String::from_utf8_lossy(element).into_owned(),
        };
        padded.trim_end_matches('\0').into()
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.kind {
            Self::BFLOAT => f.write_str("bfloat16"),
            b'U' | b'S' => f.write_str("text"),
            kind => write!(f, "{}{}", char::from(kind), self.bytes),
        }
    }
}

/// IEEE 754's 16-bit float.
fn half(bits: u16) -> f32 {
    /// 2 to the power of the difference between the two types' exponent biases.
    const RESCALE: f32 = (1u128 << 112) as f32;
    let magnitude = match bits & 0x7fff {
        0x7c00 => f32::INFINITY,
        0x7c01.. => f32::NAN,
        finite => f32::from_bits(u32::from(finite) << 13) * RESCALE,
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}
