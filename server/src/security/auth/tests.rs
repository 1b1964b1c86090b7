use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::ResponseError::{IllegalSaslState, SaslAuthenticationFailed};
use tailrace_config::{Hidden, Mechanism, SaslConfig};
use tailrace_metadata::{Credential, CredentialChange, Credentials, ScramHash};

use super::Session;
use super::bearer::Bearer;
use super::credential::{decoy, from_password, salt_from};
use super::denial::Denial;
use super::scram::Challenge;

// The exchange of RFC 7677, section 3.
const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
const NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const LAST: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
                    p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

fn of_one_user(credential: Credential) -> Credentials {
    let (user, hash) = ("user".to_owned(), ScramHash::Sha256);
    let change = CredentialChange { user, hash, credential: Some(credential) };
    Credentials::default().with(&[change], &tailrace_metadata::Hidden(vec![7; 32]))
}

fn challenge(first: &str, nonce: &str) -> Result<(Challenge, String), Denial> {
    let salt = STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
    let credential = from_password(ScramHash::Sha256, "pencil", &salt, 4096).unwrap();
    let credentials = of_one_user(credential);
    Challenge::new(ScramHash::Sha256, first, nonce, &credentials)
}

#[test]
fn scram_gives_the_answers_of_rfc_7677() {
    let (challenge, answer) = challenge(FIRST, NONCE).unwrap();
    assert_eq!(answer, format!("r=rOprNGfwEbeRWgbNEkqO{NONCE},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"));
    let proof = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
    assert_eq!(challenge.verify(LAST), Ok(("user".into(), proof.into())));
}

#[test]
fn scram_refuses_a_replayed_changed_or_cut_proof() {
    let verify = |nonce, last: &str| challenge(FIRST, nonce).unwrap().0.verify(last);
    assert_eq!(verify("fresh", LAST).unwrap_err().why, "the proof is for another exchange");
    assert_eq!(verify(NONCE, &LAST.replace("p=d", "p=e")).unwrap_err().why, "wrong password");
    for end in 0..LAST.len() {
        assert!(verify(NONCE, &LAST[..end]).is_err(), "{end}");
    }
}

#[test]
fn scram_takes_extensions_but_no_binding_token_or_other_identity() {
    for good in ["n,a=user,n=user,r=x", "y,,n=user,r=x,other=1", "n,,n=a=2Cb=3D,r=x"] {
        assert!(challenge(good, NONCE).is_ok(), "{good}");
    }
    let token = "n,,n=user,r=x,tokenauth=true";
    for bad in ["", "p=tls,,n=user,r=x", "n,a=root,n=user,r=x", "n,,n=a=,r=x", "n,,n=a,r=", token] {
        assert!(challenge(bad, NONCE).is_err(), "{bad}");
    }
}

#[test]
fn unknown_user_gets_a_steady_challenge_of_its_own() {
    let answer = |user| challenge(&format!("n,,n={user},r=x"), NONCE).unwrap().1;
    assert_eq!(answer("eve"), answer("eve"));
    assert_ne!(answer("eve"), answer("mallory"));
}

#[test]
fn made_up_salts_have_the_form_of_a_real_users() {
    // 2^130 - 1, the greatest that Kafka's tools can draw.
    assert_eq!(salt_from(&[0xff; 32]), b"1omfro7zwmumr3umxudzyj6scf");
    let lengths = |salt: &[u8]| -> BTreeSet<usize> {
        let real = from_password(ScramHash::Sha256, "pencil", salt, 1).unwrap();
        let all = of_one_user(real);
        (0..300).map(|n| decoy(ScramHash::Sha256, &n.to_string(), &all).salt.0.len()).collect()
    };
    assert!(lengths(&salt_from(&[1; 32])).is_superset(&[24, 25, 26].into()));
    assert_eq!(lengths(&[0x80; 64]), [64].into());
}

const LIFETIME: Duration = Duration::from_secs(60);

fn config() -> SaslConfig {
    SaslConfig {
        mechanisms: vec![(Mechanism::Plain, Some(LIFETIME))],
        plain_users: ["a", "b"].map(|it| (it.to_owned(), Hidden("pw".into()))).into(),
        tokens: None,
        max_receive_bytes: 1024,
        failure_delay: Duration::ZERO,
    }
}

#[test]
fn plain_needs_the_whole_password_of_a_known_user() {
    let config = config();
    for message in ["", "\0a\0", "\0a\0p", "\0a\0pw\0", "\0c\0", "\0\0", "b\0a\0pw", "a\0pw"] {
        let mut session = Session::new(&config, None);
        session.handshake("PLAIN").unwrap();
        let step = session.step(Instant::now(), message.as_bytes(), &Credentials::default());
        assert_eq!(step.unwrap_err().code, SaslAuthenticationFailed, "{message:?}");
        assert!(!session.is_live(Instant::now));
    }
}

#[test]
fn session_expires_and_is_renewed_only_by_its_own_user() {
    let (config, none, start) = (config(), Credentials::default(), Instant::now());
    let mut session = Session::new(&config, None);
    assert_eq!(session.step(start, b"\0a\0pw", &none).unwrap_err().code, IllegalSaslState);
    for now in [start, start + 2 * LIFETIME] {
        session.handshake("PLAIN").unwrap();
        assert_eq!(session.principal(), None);
        assert_eq!(session.step(now, b"a\0a\0pw", &none).unwrap().1, Some(LIFETIME));
        assert!(session.is_live(|| now + LIFETIME / 2) && !session.is_live(|| now + LIFETIME));
    }
    session.handshake("PLAIN").unwrap();
    assert!(session.step(start, b"\0b\0pw", &none).is_err());
    assert!(!session.is_live(|| start));
}

#[test]
fn bearer_message_may_have_an_identity_and_extensions() {
    let token =
        |message: &str| Some(Bearer::parse(&message.replace('|', "\x01"))?.token.to_owned());
    for good in ["n,,|auth=Bearer t||", "n,a=ann,|host=h|auth=bearer  t|cluster=c||"] {
        assert_eq!(token(good).as_deref(), Some("t"), "{good}");
    }
    for bad in ["", "|", "n,,|auth=Bearer t|", "n,,|auth=Basic t||", "p=x,,|auth=Bearer t||"] {
        assert_eq!(token(bad), None, "{bad}");
    }
}
