//! Makes tokens for Amazon MSK's IAM login: a presigned URL for `kafka-cluster:Connect`, in base64.

use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::{Issuer, Token};
use crate::model::{Problem, ProblemReason};
use crate::net::{USER_AGENT, aws, query};

const LIFE: Duration = Duration::from_secs(900);
const CHAIN_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Signer {
    region: Option<String>,
    chain: Option<SharedCredentialsProvider>,
}

impl Signer {
    pub(super) fn new(region: Option<&str>, servers: &[String]) -> Self {
        let region = region.or_else(|| servers.iter().flat_map(|entry| entry.split(',')).find_map(region_in));
        Self { region: region.map(str::to_owned), chain: None }
    }
}

#[async_trait]
impl Issuer for Signer {
    async fn issue(&mut self) -> Result<Token, Problem> {
        let region = aws::region(self.region.clone()).await;
        let region = region.ok_or_else(|| refused("the cluster's region is not known: set sasl.region"))?;
        if self.chain.is_none() {
            self.chain = aws::loader(region.clone(), aws::http_client(None).map_err(refused)?)
                .load()
                .await
                .credentials_provider();
        }
        let chain = self.chain.as_ref().ok_or_else(|| refused("the AWS SDK has no chain of credentials"))?;
        // Asked anew for each token, since MSK ends a session when the credentials behind it expire.
        let credentials = tokio::time::timeout(CHAIN_TIMEOUT, chain.provide_credentials())
            .await
            .map_err(|_| Problem::new(ProblemReason::Unreachable, "getting AWS credentials for MSK: timed out"))?
            .map_err(|error| refused(format!("getting AWS credentials: {:#}", anyhow::Error::new(error))))?;
        token(region.as_ref(), credentials, SystemTime::now())
    }
}

fn refused(cause: impl std::fmt::Display) -> Problem {
    Problem::new(ProblemReason::LoginRefused, format!("signing a token for MSK: {cause}"))
}

/// From a name such as `b-1.shop.abc123.c2.kafka.eu-west-1.amazonaws.com:9098`.
fn region_in(server: &str) -> Option<&str> {
    let host = server.trim().split(':').next()?.trim_end_matches('.');
    let own =
        [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"].iter().find_map(|suffix| host.strip_suffix(suffix))?;
    let mut labels = own.rsplit('.');
    labels.next().filter(|_| labels.next().is_some_and(|service| service.starts_with("kafka")))
}

fn token(region: &str, credentials: Credentials, now: SystemTime) -> Result<Token, Problem> {
    let left = credentials.expiry().map_or(Ok(LIFE), |expiry| expiry.duration_since(now));
    let life = left.map_err(|_| refused("the AWS credentials have expired"))?.min(LIFE);
    let url = format!("https://kafka.{region}.amazonaws.com/?{}", query([("Action", "kafka-cluster:Connect")]));
    let signing = Signing { service: "kafka-cluster", region, time: now, life: LIFE };
    let signature = signing.presign(&url, credentials).map_err(refused)?;
    // As in AWS's own signers, the agent is added after signing.
    let value = BASE64_URL_SAFE_NO_PAD.encode(format!("{url}&{signature}&{}", query([("User-Agent", USER_AGENT)])));
    Ok(Token { value, expires: Instant::now() + life })
}

struct Signing<'a> {
    service: &'a str,
    region: &'a str,
    time: SystemTime,
    life: Duration,
}

