use arneb_amqp::Method;
use arneb_testing::{Declare, Letter};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use jsonwebtoken::{Algorithm, EncodingKey, Header, encode, get_current_timestamp};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::{Value, json};

use super::{log_in, serve, start};
use crate::harness::Broker;
use crate::management::Http;

const EVERYTHING: &str = "mq.configure:*/* mq.write:*/* mq.read:*/*";

fn new_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()
}

/// A broker that fetches this key from its issuer
fn start_with_issuer() -> (Broker, KeyPair) {
    let key = new_key();
    let [x, y] = [1..33, 33..65].map(|part| BASE64.encode(&key.public_key_raw()[part]));
    let keys = json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": "k", "x": x, "y": y}]});
    let address = serve(move |_| keys.to_string());
    let chain =
        "auth_backends.1 = oauth2\nauth_backends.2 = internal\nauth_oauth2.resource_server_id = mq";
    (start(&format!("{chain}\nauth_oauth2.jwks_uri = http://{address}/keys")), key)
}

fn claims(scope: &str, seconds: u64) -> Value {
    json!({"sub": "ada", "aud": "mq", "scope": scope, "exp": get_current_timestamp() + seconds})
}

fn header(algorithm: Algorithm) -> Header {
    Header { kid: Some("k".into()), ..Header::new(algorithm) }
}

fn sign(key: &KeyPair, claims: &Value) -> String {
    encode(&header(Algorithm::ES256), claims, &EncodingKey::from_ec_der(&key.serialize_der()))
        .unwrap()
}

#[test]
fn a_token_gives_the_rights_and_tags_of_its_scopes() {
    let (broker, key) = start_with_issuer();
    let token = sign(
        &key,
        &claims("mq.configure:%2F/own-* mq.write:%2F/* other.read:*/* mq.tag:monitoring", 600),
    );
    let mut client = log_in(&broker, "", &token).unwrap();
    client.queue("own-1", &[]);
    client.publish(Letter::to("own-1", "m"));
    assert!(client.refusal(Declare::default().queue("other")).contains("refused for user 'ada'"));
    assert_eq!(broker.client().count("own-1"), Some(1));

    let bearer = Http::anonymous(&broker).with("authorization", &format!("Bearer {token}"));
    assert_eq!(bearer.get("whoami")["tags"], json!(["monitoring"]));
    assert_eq!(bearer.call("GET queues/%2F/own-1/peek", Value::Null).status, 401);
    assert_eq!(bearer.call("GET users", Value::Null).status, 401);
    assert!(log_in(&broker, "", &sign(&key, &claims("mq.read:elsewhere/*", 600))).is_err());
}

#[test]
fn a_token_with_a_wrong_signature_audience_algorithm_or_time_is_refused() {
    let (broker, key) = start_with_issuer();
    let good = claims(&format!("{EVERYTHING} mq.tag:administrator"), 600);
    let with = |field: &str, value: Value| {
        let mut claims = good.clone();
        claims[field] = value;
        sign(&key, &claims)
    };
    let unsigned = [json!({"alg": "none", "kid": "k"}), good.clone()]
        .map(|it| BASE64.encode(it.to_string()) + ".");
    assert!(log_in(&broker, "", &sign(&key, &good)).is_ok());
    for (fault, token) in [
        ("another key", sign(&new_key(), &good)),
        ("another audience", with("aud", json!("other"))),
        ("no audience", with("aud", Value::Null)),
        ("expired", with("exp", json!(get_current_timestamp() - 2))),
        ("no end", with("exp", Value::Null)),
        ("too early", with("nbf", json!(get_current_timestamp() + 500))),
        ("no signature", unsigned.concat()),
        (
            "the public key as a secret",
            encode(
                &header(Algorithm::HS256),
                &good,
                &EncodingKey::from_secret(key.public_key_raw()),
            )
            .unwrap(),
        ),
    ] {
        assert!(log_in(&broker, "", &token).is_err(), "{fault}");
        let bearer = Http::anonymous(&broker).with("authorization", &format!("Bearer {token}"));
        assert_eq!(bearer.call("GET whoami", Value::Null).status, 401, "{fault}");
    }
}

#[test]
fn a_token_that_expires_ends_its_connection_unless_it_has_been_renewed() {
    let (broker, key) = start_with_issuer();
    let brief = sign(&key, &claims(EVERYTHING, 3));
    let [mut expiring, mut renewed, mut usurper] =
        [(); 3].map(|()| log_in(&broker, "", &brief).unwrap());
    let mut lasting = claims("mq.configure:*/new", 600);
    let token = sign(&key, &lasting);
    renewed.channel = 0;
    renewed.must(Method::ConnectionUpdateSecret { secret: token.as_bytes(), reason: "renewal" });
    renewed.channel = 1;

    lasting["sub"] = json!("eve");
    let token = sign(&key, &lasting);
    usurper.channel = 0;
    usurper.send(Method::ConnectionUpdateSecret { secret: token.as_bytes(), reason: "" }).unwrap();
    assert_eq!(usurper.closing().1, 530);

    assert!(expiring.closing().2.contains("expired"));
    renewed.queue("new", &[]);
    assert!(renewed.refusal(Declare::default().queue("old")).contains("ACCESS_REFUSED"));
}
