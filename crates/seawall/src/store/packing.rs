//! Compressing large payloads, which are then LZ4 blocks in records of the kind `packed`.

use lz4_flex::block::{compress_prepend_size, decompress_size_prepended, uncompressed_size};

/// Smaller payloads stay readable in `redis-cli`.
const LEAST_BYTES: usize = 16 << 10;
/// No LZ4 block grows more than this.
const MOST_GROWTH: usize = 255;

/// `None` if the payload is small, or would shrink by less than an eighth.
pub(super) fn pack(payload: &[u8]) -> Option<Vec<u8>> {
    (payload.len() >= LEAST_BYTES)
        .then(|| compress_prepend_size(payload))
        .filter(|packed| packed.len() <= payload.len() - payload.len() / 8)
}

/// `None` if it is damaged. Its declared size is checked before any memory is taken.
pub(crate) fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    let (size, block) = uncompressed_size(packed).ok()?;
    let possible = size / MOST_GROWTH <= block.len();
    possible.then(|| decompress_size_prepended(packed).ok())?
}
