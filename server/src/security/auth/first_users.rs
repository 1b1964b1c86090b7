//! `tailrace.scram.bootstrap.users`: the users of a cluster that has never had one.

use kafka_protocol::ResponseError;
use ring::rand::{SystemRandom, generate};
use tailrace_config::FirstUser;
use tailrace_metadata::{CredentialChange, Refusal};
use tailrace_quorum::Cluster;

use super::credential::{from_password, hash_of, salt_from};

/// Call before any client is served.
pub async fn create_first_users(cluster: &Cluster, users: Vec<FirstUser>) -> Result<(), Refusal> {
    if users.is_empty() {
        return Ok(());
    }
    if !cluster.images().borrow().credentials().is_untouched() {
        tracing::info!("tailrace.scram.bootstrap.users is ignored: the cluster has had users");
        return Ok(());
    }
    let outcomes = cluster.change_credentials(first_credentials(&users)?).await;
    outcomes.into_iter().collect::<Result<(), _>>()?;
    for user in users {
        tracing::info!("created the {} user {:?}", user.mechanism.name(), user.name);
    }
    Ok(())
}

/// It hashes each password, and so takes a while.
pub fn first_credentials(users: &[FirstUser]) -> Result<Vec<CredentialChange>, Refusal> {
    users.iter().map(change).collect::<Option<_>>().ok_or_else(|| {
        Refusal::new(ResponseError::UnknownServerError, "the system gives no random numbers")
    })
}

fn change(user: &FirstUser) -> Option<CredentialChange> {
    let hash = hash_of(user.mechanism)?;
    let random: [u8; 32] = generate(&SystemRandom::new()).ok()?.expose();
    let credential = from_password(hash, &user.password.0, &salt_from(&random), user.iterations)?;
    Some(CredentialChange { user: user.name.clone(), hash, credential: Some(credential) })
}
