//! From a method and a path to an operation, by the API's own description.

use http::Method;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::failure::Failure;

pub const DESCRIPTION: &str = include_str!("../openapi.json");

pub struct Routes(Vec<Route>);

pub struct Route {
    method: Method,
    path: String,
    pub operation: String,
    /// It needs no login.
    pub is_open: bool,
    /// The names that its query may have.
    pub parameters: Vec<String>,
}

impl Routes {
    pub fn described() -> Self {
        let description: Value = serde_json::from_str(DESCRIPTION).expect("it is built in");
        let text = |value: &Value| value.as_str().expect("a string").to_owned();
        let mut routes = Vec::new();
        for (path, item) in description["paths"].as_object().expect("an object") {
            let members = item.as_object().expect("an object").iter();
            for (method, operation) in members.filter(|(name, _)| *name != "parameters") {
                let parameters = operation["parameters"].as_array().into_iter().flatten();
                routes.push(Route {
                    method: method.to_uppercase().parse().expect("a method"),
                    path: path.clone(),
                    operation: text(&operation["operationId"]),
                    is_open: operation["security"].as_array().is_some_and(Vec::is_empty),
                    parameters: parameters.map(|parameter| text(&parameter["name"])).collect(),
                });
            }
        }
        Self(routes)
    }

    /// With what stands in the path for each of the route's variables.
    pub fn find(&self, method: &Method, path: &str) -> Result<(&Route, Vec<String>), Failure> {
        let candidates = self.0.iter().filter(|route| route.method == method);
        let Some((route, names)) =
            candidates.into_iter().find_map(|it| Some((it, it.names(path)?)))
        else {
            return Err(Failure::NotFound("no such route; /api/v1/openapi.json lists them".into()));
        };
        Ok((route, names.into_iter().map(decode).collect::<Result<_, _>>()?))
    }
}

impl Route {
    fn names<'a>(&self, path: &'a str) -> Option<Vec<&'a str>> {
        let (mut given, mut names) = (path.split('/'), Vec::new());
        for wanted in self.path.split('/') {
            match given.next()? {
                name if wanted.starts_with('{') && !name.is_empty() => names.push(name),
                word if word == wanted => {}
                _ => return None,
            }
        }
        given.next().is_none().then_some(names)
    }
}

pub fn decode(text: &str) -> Result<String, Failure> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| Failure::Invalid("the URL is not UTF-8".into()))
}
