//! What a serving `dev` cluster tells its user: the `env` file, and what to paste next.

use serde_json::{Map, Value};
use shoal_buckets::AccessKey;

use super::authority::AUTHORITY;
use super::folder::{Access, Folder};
use super::readiness::USER;
use crate::session::Session;
use crate::terminal::shell_word;

pub struct Welcome {
    variables: Vec<(&'static str, String)>,
    text: String,
}

impl Welcome {
    pub fn new(folder: &Folder, access: &Access, key: AccessKey) -> Self {
        let urls: Vec<_> = access.gateways.iter().map(|at| format!("http://{at}")).collect();
        let mut variables = vec![
            ("SHOAL_CONF", folder.client_path().display().to_string()),
            ("AWS_ENDPOINT_URL", urls[0].clone()),
            ("AWS_ACCESS_KEY_ID", key.id),
            ("AWS_SECRET_ACCESS_KEY", key.secret.clone()),
            ("AWS_REGION", access.region.clone()),
            // The first AWS command line, and boto3, read only this one.
            ("AWS_DEFAULT_REGION", access.region.clone()),
            ("SHOAL_S3_ENDPOINTS", urls.join(",")),
            ("ST_AUTH", format!("{}/auth/v1.0", urls[0])),
            ("ST_USER", USER.into()),
            ("ST_KEY", key.secret.clone()),
            ("SHOAL_DASHBOARD", format!("http://{}", access.dashboard)),
            ("SHOAL_DASHBOARD_USER", USER.into()),
            ("SHOAL_DASHBOARD_PASSWORD", key.secret),
            ("SHOAL_METRICS", format!("http://{}/metrics", access.dashboard)),
            ("SHOAL_HTTPS", format!("https://{}", access.https[0])),
            // Not AWS_CA_BUNDLE, under which clients would trust nothing else.
            ("SHOAL_CA", folder.path().join(AUTHORITY).display().to_string()),
        ];
        variables.extend(access.nbd.first().map(|at| ("SHOAL_NBD", format!("nbd://{at}"))));
        variables.extend(access.nfs.first().map(|at| ("SHOAL_NFS_PORT", at.port().to_string())));
        variables.extend(access.iscsi.first().map(|at| ("SHOAL_ISCSI", at.to_string())));
        let text = format!(
            "Shoal is serving: {} OSDs in {}, and S3 and Swift at {}.\n\n\
             In another terminal:\n\n    \
             . {}\n    \
             aws s3 mb s3://demo\n    \
             echo hello | aws s3 cp - s3://demo/hello.txt\n    \
             aws s3 ls s3://demo\n    \
             {} status\n\n\
             The dashboard is at http://{}. Log in as {USER}, with $SHOAL_DASHBOARD_PASSWORD.\n\n\
             Ctrl-C stops the cluster, and the same command starts it again.\n",
            folder.osds(),
            folder.path().display(),
            urls.join(" and "),
            shell_word(folder.env_path().display()),
            program(),
            access.dashboard,
        );
        Self { variables, text }
    }

    pub fn env(&self) -> String {
        let line = |(name, value): &(_, String)| format!("export {name}={}\n", shell_word(value));
        self.variables.iter().map(line).collect()
    }

    /// The cluster runs on, whether or not anyone reads this.
    pub fn print(self, session: &Session) {
        let variables = self.variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        let _ = session.show(&variables.collect::<Map<String, Value>>(), || self.text);
    }
}

/// This program, as another terminal can run it.
fn program() -> String {
    let Ok(own) = std::env::current_exe() else { return "shoal".into() };
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&search_path).find_map(|it| it.join("shoal").canonicalize().ok());
    if found.as_ref() == Some(&own) { "shoal".into() } else { shell_word(own.display()) }
}
