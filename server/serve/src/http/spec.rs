//! What the OpenAPI description says of every route.

use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder, SecurityRequirement};

use super::failure::Failure;

#[derive(OpenApi)]
#[openapi(
    info(title = "motiondeck", description = "Motion clips from a pinned cache."),
    components(schemas(Failure))
)]
pub struct Api;

const FAILURES: [(&str, &str); 3] = [
    ("4XX", "Refused"),
    ("500", "The store or the device failed"),
    ("502", "The server or bucket that this one gets its clips from cannot be reached"),
];

/// Adds the failures that any route may answer, and the token that a server may ask for.
pub fn complete(mut spec: openapi::OpenApi) -> openapi::OpenApi {
    let paths = spec.paths.paths.values_mut();
    let operations = paths.flat_map(|it| [&mut it.get, &mut it.post, &mut it.put, &mut it.delete]);
    for operation in operations.flatten() {
        for (status, when) in FAILURES {
            let body = Content::new(Some(Ref::from_schema_name("Failure")));
            let response =
                ResponseBuilder::new().description(when).content("application/json", body);
            operation.responses.responses.entry(status.into()).or_insert(response.build().into());
        }
    }
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    spec.components.get_or_insert_default().add_security_scheme("token", bearer);
    let token = SecurityRequirement::new("token", Vec::<String>::new());
    spec.security = Some(vec![SecurityRequirement::default(), token]);
    spec
}
