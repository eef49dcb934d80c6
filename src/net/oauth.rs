//! Gets tokens for client credentials (RFC 6749, section 4.4).

use std::time::{Duration, Instant};

use axum::http::{Request, StatusCode, header};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use jiff::Timestamp;
use serde_json::Value;

use super::{Http, escape, query};
use crate::api::{OAuthClient, Secrets};
use crate::model::{Problem, ProblemReason};

const LARGEST_ANSWER_BYTES: usize = 256 << 10;
/// For a token of which neither it nor its issuer says when it expires.
const ASSUMED_LIFE_SECONDS: f64 = 300.0;
const LONGEST_LIFE_SECONDS: f64 = 86_400.0;
/// Nothing else from an answer is quoted: its free text may repeat the request, or differ each time.
const ERROR_CODES: [&str; 10] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
    "invalid_resource",
    "invalid_target",
    "access_denied",
    "temporarily_unavailable",
];

/// It is a secret, so it is not `Debug`.
#[derive(Clone)]
pub(crate) struct Token {
    /// Printable ASCII.
    pub(crate) value: String,
    pub(crate) expires: Instant,
}

impl Token {
    pub(crate) fn time_left(&self) -> Duration {
        self.expires.saturating_duration_since(Instant::now())
    }
}

/// Where the client's id and secret go. An issuer may be set up for either alone.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Carrier {
    Header,
    Form,
}

/// It holds a secret, so it is not `Debug`.
pub(crate) struct Endpoint {
    http: Http,
    url: String,
    client_id: String,
    client_secret: String,
    grant: String,
    /// The one that has worked.
    carrier: Option<Carrier>,
}

impl Endpoint {
    /// `path` is where the client stands in the spec.
    pub(crate) fn new(path: &str, url: String, client: &OAuthClient, secrets: &dyn Secrets) -> Result<Self, Problem> {
        let grant = [
            ("grant_type", Some("client_credentials")),
            ("scope", client.scope.as_deref()),
            ("audience", client.audience.as_deref()),
        ];
        Ok(Self {
            http: Http::new(&format!("{path}.tokenEndpointTls"), client.token_endpoint_tls.as_ref(), secrets)?,
            url,
            client_id: client.client_id.read(secrets)?,
            client_secret: client.client_secret.read(secrets)?,
            grant: query(grant.into_iter().filter_map(|(name, value)| Some((name, value?)))),
            carrier: None,
        })
    }

    async fn ask(&mut self, carrier: Carrier) -> Result<Token, Problem> {
        let (id, secret) = (escape(&self.client_id), escape(&self.client_secret));
        let request = Request::post(&self.url)
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(header::USER_AGENT, super::USER_AGENT);
        let request = match carrier {
            Carrier::Header => request
                .header(header::AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}"))))
                .body(Bytes::from(self.grant.clone())),
            Carrier::Form => request.body(format!("{}&client_id={id}&client_secret={secret}", self.grant).into()),
        };
        let request = request.map_err(|error| unusable(format!("the URL cannot be used: {error}")))?;
        let asked = Instant::now();
        let (status, body) = self.http.exchange(request, LARGEST_ANSWER_BYTES).await?;
        let answer = serde_json::from_slice(&body).unwrap_or_default();
        if status != StatusCode::OK {
            return Err(refusal(status, &answer));
        }
        self.carrier = Some(carrier);
        let (value, life) = read(&answer, Timestamp::now())?;
        Ok(Token { value, expires: asked + life })
    }

    /// It has a deadline, and its problem quotes no secret.
    pub(crate) async fn fetch(&mut self) -> Result<Token, Problem> {
        let mut outcome = self.ask(self.carrier.unwrap_or(Carrier::Header)).await;
        if self.carrier.is_none()
            && outcome.as_ref().is_err_and(|problem| problem.reason == ProblemReason::LoginRefused)
        {
            let second = self.ask(Carrier::Form).await;
            // Of two refusals, the one that knew the client says more.
            if second.is_ok() || outcome.as_ref().is_err_and(|problem| problem.message.contains("invalid_client")) {
                outcome = second;
            }
        }
        let url = self.url.split('?').next().unwrap_or_default();
        outcome.map_err(|problem| problem.at(format_args!("getting a token from {url}")))
    }
}

fn unusable(why: impl Into<String>) -> Problem {
    Problem::new(ProblemReason::RequestRefused, why)
}

fn refusal(status: StatusCode, answer: &Value) -> Problem {
    let code = ERROR_CODES.into_iter().find(|code| answer["error"] == *code);
    let (reason, fields) = match (status.as_u16(), code) {
        (408 | 429 | 500.., _) => (ProblemReason::Unreachable, None),
        (400 | 401 | 403, Some("invalid_client")) | (401, _) => {
            (ProblemReason::LoginRefused, Some("clientId and clientSecret"))
        }
        (400 | 403, _) => (ProblemReason::LoginRefused, Some("scope, audience and the client's grants")),
        _ => (ProblemReason::RequestRefused, Some("tokenEndpoint")),
    };
    let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
    let advice = fields.map(|fields| format!(": check {fields}")).unwrap_or_default();
    Problem::new(reason, format!("{status}{code}{advice}"))
}

/// The token, and how long it lasts.
fn read(answer: &Value, now: Timestamp) -> Result<(String, Duration), Problem> {
    let token = answer["access_token"].as_str().filter(|token| !token.is_empty());
    let token = token.ok_or_else(|| unusable("the answer is not JSON with an access_token: check tokenEndpoint"))?;
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(unusable("the token has a character that a login cannot carry"));
    }
    let claimed =
        claims(token).and_then(|claims| number(&claims["exp"])).map(|exp| exp - now.as_duration().as_secs_f64());
    let seconds = match (number(&answer["expires_in"]), claimed) {
        // An issuer that caches tokens may state a new one's life. A claim that is past already shows a wrong clock.
        (Some(stated), Some(claimed)) if claimed > 0.0 => stated.min(claimed),
        (stated, claimed) => stated.or(claimed).unwrap_or(ASSUMED_LIFE_SECONDS),
    };
    if seconds <= 0.0 {
        return Err(unusable("the token has expired already: check the clocks"));
    }
    Ok((token.to_owned(), Duration::from_secs_f64(seconds.min(LONGEST_LIFE_SECONDS))))
}

/// If the token is a JWT. Only the broker checks its signature.
fn claims(token: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}

/// Some issuers write numbers as text.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number| number.is_finite())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_lasts_as_long_as_its_issuer_and_its_own_claim_both_allow() {
        let jwt = |exp: i64| format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": exp}).to_string()));
        let seconds = |token: &str, stated: Value| {
            let answer = json!({"access_token": token, "expires_in": stated});
            read(&answer, Timestamp::from_second(1000).unwrap()).ok().map(|(_, life)| life.as_secs())
        };
        for (token, stated, expected) in [
            ("opaque", json!(60), Some(60)),
            ("opaque", json!("3599"), Some(3599)),
            ("opaque", json!(null), Some(300)),
            ("opaque", json!("NaN"), Some(300)),
            ("opaque", json!(1e300), Some(86_400)),
            ("opaque", json!(0), None),
            ("opaque", json!(-5), None),
            (&jwt(1020), json!(null), Some(20)),
            (&jwt(1020), json!(60), Some(20)),
            (&jwt(9000), json!(60), Some(60)),
            (&jwt(990), json!(60), Some(60)),
            (&jwt(990), json!(null), None),
        ] {
            assert_eq!(seconds(token, stated.clone()), expected, "{token} {stated}");
        }
    }
}
