//! DescribeUserScramCredentials and AlterUserScramCredentials.

use indexmap::IndexSet;
use kafka_protocol::ResponseError::{
    DuplicateResource, PolicyViolation, ResourceNotFound, UnacceptableCredential,
    UnsupportedSaslMechanism,
};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;
use tailrace_config::{MAX_USER_NAME_BYTES, SCRAM_ITERATIONS};
use tailrace_metadata::{CredentialChange, MAX_SCRAM_USERS, Operation, Refusal, ScramHash};

use super::context::Node;
use super::declaration::{Api, Handler, Profile};
use super::fields::{DEFAULT_TIMEOUT_MS, code_and_message, once_each};
use super::footprint;
use super::needs::{Needs, NeedsOf};
use super::threads::{OnControl, infallible};
use crate::catalog::Catalog;
use crate::security::auth::from_salted_password;

const MAX_SALT_BYTES: usize = 256;

fn wire_code(hash: ScramHash) -> i8 {
    match hash {
        ScramHash::Sha256 => 1,
        ScramHash::Sha512 => 2,
    }
}

fn named_twice() -> Refusal {
    Refusal::new(DuplicateResource, "The request names this user twice.")
}

impl Api for DescribeUserScramCredentialsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=0);
    const NEEDS: NeedsOf<Self> = |_| Needs::cluster(Operation::Describe, refuse_describe);
    const HANDLER: Handler<Self> = |call, request| infallible(describe(call.context, request));

    fn listing_bytes(&self, catalog: &Catalog) -> usize {
        let count = catalog.image.credentials().user_count();
        footprint::listed((count, count * MAX_USER_NAME_BYTES))
    }
}

fn refuse_describe(
    request: DescribeUserScramCredentialsRequest,
    _: i16,
    refusal: Refusal,
) -> DescribeUserScramCredentialsResponse {
    let (code, message) = (refusal.code.code(), Some(StrBytes::from(refusal.message)));
    let result = DescribeUserScramCredentialsResult::default()
        .with_error_code(code)
        .with_error_message(message.clone());
    DescribeUserScramCredentialsResponse::default()
        .with_results(vec![result; request.users.map_or(0, |users| users.len())])
        .with_error_code(code)
        .with_error_message(message)
}

async fn describe(
    node: &Node,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let image = node.cluster.images().borrow().clone();
    let mut users: Vec<_> = request.users.into_iter().flatten().map(|it| it.name).collect();
    if users.is_empty() {
        users.extend(image.credentials().iter().map(|(user, _)| StrBytes::from(user.clone())));
    }
    let found = users.into_iter().map(|user| {
        let unknown = || Refusal::new(ResourceNotFound, "This user has no credentials.");
        let own = image.credentials().of(&user).ok_or_else(unknown);
        (user, own)
    });
    let found = once_each(named_twice, found);
    let results = found.into_iter().map(|(user, own)| {
        let result = DescribeUserScramCredentialsResult::default().with_user(user);
        match own {
            Ok(own) => {
                let infos = own.iter().map(|(&hash, credential)| {
                    CredentialInfo::default()
                        .with_mechanism(wire_code(hash))
                        .with_iterations(credential.iterations as i32)
                });
                result.with_credential_infos(infos.collect())
            }
            Err(Refusal { code, message }) => {
                result.with_error_code(code.code()).with_error_message(Some(message.into()))
            }
        }
    });
    DescribeUserScramCredentialsResponse::default().with_results(results.collect())
}

impl Api for AlterUserScramCredentialsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=0);
    const NEEDS: NeedsOf<Self> = |_| Needs::cluster(Operation::Alter, refuse_alter);
    const HANDLER: Handler<Self> = |call, request| infallible(alter(call.context, request));
}

fn refuse_alter(
    request: AlterUserScramCredentialsRequest,
    _: i16,
    refusal: Refusal,
) -> AlterUserScramCredentialsResponse {
    let refused = AlterUserScramCredentialsResult::default()
        .with_error_code(refusal.code.code())
        .with_error_message(Some(refusal.message.into()));
    let deleted = request.deletions.into_iter().map(|it| it.name);
    let users =
        IndexSet::<_>::from_iter(deleted.chain(request.upsertions.into_iter().map(|it| it.name)));
    let results = users.into_iter().map(|user| refused.clone().with_user(user));
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

async fn alter(
    node: &Node,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let deletions =
        request.deletions.iter().map(|it| (it.name.clone(), deletion(&it.name, it.mechanism)));
    let upsertions = request.upsertions.iter().enumerate().map(|(index, it)| {
        let too_many = || format!("One request may set at most {MAX_SCRAM_USERS} credentials.");
        let change = match index {
            ..MAX_SCRAM_USERS => upsertion(it),
            _ => Err(Refusal::new(PolicyViolation, too_many())),
        };
        (it.name.clone(), change)
    });
    let plan = once_each(named_twice, deletions.chain(upsertions));
    let changes = plan.values().flatten().cloned().collect();
    let mut outcomes = node.cluster.change_credentials(changes).await.into_iter();
    let in_effect = node.caught_up(DEFAULT_TIMEOUT_MS).await;

    let results = plan.into_iter().map(|(user, change)| {
        let outcome = change.and_then(|_| outcomes.next().unwrap_or(Ok(()))).and(in_effect.clone());
        let (code, message) = code_and_message(outcome);
        let result = AlterUserScramCredentialsResult::default().with_user(user);
        result.with_error_code(code).with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

fn deletion(user: &str, mechanism: i8) -> Result<CredentialChange, Refusal> {
    if !(1..=MAX_USER_NAME_BYTES).contains(&user.len()) {
        let message = format!("A user's name must have 1 to {MAX_USER_NAME_BYTES} bytes.");
        return Err(Refusal::new(UnacceptableCredential, message));
    }
    let hash = [ScramHash::Sha256, ScramHash::Sha512]
        .into_iter()
        .find(|&hash| wire_code(hash) == mechanism)
        .ok_or_else(|| Refusal::new(UnsupportedSaslMechanism, "Unknown SCRAM mechanism."))?;
    Ok(CredentialChange { user: user.to_owned(), hash, credential: None })
}

fn upsertion(wanted: &ScramCredentialUpsertion) -> Result<CredentialChange, Refusal> {
    let change = deletion(&wanted.name, wanted.mechanism)?;
    let refuse = |message: String| Err(Refusal::new(UnacceptableCredential, message));
    let iterations = u32::try_from(wanted.iterations).unwrap_or(0);
    if !SCRAM_ITERATIONS.contains(&iterations) {
        let (least, most) = SCRAM_ITERATIONS.into_inner();
        return refuse(format!("There must be {least} to {most} iterations."));
    }
    if !(1..=MAX_SALT_BYTES).contains(&wanted.salt.len()) {
        return refuse(format!("A salt must have 1 to {MAX_SALT_BYTES} bytes."));
    }
    match from_salted_password(change.hash, &wanted.salted_password, &wanted.salt, iterations) {
        None => refuse("The salted password is not as long as the mechanism's hash.".into()),
        credential => Ok(CredentialChange { credential, ..change }),
    }
}
