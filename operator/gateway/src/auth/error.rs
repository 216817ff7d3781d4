//! Why a caller was not authenticated, or could not be checked.

#[derive(Debug, thiserror::Error)]
pub enum AuthError {
    #[error(transparent)]
    Token(#[from] BadToken),
    #[error(
        "this caller sent too many new tokens, server names or users, so the request was not run; retry in a second"
    )]
    OverBudget,
    #[error(
        "logins cannot be trusted, because the ValidatingAdmissionPolicy germline-logins or its binding is missing"
    )]
    NoLoginPolicy,
    #[error("a request to the API server failed: {0}")]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Provider(#[from] std::io::Error),
    #[error("the API server or the OIDC provider did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum BadToken {
    #[error("the request has no token")]
    Missing,
    #[error("the token has expired")]
    Expired,
    #[error("the token is for another audience")]
    Audience,
    #[error("the token is for another audience as well as `germline`, so anyone who reads it could use it elsewhere")]
    SharedAudience,
    #[error("the token is not valid")]
    Invalid,
}
