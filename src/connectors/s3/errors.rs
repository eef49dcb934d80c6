//! Sorts the SDK's errors into problems.

use std::error::Error;

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};

use crate::model::{Problem, ProblemReason};

pub(super) fn status<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

/// Whether the object is absent from a bucket that is there.
pub(super) fn is_absent<E: ProvideErrorMetadata>(error: &SdkError<E>) -> bool {
    status(error) == Some(404) && error.code() != Some("NoSuchBucket")
}

/// Request ids and raw responses are left out, so that the same failure gives the same status.
pub(super) fn explain<E: ProvideErrorMetadata + Error + 'static>(doing: &str, error: &SdkError<E>) -> Problem {
    let Some(status) = status(error) else {
        let causes = causes(error);
        let reason = match causes.as_str() {
            text if text.contains("certificate") => ProblemReason::TlsFailed,
            text if text.contains("credential") || text.contains("identity") => ProblemReason::LoginRefused,
            _ => ProblemReason::Unreachable,
        };
        return Problem::new(reason, format!("{doing}: {causes}"));
    };
    let code = error.code().unwrap_or_default();
    let reason = match (code, status) {
        ("NoSuchBucket" | "PermanentRedirect" | "AuthorizationHeaderMalformed", _) | (_, 301) => {
            ProblemReason::BucketMissing
        }
        ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken", _) => {
            ProblemReason::LoginRefused
        }
        (_, 401 | 403) => ProblemReason::AccessDenied,
        ("RequestTimeout", _) | (_, 408 | 409 | 429) => ProblemReason::Retrying,
        (_, 400..=499 | 501) => ProblemReason::RequestRefused,
        _ => ProblemReason::Retrying,
    };
    Problem::new(reason, format!("{doing}: {status} {code} {}", error.message().unwrap_or_default()).trim_end())
}

pub(super) fn causes(error: &(dyn Error + 'static)) -> String {
    let mut texts: Vec<String> =
        std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string).collect();
    texts.dedup();
    texts.join(": ")
}
