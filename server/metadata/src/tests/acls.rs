//! ACLs in the image.

use crate::command::{Command, Outcome};
use crate::{Acls, Image, encoding};

/// It has 8 bytes of names besides `name`.
fn stored(name: &str) -> String {
    let rest =
        r#""principal":"User:al","host":"*","operation":"describe_configs","permission":"allow""#;
    format!(r#"{{"kind":"transactional_id","pattern":"prefixed","name":"{name}",{rest}}}"#)
}

fn command(kind: &str, name: &str, limits: &str) -> Command {
    let json = format!(r#"{{"{kind}":{{"acls":[{}]{limits}}}}}"#, stored(name));
    encoding::decode(format!("\x01{json}").as_bytes()).unwrap()
}

/// With room for two ACLs and 30 bytes.
fn create(image: &mut Image, name: &str) -> bool {
    let command = command("create_acls", name, r#","count_limit":2,"bytes_limit":30"#);
    image.apply(command) == Outcome::Configs(vec![Ok(())])
}

#[test]
fn stored_acls_survive_a_snapshot() {
    let mut image = Image::default();
    assert!(create(&mut image, "b") && create(&mut image, "a"));
    let snapshot = String::from_utf8(image.encode().unwrap()).unwrap();
    assert!(
        snapshot.contains(&format!(r#""acls":[{},{}]"#, stored("a"), stored("b"))),
        "{snapshot}"
    );
    assert_eq!(Image::decode(snapshot.as_bytes()).unwrap(), image);
}

#[test]
fn acls_are_bounded_in_count_and_bytes_and_deleting_makes_room() {
    let mut image = Image::default();
    let created = ["a", "over-the-bytes", "b", "c", "a"].map(|name| create(&mut image, name));
    assert_eq!(created, [true, false, true, false, true]);
    for name in ["a", "a", "b", "absent"] {
        image.apply(command("delete_acls", name, ""));
    }
    assert_eq!(*image.acls(), Acls::default());
    assert!(create(&mut image, "over-the-bytes"));
}
