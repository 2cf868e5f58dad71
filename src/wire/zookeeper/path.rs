//! The paths of znodes.

use super::{ErrorCode, Result};

pub fn validate(path: &str) -> Result<()> {
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && name.chars().all(is_allowed);
    match path.strip_prefix('/') {
        Some(names) if names.is_empty() || names.split('/').all(is_name) => Ok(()),
        _ => Err(ErrorCode::BadArguments),
    }
}

/// Apache ZooKeeper refuses surrogates, and with them every character past U+FFFF.
fn is_allowed(character: char) -> bool {
    matches!(character, ' '..='~' | '\u{a0}'..='\u{d7ff}' | '\u{f900}'..='\u{ffef}')
}

/// The parent's path and the last name. The root is its own parent, with an empty name.
pub fn split(path: &str) -> Option<(&str, &str)> {
    let (parent, name) = path.rsplit_once('/')?;
    Some((if parent.is_empty() { "/" } else { parent }, name))
}

/// The path itself, then each one above it.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |&path| split(path).filter(|_| path != "/").map(|s| s.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_judged_as_apache_zookeeper_judges_them() {
        for good in ["/", "/a", "/a/b", "/.a", "/a..", "/...", "/ ", "/é/日本"] {
            assert_eq!(validate(good), Ok(()), "{good}");
        }
        for bad in
            ["", "a", "/a/", "//", "/a//b", "/.", "/a/../b", "/\0", "/\n", "/\u{e000}", "/😀"]
        {
            assert_eq!(validate(bad), Err(ErrorCode::BadArguments), "{bad}");
        }
    }

    #[test]
    fn ancestors_end_at_the_root() {
        assert_eq!(ancestors("/a/b").collect::<Vec<_>>(), ["/a/b", "/a", "/"]);
        assert_eq!(ancestors("/").collect::<Vec<_>>(), ["/"]);
    }
}
