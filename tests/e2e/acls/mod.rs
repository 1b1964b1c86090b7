//! ACLs: what each API needs, what a denied caller can learn, and how changes take effect.

mod admin;
mod changes;
pub mod rig;
mod secrecy;
pub mod table;

#[test]
#[ignore = "needs Apache Kafka with an authorizer at TAILRACE_TEST_KAFKA_WITH_ACLS"]
fn answers_are_kafkas() {
    crate::differential::answers_agree_with_acls();
}
