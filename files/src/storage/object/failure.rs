//! Turns a store's error into one line that has no secrets. The error's own text has the store's whole
//! response, which may repeat a key or a token.

use std::error::Error as _;
use std::io::{self, ErrorKind};

use object_store::Error;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub(super) struct Failure {
    /// `NotFound`, `PermissionDenied`, `AlreadyExists` for an unmet condition, or `Other`.
    pub(super) kind: ErrorKind,
    pub(super) reason: String,
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        io::Error::new(failure.kind, failure)
    }
}

impl Failure {
    pub(super) fn other(reason: impl Into<String>) -> Self {
        Failure { kind: ErrorKind::Other, reason: reason.into() }
    }

    pub(super) fn not_found() -> Self {
        Failure {
            kind: ErrorKind::NotFound,
            reason: "there is no such object or prefix".to_owned(),
        }
    }

    pub(super) fn new(error: &Error, secrets: &[String]) -> Self {
        let text = error.to_string();
        let between = |start: &str, end: char| text.split_once(start)?.1.split(end).next();
        let code = between("<Code>", '<').filter(|code| code.chars().all(char::is_alphanumeric));
        let status = between("status code: ", ':');
        let answer = Vec::from_iter(status.into_iter().chain(code)).join(", ");
        let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
        let cause = cause.map_or(text.clone(), ToString::to_string);
        let is_about_credentials =
            ["latest/api/token", "metadata.google", "computeMetadata", "token request"]
                .iter()
                .any(|words| text.contains(words));
        let (kind, reason) = match (error, status.map(|status| &status[..3.min(status.len())])) {
            _ if matches!(code, Some("NoSuchBucket" | "ContainerNotFound")) => (ErrorKind::Other, "the bucket does not exist".to_owned()),
            _ if code == Some("NoSuchUpload") => return Self::not_found(),
            (Error::NotFound { .. }, _) => return Self::not_found(),
            (Error::AlreadyExists { .. } | Error::Precondition { .. }, _) => (ErrorKind::AlreadyExists, "it has changed since the job began".to_owned()),
            (_, Some("401" | "403")) => (ErrorKind::PermissionDenied, format!("the store refuses these credentials ({answer})")),
            (_, Some(_)) => (ErrorKind::Other, format!("the store answers {answer}")),
            _ if code.is_some() => (ErrorKind::Other, format!("the store answers {answer}")),
            _ if cause.contains("scheme is not allowed") => (ErrorKind::Other, "the endpoint is not https: to allow that, set a variable such as AWS_ALLOW_HTTP=true".to_owned()),
            _ if is_about_credentials => (ErrorKind::Other, format!("no key is set, and this machine's role could not be fetched: {cause}")),
            _ if text.contains("error sending request") => (ErrorKind::Other, format!("the endpoint does not answer: {cause}")),
            (Error::Generic { .. }, _) => (ErrorKind::Other, cause),
            _ => (ErrorKind::Other, text.clone()),
        };
        Failure {
            kind,
            reason: secrets.iter().fold(reason, |reason, secret| reason.replace(secret, "...")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_that_repeats_credentials_is_not_shown() {
        let reason = |text: &str| {
            Failure::new(&Error::Generic { store: "S3", source: text.into() }, &["hunter22".into()])
                .reason
        };
        let refusal = "status code: 403 Forbidden: <Code>SignatureDoesNotMatch</Code><CanonicalRequest>x-amz-security-token:role";
        assert_eq!(
            reason(refusal),
            "the store refuses these credentials (403 Forbidden, SignatureDoesNotMatch)"
        );
        assert_eq!(
            reason("status code: 400 Bad Request: <Token-0>role"),
            "the store answers 400 Bad Request"
        );
        assert_eq!(reason("cannot decode hunter22"), "cannot decode ...");
    }
}
