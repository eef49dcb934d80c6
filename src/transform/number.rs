//! Decimal numbers, compared and converted without rounding.

use vrl::value::Value;

/// A double tells apart all numbers with this many digits.
const SAFE_DIGITS: usize = 15;
/// Turning digits into a huge integer takes quadratic time.
const MOST_DIGITS: usize = 1300;

/// `digits` × 10^`exponent`, with no zero at either end of the digits. Zero has none.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Decimal {
    is_negative: bool,
    digits: String,
    exponent: i64,
}

impl Decimal {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, i64::from(exponent.parse::<i32>().ok()?)),
            None => (text, 0),
        };
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = all.trim_end_matches('0');
        let exponent = exponent - fraction.len() as i64 + (all.len() - significant.len()) as i64;
        Some(match significant.trim_start_matches('0') {
            "" => Self { is_negative: false, digits: String::new(), exponent: 0 },
            digits => Self { is_negative: mantissa.starts_with('-'), digits: digits.to_owned(), exponent },
        })
    }

    /// The shortest decimal that stands for this double.
    pub(super) fn of(double: f64) -> Option<Self> {
        Self::parse(&format!("{double:e}"))
    }

    /// Whether it has more digits than any program prints of a double, so that one would lose some.
    pub(super) fn is_too_long_for_a_double(&self) -> bool {
        self.digits.len() > 17
    }

    /// How many digits it has after its point.
    pub(super) fn scale(&self) -> i64 {
        (-self.exponent).max(0)
    }

    /// The number × 10^`scale` in two's complement, if that is an integer of `precision` digits at most.
    pub(super) fn unscaled_bytes(&self, scale: i64, precision: usize) -> Option<Vec<u8>> {
        let zeros = if self.digits.is_empty() { 0 } else { usize::try_from(self.exponent + scale).ok()? };
        let text = (self.digits.len() + zeros <= precision.min(MOST_DIGITS))
            .then(|| format!("{}0{}{}", if self.is_negative { "-" } else { "" }, self.digits, "0".repeat(zeros)))?;
        Some(text.parse::<num_bigint::BigInt>().ok()?.to_signed_bytes_be())
    }

    /// The number × 10^`scale`, if that is an integer that fits.
    pub(super) fn scaled(&self, scale: i64) -> Option<i128> {
        if self.digits.is_empty() {
            return Some(0);
        }
        let factor = 10_i128.checked_pow(u32::try_from(self.exponent + scale).ok()?)?;
        self.digits.parse::<i128>().ok()?.checked_mul(if self.is_negative { -factor } else { factor })
    }
}

/// A JSON number as VRL's, if it would be written back with the same value.
pub(super) fn exact(text: &str) -> Option<Value> {
    if is_integer(text) {
        return text.parse().ok().map(Value::Integer);
    }
    let double: f64 = text.parse().ok()?;
    let is_safe = text.len() <= SAFE_DIGITS + 1 && !text.contains(['e', 'E']);
    (is_safe || Decimal::of(double)? == Decimal::parse(text)?).then(|| Value::from_f64_or_zero(double))
}

pub(super) fn is_integer(text: &str) -> bool {
    text.strip_prefix('-').unwrap_or(text).bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether a JSON number is sure to be written as it is now, once it has been a value.
#[inline]
pub(super) fn is_written_back_alike(number: &[u8]) -> bool {
    let unsigned = number.strip_prefix(b"-").unwrap_or(number);
    if unsigned.iter().all(u8::is_ascii_digit) {
        return number != b"-0";
    }
    // A small fraction would get an exponent.
    let is_plain = unsigned.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.')) && !unsigned.starts_with(b"0.00");
    is_plain && unsigned.len() <= SAFE_DIGITS + 1 && !unsigned.ends_with(b"0")
}

pub(super) fn is_a_name(text: &str) -> bool {
    matches!(text, "NaN" | "Infinity" | "-Infinity")
}
