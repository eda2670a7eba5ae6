//! A certificate authority made for this process, and the certificate it issues to every server.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::LazyLock;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub(crate) const AUTHORITY_FILE: &str = "authority.pem";
pub(crate) const CERTIFICATE_FILE: &str = "server.pem";
pub(crate) const KEY_FILE: &str = "server.key";

struct Pems {
    authority: String,
    certificate: String,
    key: String,
}

static PEMS: LazyLock<Pems> = LazyLock::new(|| issue().expect("the parameters are constants"));

fn issue() -> Result<Pems, rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "seawall rig authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let key = KeyPair::generate()?;
    let mut server = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
    server
        .distinguished_name
        .push(DnType::CommonName, "localhost");
    Ok(Pems {
        authority: authority.pem(),
        certificate: server.signed_by(&key, &authority)?.pem(),
        key: key.serialize_pem(),
    })
}

/// The certificate to trust for any server started with TLS. Theirs name `localhost` and `127.0.0.1`.
pub fn authority_pem() -> &'static str {
    &PEMS.authority
}

pub(crate) fn write_files(folder: &Path) -> io::Result<()> {
    let Pems {
        authority,
        certificate,
        key,
    } = &*PEMS;
    for (name, pem) in [
        (AUTHORITY_FILE, authority),
        (CERTIFICATE_FILE, certificate),
        (KEY_FILE, key),
    ] {
        let mut options = OpenOptions::new();
        // PostgreSQL refuses a key that others can read.
        options.write(true).create(true).truncate(true).mode(0o600);
        options.open(folder.join(name))?.write_all(pem.as_bytes())?;
    }
    Ok(())
}
