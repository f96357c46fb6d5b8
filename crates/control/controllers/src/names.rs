//! The part of a generated name that looks random.

/// `length` letters and digits that spell no word, from a digest that is the same in every build.
pub fn name_hash(text: &str, length: usize) -> String {
    const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    let bytes = digest.as_ref().iter().take(length);
    bytes
        .map(|byte| char::from(ALPHABET[usize::from(byte % 27)]))
        .collect()
}
