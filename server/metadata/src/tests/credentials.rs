//! SCRAM credentials in the image.

use kafka_protocol::ResponseError::{PolicyViolation, ResourceNotFound};

use crate::command::{Command, Outcome};
use crate::{Image, encoding};

const CREDENTIAL: &str =
    r#"{"salt":"AQ==","iterations":4096,"stored_key":"yMjI","server_key":"ycnJ"}"#;

/// A stored command, with room for one user.
fn command(user: &str, credential: &str) -> Command {
    let change = format!(r#"{{"user":"{user}","hash":"sha256","credential":{credential}}}"#);
    let fields = format!(r#"{{"changes":[{change}],"user_limit":1,"decoy_key":"ysrK"}}"#);
    encoding::decode(format!("\x01{{\"change_credentials\":{fields}}}").as_bytes()).unwrap()
}

fn refusal(image: &mut Image, command: Command) -> Option<kafka_protocol::ResponseError> {
    let Outcome::Configs(mut results) = image.apply(command) else { panic!("another outcome") };
    results.remove(0).err().map(|refusal| refusal.code)
}

#[test]
fn stored_credentials_survive_a_snapshot_and_are_never_printed() {
    let mut image = Image::default();
    image.apply(command("bob", CREDENTIAL));
    let stored = String::from_utf8(image.encode().unwrap()).unwrap();
    assert!(stored.contains(&format!(r#"[["bob",{{"sha256":{CREDENTIAL}}}]]"#)), "{stored}");
    assert_eq!(Image::decode(stored.as_bytes()).unwrap(), image);
    let printed = format!("{image:?} {:?}", command("bob", CREDENTIAL));
    assert!(["yMjI", "200", "201", "202"].iter().all(|it| !printed.contains(it)), "{printed}");
}

#[test]
fn users_are_bounded_and_a_snapshot_remembers_that_there_was_one() {
    let mut image = Image::default();
    assert_eq!(refusal(&mut image, command("bob", "null")), Some(ResourceNotFound));
    assert!(image.credentials().is_untouched());
    assert_eq!(refusal(&mut image, command("bob", CREDENTIAL)), None);
    assert_eq!(refusal(&mut image, command("bob", CREDENTIAL)), None);
    assert_eq!(refusal(&mut image, command("eve", CREDENTIAL)), Some(PolicyViolation));
    assert_eq!(refusal(&mut image, command("bob", "null")), None);
    let image = Image::decode(&image.encode().unwrap()).unwrap();
    assert!(image.credentials().iter().next().is_none() && !image.credentials().is_untouched());
}
