use std::sync::mpsc;
use std::time::Instant;

use axum::http::{HeaderMap, StatusCode, header};
use serde_json::json;

use super::*;
use crate::api::{Sasl, SecretKeyRef};

const SECRET: &str = "hunter2 &=+%:é";

struct OneSecret;

impl Secrets for OneSecret {
    fn read(&self, _: &SecretKeyRef) -> Result<String, Problem> {
        Ok(SECRET.to_owned())
    }
}

/// An endpoint on loopback, which answers by a request's `Authorization` header and form.
async fn endpoint(answer: impl Fn(&str, &str) -> (u16, String) + Clone + Send + Sync + 'static) -> oauth::Endpoint {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let sasl: Sasl = serde_json::from_value(json!({
        "tokenEndpoint": format!("http://{}/token?key=hunter2", listener.local_addr().unwrap()),
        "clientId": {"value": "a:b"}, "clientSecret": {"secretKeyRef": {"name": "oauth", "key": "secret"}},
        "scope": "read write&x=y", "audience": "https://kafka",
    }))
    .unwrap();
    let handler = move |headers: HeaderMap, form: String| async move {
        let (status, body) =
            answer(headers.get(header::AUTHORIZATION).map_or("", |value| value.to_str().unwrap()), &form);
        (StatusCode::from_u16(status).unwrap(), body)
    };
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/token", axum::routing::post(handler))).into_future(),
    );
    super::endpoint("source", &sasl, &OneSecret).unwrap()
}

#[tokio::test]
async fn credentials_stay_text_and_go_where_the_issuer_takes_them() {
    use base64::prelude::*;
    let grant = "grant_type=client_credentials&scope=read%20write%26x%3Dy&audience=https%3A%2F%2Fkafka";
    let secret = "hunter2%20%26%3D%2B%25%3A%C3%A9";
    let in_header = (format!("Basic {}", BASE64_STANDARD.encode(format!("a%3Ab:{secret}"))), grant.to_owned());
    let in_form = (String::new(), format!("{grant}&client_id=a%3Ab&client_secret={secret}"));
    for (wanted, expected_requests) in [(in_header, 2), (in_form, 3)] {
        let (sender, requests) = mpsc::channel();
        let mut endpoint = endpoint(move |authorization, form| {
            sender.send(()).unwrap();
            match (authorization, form) == (&wanted.0, &wanted.1) {
                true => (200, json!({"access_token": "abc"}).to_string()),
                false => (401, String::new()),
            }
        })
        .await;
        for _ in 0..2 {
            assert_eq!(endpoint.issue().await.unwrap().value, "abc");
        }
        assert_eq!(requests.try_iter().count(), expected_requests);
    }
}

#[tokio::test]
async fn each_bad_answer_names_its_cause_and_quotes_nothing_of_its_own() {
    use ProblemReason::{LoginRefused, RequestRefused, Unreachable};
    let refusal = |code: &str| json!({"error": code, "error_description": SECRET}).to_string();
    for (status, body, reason, cause) in [
        (
            401,
            refusal("invalid_client"),
            LoginRefused,
            "401 Unauthorized (invalid_client): check clientId and clientSecret",
        ),
        (400, refusal("invalid_scope"), LoginRefused, "(invalid_scope): check scope"),
        (400, refusal("hunter2"), LoginRefused, "400 Bad Request: check"),
        (503, SECRET.to_owned(), Unreachable, "503 Service Unavailable"),
        (429, "[]".to_owned(), Unreachable, "429 Too Many Requests"),
        (302, String::new(), RequestRefused, "302 Found: check tokenEndpoint"),
        (200, format!("<html>{SECRET}"), RequestRefused, "not JSON with an access_token"),
        (200, json!({"access_token": [SECRET]}).to_string(), RequestRefused, "not JSON with an access_token"),
        (200, json!({"access_token": "hunter2\u{1}a=b"}).to_string(), RequestRefused, "a login cannot carry"),
        (200, json!({"access_token": "hunter2".repeat(100_000)}).to_string(), Unreachable, "its answer is over"),
    ] {
        let problem = endpoint(move |_, _| (status, body.clone())).await.issue().await.err().unwrap();
        assert!(problem.message.starts_with("getting a token from http://127.0.0.1:"), "{problem}");
        assert!(problem.reason == reason && problem.message.contains(cause), "{problem:?}");
        assert!(!problem.message.contains("hunter2"), "{problem}");
    }
}

/// Says when it is asked, and answers as it is told.
struct Scripted {
    asked: mpsc::Sender<()>,
    answers: tokio::sync::mpsc::UnboundedReceiver<Result<Token, Problem>>,
}

#[async_trait]
impl Issuer for Scripted {
    async fn issue(&mut self) -> Result<Token, Problem> {
        self.asked.send(()).unwrap();
        self.answers.recv().await.unwrap()
    }
}

#[test]
fn a_token_serves_through_an_outage_until_it_expires_and_renewal_ends_with_its_users() {
    const PATIENCE: Duration = Duration::from_secs(30);
    let ((asked, questions), (answer, answers)) = (mpsc::channel(), tokio::sync::mpsc::unbounded_channel());
    let tokens = Tokens::start(String::new(), Box::new(Scripted { asked, answers }), Shared::default()).unwrap();
    let current = || tokens.current().map(|token| token.value);
    let token = |value: &str, millis| Token {
        value: value.to_owned(),
        expires: Instant::now() + Duration::from_millis(millis),
    };
    // The next question shows that the answer has been dealt with.
    let reply = |outcome| {
        assert!(answer.send(outcome).is_ok());
        questions.recv_timeout(PATIENCE).unwrap();
    };
    assert!(current().unwrap_err().message.contains("has not answered yet"));
    questions.recv_timeout(PATIENCE).unwrap();

    let (first, outage) = (token("first", 4000), Problem::new(ProblemReason::Unreachable, "down"));
    reply(Ok(first.clone()));
    assert!(first.time_left() <= Duration::from_secs(2), "it was renewed before half its life");
    reply(Err(outage.clone()));
    assert_eq!(current().unwrap(), "first");
    std::thread::sleep(first.time_left());
    assert_eq!(current(), Err(outage));

    // Without the doubt, the next question would come in half an hour.
    tokens.doubt();
    reply(Ok(token("second", 3_600_000)));
    assert_eq!(current().unwrap(), "second");
    drop(tokens);
    assert_eq!(questions.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
}
