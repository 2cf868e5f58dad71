//! SASL DIGEST-MD5 (RFC 2831), as ZooKeeper's clients speak it: a login, and no protection after.

use std::collections::BTreeMap;
use std::path::PathBuf;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use md5::{Digest, Md5};

const REALM: &str = "zk-sasl-md5";
const MAX_RESPONSE_BYTES: usize = 4096;

/// A folder with a file for each user, which holds the password.
#[derive(Default)]
pub struct Users(pub Option<PathBuf>);

impl Users {
    pub fn password(&self, user: &str) -> Option<String> {
        let is_name = !user.starts_with('.') && !user.contains('/');
        let text = std::fs::read_to_string(self.0.as_ref().filter(|_| is_name)?.join(user)).ok()?;
        let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        (!password.is_empty()).then(|| password.to_owned())
    }
}

pub fn challenge(nonce: &str) -> String {
    format!(r#"realm="{REALM}",nonce="{nonce}",qop="auth",charset=utf-8,algorithm=md5-sess"#)
}

/// Returns the user, and the server's own proof.
pub fn verify(
    nonce: &str,
    response: &[u8],
    password_of: impl FnOnce(&str) -> Option<String>,
) -> Option<(String, String)> {
    let response = Some(response).filter(|bytes| bytes.len() <= MAX_RESPONSE_BYTES)?;
    let fields = directives(str::from_utf8(response).ok()?)?;
    let field = |name| fields.get(name).map(String::as_str);
    let (user, own_nonce, uri) = (field("username")?, field("cnonce")?, field("digest-uri")?);
    let acting_for = field("authzid");
    if field("nonce")? != nonce
        || field("nc")? != "00000001"
        || field("qop").is_some_and(|qop| qop != "auth")
        || acting_for.is_some_and(|other| other != user)
    {
        return None;
    }
    let secret = [user, field("realm").unwrap_or_default(), &password_of(user)?].map(narrowed);
    let mut key = Md5::digest(secret.join(&b':')).to_vec();
    for part in [nonce, own_nonce].into_iter().chain(acting_for) {
        key.extend([b":", part.as_bytes()].concat());
    }
    let proof = |method: &str| {
        let (key, request) = (digest(&key), digest(format!("{method}:{uri}")));
        digest(format!("{key}:{nonce}:00000001:{own_nonce}:auth:{request}"))
    };
    verify_slices_are_equal(proof("AUTHENTICATE").as_bytes(), field("response")?.as_bytes())
        .ok()?;
    Some((user.to_owned(), format!("rspauth={}", proof(""))))
}

fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Md5::digest(bytes))
}

/// The RFC hashes text as ISO 8859-1 where that can hold it.
fn narrowed(text: &str) -> Vec<u8> {
    let narrow: Result<_, _> = text.chars().map(u8::try_from).collect();
    narrow.unwrap_or_else(|_| text.into())
}

/// Reads `name=value,name="value"`.
fn directives(text: &str) -> Option<BTreeMap<String, String>> {
    let (mut fields, mut rest) = (BTreeMap::new(), text.chars().peekable());
    while rest.peek().is_some() {
        let name: String = rest.by_ref().take_while(|&letter| letter != '=').collect();
        let (mut value, mut is_quoted) = (String::new(), false);
        while let Some(letter) = rest.next().filter(|&letter| is_quoted || letter != ',') {
            match letter {
                '"' => is_quoted = !is_quoted,
                '\\' => value.push(rest.next()?),
                _ => value.push(letter),
            }
        }
        if is_quoted || fields.insert(name.trim().to_owned(), value).is_some() {
            return None;
        }
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rfc_2831_passes_only_with_its_own_nonce_and_password() {
        let response = br#"charset=utf-8,username="chris",realm="elwood.innosoft.com",nonce="OA6MG9tEQGm2hh",nc=00000001,cnonce="OA6MHXh6VqTrRk",digest-uri="imap/elwood.innosoft.com",response=d388dad90d4bbd760a152321f2143af7,qop=auth"#;
        let check = |nonce, password: &str| verify(nonce, response, |_| Some(password.to_owned()));
        let proof = "rspauth=ea40f60335c427b5527b84dbabcdfffd".to_owned();
        assert_eq!(check("OA6MG9tEQGm2hh", "secret"), Some(("chris".to_owned(), proof)));
        assert_eq!(check("OA6MG9tEQGm2hh", "guess").or(check("replayed", "secret")), None);
    }
}
