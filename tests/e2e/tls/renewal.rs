//! Files that change under a running broker.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use tailrace_kit::tls::Pki;

use super::*;

#[test]
fn swapped_symlink_changes_the_certificate_and_keeps_open_connections() {
    let (old, new) = (Pki::new(), Pki::new());
    let (link, draft) = (old.directory().join("link"), old.directory().join("next"));
    symlink(&old.keystore, &link).unwrap();
    let broker = start(&old.settings(&[("ssl.keystore.location", link.to_str().unwrap())]));
    let open = Client::connect_tls(broker.address(), &old.client());

    symlink(&new.keystore, &draft).unwrap();
    fs::rename(draft, link).unwrap();
    eventually("it is renewed", || connects(broker.address(), &new.client()).then_some(()));
    assert!(!connects(broker.address(), &old.client()));
    assert_round_trip(open);
}

#[test]
fn session_does_not_resume_once_its_authority_is_removed() {
    let (old, new) = (Pki::new(), Pki::new());
    let broker = start(&old.settings(&[REQUIRED]));
    let resuming = old.client_as(&old.issue("ann"));
    assert!(connects(broker.address(), &resuming));

    old.write("authority.pem", new.authority());
    let newcomer = old.client_as(&new.issue("bob"));
    eventually("it is renewed", || connects(broker.address(), &newcomer).then_some(()));
    assert!(!connects(broker.address(), &resuming));
}

#[test]
fn bad_renewal_is_logged_and_the_old_certificate_serves_until_a_good_one() {
    let (old, new) = (Pki::new(), Pki::new());
    fs::set_permissions(&old.keystore, PermissionsExt::from_mode(0o644)).unwrap();
    let mut server = spawn(old.directory(), &old.settings(&[]));
    let address = server.address();
    assert!(logged(&server, "owner may read it").contains(&old.keystore));

    old.write("broker.pem", new.issue("a").key + &new.issue("b").certificate);
    assert!(logged(&server, "keeps its old TLS files").contains("does not match"));
    assert!(connects(&address, &old.client()));

    old.write("broker.pem", new.issue("renewed").pem());
    assert!(logged(&server, "loaded new TLS files").contains("CN=renewed"));
    assert!(connects(&address, &new.client()));
    logged(&server, "keeps its old TLS files");
}
