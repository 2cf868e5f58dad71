//! A Secret that clients can use as it is.

use rand::RngExt;
use rand::distr::Alphanumeric;

use crate::api::cluster::{Authentication, Listener};
use crate::operator::pki::{Content, Issuer, Profile};

const PASSWORD_LENGTH: usize = 32;

/// How one user reaches one listener.
pub struct Connection<'a> {
    pub username: &'a str,
    pub listener: &'a Listener,
    pub bootstrap: &'a str,
    /// For a listener with a certificate of its own: who signed that. Empty for a public authority.
    pub own_authority: Option<String>,
}

impl Connection<'_> {
    /// The password and the certificate in `before` stay while they serve.
    pub fn content(&self, issuer: &Issuer, before: &Content) -> anyhow::Result<Content> {
        let (Listener { tls, authentication, .. }, username) = (self.listener, self.username);
        let certified =
            (*authentication == Authentication::MutualTls).then(|| Profile::client(username));
        let mut content = issuer.content(certified.as_ref(), before)?;
        self.own_authority.iter().for_each(|authority| content.set("ca.crt", authority));
        content.set("bootstrap", self.bootstrap);
        content.set("username", username);

        let protocol = match (*authentication == Authentication::Scram, tls) {
            (true, true) => "SASL_SSL",
            (true, false) => "SASL_PLAINTEXT",
            (false, true) => "SSL",
            (false, false) => "PLAINTEXT",
        };
        let mut java =
            format!("bootstrap.servers={}\nsecurity.protocol={protocol}\n", self.bootstrap);
        if *authentication == Authentication::Scram {
            java += "sasl.mechanism=SCRAM-SHA-512\n";
        }
        let mut librdkafka = java.clone();
        let inline = |content: &Content, key| content.get(key).escape_default().to_string();
        if *tls && !content.get("ca.crt").is_empty() {
            java += &format!(
                "ssl.truststore.type=PEM\nssl.truststore.certificates={}\n",
                inline(&content, "ca.crt")
            );
            // Its files cannot hold a certificate inline.
            librdkafka += "ssl.ca.location=ca.crt\n";
        }
        if certified.is_some() {
            let (chain, key) = (inline(&content, "tls.crt"), inline(&content, "tls.key"));
            java += &format!(
                "ssl.keystore.type=PEM\nssl.keystore.certificate.chain={chain}\nssl.keystore.key={key}\n"
            );
            librdkafka += "ssl.certificate.location=tls.crt\nssl.key.location=tls.key\n";
        }
        if *authentication == Authentication::Scram {
            let password = password(before.get("password"));
            let module = "org.apache.kafka.common.security.scram.ScramLoginModule";
            java += &format!(
                "sasl.jaas.config={module} required username=\"{username}\" password=\"{password}\";\n"
            );
            librdkafka += &format!("sasl.username={username}\nsasl.password={password}\n");
            content.set("password", password);
        }
        content.set("client.properties", java);
        content.set("librdkafka.properties", librdkafka);
        Ok(content)
    }
}

/// Only letters and digits mean the same in every client's file.
fn password(before: &str) -> String {
    if before.len() == PASSWORD_LENGTH && before.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return before.to_owned();
    }
    rand::rng().sample_iter(Alphanumeric).take(PASSWORD_LENGTH).map(char::from).collect()
}
