//! The hashes that sign a request to S3.
//!
//! Hashing a part in one go takes milliseconds. However low the thread's priority, a shard that wakes on
//! its core would wait for the kernel's next tick. So this offers the core as it goes.

use object_store::client::{
    CryptoProvider, DigestAlgorithm, DigestContext, HmacContext, Signer, SigningAlgorithm,
};
use object_store::{Error, Result};
use ring::{digest, hmac};

/// About 100 µs of hashing.
const STEP_BYTES: usize = 128 << 10;

#[derive(Debug)]
pub struct Yielding;

/// With its result, once there is one.
struct Sum<C>(C, Vec<u8>);

fn unsupported<T>() -> Result<T> {
    Err(Error::NotSupported { source: "S3 is signed with SHA-256 only".into() })
}

impl CryptoProvider for Yielding {
    fn digest(&self, algorithm: DigestAlgorithm) -> Result<Box<dyn DigestContext>> {
        let DigestAlgorithm::Sha256 = algorithm else { return unsupported() };
        Ok(Box::new(Sum(digest::Context::new(&digest::SHA256), Vec::new())))
    }

    fn hmac(&self, algorithm: DigestAlgorithm, secret: &[u8]) -> Result<Box<dyn HmacContext>> {
        let DigestAlgorithm::Sha256 = algorithm else { return unsupported() };
        Ok(Box::new(Sum(
            hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret)),
            Vec::new(),
        )))
    }

    fn sign(&self, _: SigningAlgorithm, _: &[u8]) -> Result<Box<dyn Signer>> {
        unsupported()
    }
}

impl DigestContext for Sum<digest::Context> {
    fn update(&mut self, data: &[u8]) {
        for step in data.chunks(STEP_BYTES) {
            self.0.update(step);
            if step.len() == STEP_BYTES {
                std::thread::yield_now();
            }
        }
    }

    fn finish(&mut self) -> Result<&[u8]> {
        self.1 = self.0.clone().finish().as_ref().to_vec();
        Ok(&self.1)
    }
}

impl HmacContext for Sum<hmac::Context> {
    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        self.1 = self.0.clone().sign().as_ref().to_vec();
        Ok(&self.1)
    }
}
