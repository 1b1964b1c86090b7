//! Quotas in the image.

use kafka_protocol::ResponseError::PolicyViolation;

use crate::command::Outcome;
use crate::{Image, encoding};

const BOB: &str = r#"{"user":{"named":"bob"},"client_id":"default"}"#;
const APP: &str = r#"{"user":null,"client_id":{"named":"app"}}"#;

/// Applies a stored command, with room for one entity.
fn change(image: &mut Image, entity: &str, values: &str) -> Outcome {
    let changes = format!(r#"[{{"entity":{entity},"values":{values}}}]"#);
    let command = format!("\x01{{\"change_quotas\":{{\"changes\":{changes},\"entity_limit\":1}}}}");
    image.apply(encoding::decode(command.as_bytes()).unwrap())
}

#[test]
fn stored_quotas_stay_readable_and_survive_a_snapshot() {
    let mut image = Image::default();
    change(&mut image, BOB, r#"{"producer_byte_rate":"5","cold_byte_rate":"7"}"#);
    change(&mut image, BOB, r#"{"producer_byte_rate":null,"request_percentage":"0.1"}"#);
    let stored = String::from_utf8(image.encode().unwrap()).unwrap();
    let quotas =
        format!(r#""quotas":[[{BOB},{{"request_percentage":"0.1","cold_byte_rate":"7"}}]]"#);
    assert!(stored.contains(&quotas), "{stored}");
    assert_eq!(Image::decode(stored.as_bytes()).unwrap(), image);
}

#[test]
fn entity_beyond_the_limit_is_refused_until_another_loses_its_last_quota() {
    let (mut image, rate) = (Image::default(), r#"{"consumer_byte_rate":"5"}"#);
    change(&mut image, BOB, rate);
    let Outcome::Configs(results) = change(&mut image, APP, rate) else { panic!() };
    assert_eq!(results[0].as_ref().unwrap_err().code, PolicyViolation);
    change(&mut image, BOB, r#"{"consumer_byte_rate":null}"#);
    assert_eq!(change(&mut image, APP, rate), Outcome::Configs(vec![Ok(())]));
}

#[test]
fn names_beyond_their_limit_are_refused_until_others_are_removed() {
    let fits = |image: &mut Image, entity: &str, rate: &str| {
        let changes = format!(r#"[{{"entity":{entity},"values":{{"cold_byte_rate":{rate}}}}}]"#);
        let fields = format!(r#""changes":{changes},"entity_limit":9,"name_bytes_limit":3"#);
        let command = format!("\x01{{\"change_quotas\":{{{fields}}}}}");
        image.apply(encoding::decode(command.as_bytes()).unwrap()) == Outcome::Configs(vec![Ok(())])
    };
    let mut image = Image::default();
    assert!(fits(&mut image, BOB, r#""5""#) && fits(&mut image, BOB, r#""6""#));
    let mut image = Image::decode(&image.encode().unwrap()).unwrap();
    assert!(fits(&mut image, APP, "null") && !fits(&mut image, APP, r#""5""#));
    assert!(fits(&mut image, BOB, "null") && fits(&mut image, APP, r#""5""#));
}
