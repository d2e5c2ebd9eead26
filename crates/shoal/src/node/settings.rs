//! `node.toml`: who a node is, where it listens, and what it runs besides OSDs.

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use shoal_monitor::NodeSpec;
use shoal_placement::{Candidacy, Uuid};
use shoal_wire::JoinSecret;

use super::address::{read_gateway, read_node, read_some_node};
use super::arrival::Sockets;
use super::{Domain, NbdAddress, Region};
use crate::toml_file::{self, Format};

pub const S3_PORT: u16 = 7480;
pub const HTTPS_PORT: u16 = 7443;

/// Reading it resolves any host name among its addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub format: Format,
    #[serde(with = "toml_file::uuid")]
    pub uuid: Uuid,
    pub name: String,
    pub host: String,
    pub rack: String,
    #[serde(deserialize_with = "read_node")]
    pub address: SocketAddr,
    /// Where it listens for the OSDs of other nodes that have such an address.
    #[serde(default, deserialize_with = "read_some_node")]
    pub cluster_address: Option<SocketAddr>,
    /// Whether the cluster may make it a monitor.
    pub monitor: bool,
    /// Whether it may serve the metadata of file systems. It does, if none.
    pub mds: Option<bool>,
    /// Where its gateway for S3 and Swift listens for HTTP, and where for HTTPS.
    #[serde(default, deserialize_with = "read_gateway::<S3_PORT, _>")]
    pub s3: Option<SocketAddr>,
    #[serde(default, deserialize_with = "read_gateway::<HTTPS_PORT, _>")]
    pub https: Option<SocketAddr>,
    /// A relative path starts from the node's directory.
    pub https_certificate: Option<PathBuf>,
    /// In the certificate's file, if none.
    pub https_key: Option<PathBuf>,
    pub s3_region: Option<Region>,
    pub s3_domains: Option<Vec<Domain>>,
    pub website_domains: Option<Vec<Domain>>,
    /// What lifecycle rules take for a day. Only tests set it.
    pub lifecycle_day_ms: Option<NonZeroU32>,
    pub nbd: Option<NbdAddress>,
    /// The folder of the NBD gateway's certificates.
    pub nbd_tls: Option<PathBuf>,
    #[serde(default, deserialize_with = "read_gateway::<{ shoal_nfs::PORT }, _>")]
    pub nfs: Option<SocketAddr>,
    /// Whether the NFS gateway registers with the host's rpcbind. It does, if none.
    pub nfs_rpcbind: Option<bool>,
    #[serde(default, deserialize_with = "read_gateway::<{ shoal_iscsi::PORT }, _>")]
    pub iscsi: Option<SocketAddr>,
    /// Where it serves the dashboard, the admin API, metrics and probes.
    #[serde(default, deserialize_with = "read_gateway::<{ shoal_admin::PORT }, _>")]
    pub dashboard: Option<SocketAddr>,
    /// With it, that port speaks only HTTPS. Both are found as those of `https` are.
    pub dashboard_certificate: Option<PathBuf>,
    pub dashboard_key: Option<PathBuf>,
    /// The most reactors that it runs. One for each core, if none.
    pub cores: Option<NonZeroU16>,
}

impl Settings {
    /// The TCP addresses that it listens on.
    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> + use<> {
        let nbd = self.nbd.as_ref().and_then(NbdAddress::tcp);
        [Some(self.address), self.s3, self.https, nbd, self.nfs, self.iscsi, self.dashboard]
            .into_iter()
            .flatten()
            .chain(self.cluster_address)
    }

    pub fn sockets(&self) -> Sockets {
        Sockets { address: self.address, cluster_address: self.cluster_address }
    }

    /// What its gateway calls its region.
    pub fn region(&self) -> String {
        self.s3_region.clone().map_or_else(|| shoal_s3::Options::default().region, |it| it.0)
    }

    /// The part that the monitors know.
    pub fn spec(&self, secret: JoinSecret) -> NodeSpec {
        NodeSpec {
            uuid: self.uuid,
            name: self.name.clone(),
            host: self.host.clone(),
            rack: self.rack.clone(),
            address: self.address,
            cluster_address: self.cluster_address,
            secret,
            candidacy: if self.monitor { Candidacy::Candidate } else { Candidacy::Never },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "format = 1\nuuid = \"000102030405060708090a0b0c0d0e0f\"\nname = \"a\"\n\
        host = \"a\"\nrack = \"r\"\naddress = \"10.0.0.1:6800\"\nmonitor = true\n";

    fn parse(text: &str) -> Result<Settings, String> {
        toml_file::parse(text).map_err(|error| error.to_string())
    }

    #[test]
    fn the_first_format_is_read_and_written_alike() {
        assert_eq!(toml::to_string(&parse(FILE).unwrap()).unwrap(), FILE);
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let saved = format!("\u{feff}{}", FILE.replace('\n', "\r\n").trim_end());
        assert_eq!(parse(&saved).unwrap(), parse(FILE).unwrap());
    }

    #[test]
    fn paths_keep_their_outer_spaces_and_other_values_lose_them() {
        let path = Some(PathBuf::from(" a "));
        let with = |key: &str| parse(&format!("{FILE}{key} = ' a '")).unwrap();
        assert_eq!(with("https_certificate").https_certificate, path);
        assert_eq!(with("https_key").https_key, path);
        assert_eq!(with("nbd_tls").nbd_tls, path);
        assert_eq!(with("dashboard_certificate").dashboard_certificate, path);
        assert_eq!(with("dashboard_key").dashboard_key, path);
        assert_eq!(parse(&FILE.replace("\"r\"", "' r '")).unwrap().rack, "r");
    }

    #[test]
    fn a_later_format_is_named_before_its_unknown_keys() {
        let error = parse(&format!("novelty = 1\n{}", FILE.replace("= 1", "= 2"))).unwrap_err();
        assert_eq!(error, "line 2: it has format 2, and this release reads format 1");
    }

    #[test]
    fn nbd_beyond_this_host_needs_certificates() {
        let refusal = |lines: &str| {
            let gateway =
                crate::node::nbd::NbdGateway::of(&parse(&format!("{FILE}{lines}")).unwrap());
            gateway.err().map(|error| error.to_string()).unwrap_or_default()
        };
        for address in ["127.0.0.1:10809", "[::1]:10809", "/run/shoal/nbd"] {
            assert_eq!(refusal(&format!("nbd = {address:?}")), "");
        }
        for address in ["0.0.0.0:10809", "[::]:10809", "10.0.0.1:10809"] {
            assert!(refusal(&format!("nbd = {address:?}")).contains("--nbd-tls"));
        }
        assert!(refusal("nbd = '0.0.0.0:10809'\nnbd_tls = 'absent'").contains("ca-cert.pem"));
    }

    #[test]
    fn a_gateways_names_are_checked_as_they_are_read() {
        let named = format!("{FILE}s3_region = \"north\"\ns3_domains = [\"s3.example.com\"]\n");
        assert_eq!(toml::to_string(&parse(&named).unwrap()).unwrap(), named);
        let error = parse(&named.replace(".com", ".com:7480")).unwrap_err();
        assert!(error.starts_with("line 9: write a domain's name"), "{error}");
    }

    #[test]
    fn a_misspelt_key_is_refused_with_its_line() {
        let error = parse(&format!("{FILE}core = 2\n")).unwrap_err();
        assert_eq!(error, "line 8: unknown key `core`; did you mean `cores`?");
    }
}
