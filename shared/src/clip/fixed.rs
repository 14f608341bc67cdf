//! Signed 16-bit fixed point. Zero and small whole numbers are exact.

/// The most bits after the point, which is as fine as float32 is near one.
pub(super) const MOST_BITS: u8 = 24;

/// What one unit of a code is worth, with so many bits after the point.
#[inline]
pub fn step(fraction_bits: u8) -> f32 {
    f32::from_bits((127 - u32::from(fraction_bits)) << 23)
}

/// The most bits after the point that leave room for every value, unless that is under `fewest`.
pub(super) fn fraction_bits(values: &[f32], fewest: u8) -> Option<u8> {
    let largest = values.iter().fold(0.0, |largest, value| value.abs().max(largest));
    (fewest..=MOST_BITS).rev().find(|&bits| largest <= step(bits) * f32::from(i16::MAX))
}

/// Appends the nearest code to each value, and pads the bytes to a multiple of four.
pub(super) fn encode(values: &[f32], fraction_bits: u8, bytes: &mut Vec<u8>) {
    let scale = step(fraction_bits).recip();
    let code = |value: &f32| (value * scale + 0.5f32.copysign(*value)) as i16;
    bytes.extend(values.iter().map(code).flat_map(i16::to_le_bytes));
    bytes.resize(bytes.len().next_multiple_of(4), 0);
}

/// The values of the codes that `bytes` start with.
pub(super) fn decode(bytes: &[u8], count: usize, fraction_bits: u8) -> impl Iterator<Item = f32> {
    let value = move |&code| f32::from(i16::from_le_bytes(code)) * step(fraction_bits);
    bytes.as_chunks().0[..count].iter().map(value)
}