impl Signing<'_> {
    /// The query parameters that sign a GET of `url`.
    fn presign(&self, url: &str, credentials: Credentials) -> anyhow::Result<String> {
        let mut settings = SigningSettings::default();
        (settings.signature_location, settings.expires_in) = (SignatureLocation::QueryParams, Some(self.life));
        let identity = credentials.into();
        let parameters =
            SigningParams::builder().identity(&identity).name(self.service).region(self.region).time(self.time);
        let parameters = parameters.settings(settings).build()?.into();
        let request = SignableRequest::new("GET", url, std::iter::empty(), SignableBody::empty())?;
        let signed = sign(request, &parameters)?;
        Ok(query(signed.output().params().iter().map(|(name, value)| (*name, value.as_ref()))))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The time and the keys of AWS's Signature Version 4 test suite.
    fn time() -> SystemTime {
        "2015-08-30T12:36:00Z".parse::<jiff::Timestamp>().unwrap().into()
    }

    fn keys(session: Option<&str>, expiry: Option<SystemTime>) -> Credentials {
        let secret = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY";
        Credentials::new("AKIDEXAMPLE", secret, session.map(str::to_owned), expiry, "test")
    }

    /// They are `get-vanilla`, `get-vanilla-query-order-key-case` and `get-vanilla-with-session-token`, as the
    /// `aws-sigv4` crate publishes them.
    #[test]
    fn presigning_gives_the_signatures_of_the_aws_test_suite() {
        let signing =
            Signing { service: "service", region: "us-east-1", time: time(), life: Duration::from_secs(3600) };
        let session = "6e86291e8372ff2a2260956d9b8aae1d763fbf315fa00fa31553b73ebf194267";
        for (path, session, signature) in [
            ("/", None, "e93c787ed7f371d5c6b165c1b38ede9550f4dce4144713e844b25b7192d3865d"),
            ("/?Param2=value2&Param1=value1", None, "86012e2c9ad4d77369f5d81c11f75158aae4f895a085212cc6d3f923d300bed5"),
            ("/", Some(session), "7ff2b50b376cb4d151970630573d6291dc128cc5c2a12ffb237f73cc53f67b6c"),
        ] {
            let signed = signing.presign(&format!("https://example.amazonaws.com{path}"), keys(session, None)).unwrap();
            assert!(signed.contains(&format!("X-Amz-Signature={signature}")), "{signed}");
        }
    }

    /// AWS's `aws-msk-iam-sasl-signer-python` 1.0.2 gave these for the same time and keys, apart from the agent's name.
    #[test]
    fn a_token_is_what_the_aws_signer_for_msk_makes() {
        let common = "Action=kafka-cluster%3AConnect&X-Amz-Algorithm=AWS4-HMAC-SHA256\
            &X-Amz-Credential=AKIDEXAMPLE%2F20150830%2Feu-west-1%2Fkafka-cluster%2Faws4_request\
            &X-Amz-Date=20150830T123600Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host";
        for (session, own) in [
            (None, "X-Amz-Signature=f28e8f5d58461eadd7f29727b37c00ba271af034a7d0c0c1510fa07467b22862"),
            (
                Some("session/token+with=signs"),
                "X-Amz-Security-Token=session%2Ftoken%2Bwith%3Dsigns\
                 &X-Amz-Signature=25ca095c7c576f3865013641443335ebbf28e7a2874dc4a6f64dea4b1a3efb39",
            ),
        ] {
            let value = token("eu-west-1", keys(session, None), time()).unwrap().value;
            let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(value).unwrap()).unwrap();
            let parameters = url.strip_prefix("https://kafka.eu-west-1.amazonaws.com/?").unwrap();
            let expected = format!("{common}&{own}&User-Agent=penstock%2F{}", env!("CARGO_PKG_VERSION"));
            assert_eq!(BTreeSet::from_iter(parameters.split('&')), BTreeSet::from_iter(expected.split('&')));
        }
    }

    #[test]
    fn a_token_ends_with_its_credentials() {
        let minutes = |expiry| {
            token("eu-west-1", keys(None, expiry), time()).map(|token| token.time_left().as_secs_f64().div_euclid(60.0))
        };
        let span = Duration::from_secs;
        assert_eq!(minutes(Some(time() + span(3600))), Ok(14.0));
        assert_eq!(minutes(Some(time() + span(170))), Ok(2.0));
        assert!(minutes(Some(time() - span(1))).unwrap_err().message.contains("have expired"));
    }

    #[test]
    fn the_region_is_the_specs_or_else_a_brokers() {
        let region = |given, server: &str| Signer::new(given, &[server.to_owned()]).region;
        for (server, expected) in [
            ("b-1.shop.abc123.c2.kafka.eu-west-1.amazonaws.com:9098", Some("eu-west-1")),
            ("proxy:1, boot-abc.c1.kafka-serverless.us-east-2.amazonaws.com:9098", Some("us-east-2")),
            ("b-2.shop.abc123.c4.kafka.cn-north-1.amazonaws.com.cn:9098", Some("cn-north-1")),
            ("shop-123.elb.eu-west-1.amazonaws.com:9098", None),
            ("kafka.shop:9098", None),
        ] {
            assert_eq!(region(None, server).as_deref(), expected, "{server}");
            assert_eq!(region(Some("ap-south-1"), server).unwrap(), "ap-south-1");
        }
    }
}
