//! An identity provider on loopback: its keys, its JWKS, and its token endpoint.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use tailrace_kit::tls::Identity;
use tailrace_protocol::tls::server_config::provider;

pub const ISSUER: &str = "https://issuer.example";
pub const AUDIENCE: &str = "kafka";
/// Of every client. Its id becomes the token's subject.
pub const SECRET: &str = "client-hunter2";

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

pub fn claims(user: &str, life_s: u64) -> Value {
    json!({"iss": ISSUER, "aud": AUDIENCE, "sub": user, "iat": now(), "exp": now() + life_s})
}

type Sign = dyn Fn(&[u8]) -> Vec<u8> + Send + Sync;

#[derive(Clone)]
pub struct Key {
    pub header: Value,
    pub jwk: Value,
    sign: Arc<Sign>,
}

impl Key {
    /// A new one on P-256.
    pub fn new(id: &str) -> Key {
        let (kind, random) = (&signature::ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let document = EcdsaKeyPair::generate_pkcs8(kind, &random).unwrap();
        let pair = EcdsaKeyPair::from_pkcs8(kind, document.as_ref(), &random).unwrap();
        let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
        let jwk = json!({"kty": "EC", "crv": "P-256", "x": encode(x), "y": encode(y)});
        Key::of(id, "ES256", jwk, move |it| pair.sign(&random, it).unwrap().as_ref().to_vec())
    }

    pub fn ed25519() -> Key {
        let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
        let jwk = json!({"kty": "OKP", "crv": "Ed25519", "x": encode(pair.public_key())});
        Key::of("ed", "EdDSA", jwk, move |it| pair.sign(it).as_ref().to_vec())
    }

    pub fn rsa(algorithm: &str, padding: &'static dyn signature::RsaEncoding) -> Key {
        let der = PrivateKeyDer::from_pem_slice(include_bytes!("../tls/fixtures/key.pem")).unwrap();
        let pair = RsaKeyPair::from_pkcs8(der.secret_der()).unwrap();
        let public = ring::rsa::PublicKeyComponents::<Vec<u8>>::from(pair.public());
        let jwk = json!({"kty": "RSA", "n": encode(public.n), "e": encode(public.e)});
        Key::of(algorithm, algorithm, jwk, move |message| {
            let mut signature = vec![0; pair.public().modulus_len()];
            pair.sign(padding, &SystemRandom::new(), message, &mut signature).unwrap();
            signature
        })
    }

    pub fn shared_secret() -> Key {
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &[7; 32]);
        let jwk = json!({"kty": "oct", "k": encode([7; 32])});
        Key::of("shared", "HS256", jwk, move |it| ring::hmac::sign(&key, it).as_ref().to_vec())
    }

    fn of(
        id: &str,
        algorithm: &str,
        mut jwk: Value,
        sign: impl Fn(&[u8]) -> Vec<u8> + Send + Sync + 'static,
    ) -> Key {
        jwk["kid"] = id.into();
        Key { header: json!({"alg": algorithm, "kid": id}), jwk, sign: Arc::new(sign) }
    }

    pub fn sign(&self, claims: &Value) -> String {
        let message = format!("{}.{}", encode(self.header.to_string()), encode(claims.to_string()));
        format!("{message}.{}", encode((self.sign)(message.as_bytes())))
    }

    pub fn token(&self, user: &str) -> String {
        self.sign(&claims(user, 3600))
    }
}

pub fn jwks(keys: &[Key]) -> String {
    json!({"keys": Vec::from_iter(keys.iter().map(|it| &it.jwk))}).to_string()
}

#[derive(Default)]
pub struct State {
    /// The first signs.
    pub keys: Vec<Key>,
    pub token_life_s: u64,
    /// Whether it takes connections and never answers.
    pub hangs: bool,
    pub held: Vec<TcpStream>,
    pub key_requests: usize,
    /// The form of each request for a token that was granted.
    pub grants: Vec<String>,
}

pub struct Provider {
    pub jwks_url: String,
    pub token_url: String,
    state: Arc<Mutex<State>>,
}

impl Provider {
    /// With an identity it speaks HTTPS.
    pub fn start(keys: &[Key], identity: Option<Identity>) -> Provider {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if identity.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let tls = identity.map(|it| {
            let builder = ServerConfig::builder_with_provider(provider().into());
            let builder = builder.with_safe_default_protocol_versions().unwrap();
            let config =
                builder.with_no_client_auth().with_single_cert(it.chain(), it.private_key());
            Arc::new(config.unwrap())
        });
        let state = State { keys: keys.to_vec(), token_life_s: 3600, ..State::default() };
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::downgrade(&state);
        std::thread::spawn(move || serve(&listener, tls.as_ref(), &shared));
        Provider { jwks_url: format!("{url}/keys"), token_url: format!("{url}/token"), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn serve(listener: &TcpListener, tls: Option<&Arc<ServerConfig>>, state: &Weak<Mutex<State>>) {
    for socket in listener.incoming().flatten() {
        let Some(state) = state.upgrade() else { return };
        if state.lock().unwrap().hangs {
            state.lock().unwrap().held.push(socket);
            continue;
        }
        let session = tls.map(|it| ServerConnection::new(it.clone()).unwrap());
        std::thread::spawn(move || match session {
            Some(session) => answer(StreamOwned::new(session, socket), &state),
            None => answer(socket, &state),
        });
    }
}

fn answer(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let head = stream.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
    let head = Vec::from_iter(head);
    let header = |start: &str| head.iter().find_map(|it| it.strip_prefix(start));
    let mut form = vec![0; header("content-length: ").map_or(0, |it| it.parse().unwrap())];
    stream.read_exact(&mut form)?;
    let basic = header("authorization: Basic ").map(|it| STANDARD.decode(it).unwrap());
    let basic = String::from_utf8(basic.unwrap_or_default()).unwrap();

    let mut state = state.lock().unwrap();
    let (status, body) = match basic.split_once(':') {
        _ if header("GET /keys ").is_some() => {
            state.key_requests += 1;
            (200, jwks(&state.keys))
        }
        Some((id, SECRET)) if header("POST /token ").is_some() => {
            state.grants.push(String::from_utf8(form).unwrap());
            let token = state.keys[0].sign(&claims(id, state.token_life_s));
            (200, json!({"access_token": token, "token_type": "Bearer"}).to_string())
        }
        _ => (401, json!({"error": "invalid_client"}).to_string()),
    };
    drop(state);
    write!(
        stream.get_mut(),
        "HTTP/1.1 {status} -\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )?;
    stream.get_mut().flush()
}
