//! Shared by the test binaries.

/// Fails if the file has drifted from what generates it. Under `make generate`, rewrites it instead.
pub fn assert_generated(path: &str, expected: &str) {
    if std::env::var_os("PENSTOCK_REGENERATE").is_some() {
        std::fs::write(path, expected).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).is_ok_and(|actual| actual == expected),
        "{path} is stale: run `make generate`"
    );
}
