//! `shoal iscsi`: the targets that every iSCSI gateway serves.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;
use shoal_image::Spec;
use shoal_iscsi::{Admission, Catalog, Credential, Target};

use crate::session::Session;
use crate::terminal::{Table, counted};

/// More than any secret has.
const SECRET_FILE_BYTES_MAX: u64 = 1024;

#[derive(Subcommand)]
pub enum Verb {
    /// Add, list, change and remove targets
    #[command(subcommand)]
    Target(TargetVerb),
}

#[derive(Subcommand)]
pub enum TargetVerb {
    /// Serve images as the disks of a new target
    Add {
        /// As in iqn.2026-01.com.example:disk
        iqn: String,
        /// The first is LUN 0; it may be repeated. A snapshot is read-only
        #[arg(long = "image", value_name = "POOL/NAME[@SNAP]", required = true)]
        images: Vec<Spec>,
        #[command(flatten)]
        rules: Rules,
    },
    /// List the targets, without their secrets
    #[command(alias = "list")]
    Ls,
    /// Replace all the rules on who may log in. Sessions that stand go on
    Set {
        iqn: String,
        /// Stop demanding CHAP. A target that demands it needs either this or --chap-user
        #[arg(long, conflicts_with = "chap_user")]
        no_chap: bool,
        #[command(flatten)]
        rules: Rules,
    },
    /// Remove a target and its reservations, and end its sessions. The images stay
    #[command(alias = "remove")]
    Rm { iqn: String },
}

#[derive(Args)]
#[command(next_help_heading = "Who may log in (without --initiator or --network, only through a \
                               gateway that listens on loopback)")]
pub struct Rules {
    /// Only initiators of this name; it may be repeated
    #[arg(long = "initiator", value_name = "IQN", value_delimiter = ',')]
    initiators: Vec<String>,
    /// Only initiators in this network; it may be repeated
    #[arg(long = "network", value_name = "IP[/BITS]", value_delimiter = ',')]
    networks: Vec<String>,
    /// Demand CHAP, with this user
    #[arg(long, value_name = "USER", requires = "chap_secret_file")]
    chap_user: Option<String>,
    /// It holds that user's secret
    #[arg(long, value_name = "FILE", requires = "chap_user")]
    chap_secret_file: Option<PathBuf>,
    /// Offer mutual CHAP, as this user
    #[arg(long, value_name = "USER", requires_all = ["mutual_secret_file", "chap_user"])]
    mutual_user: Option<String>,
    /// It holds the target's own secret
    #[arg(long, value_name = "FILE", requires = "mutual_user")]
    mutual_secret_file: Option<PathBuf>,
}

#[derive(Serialize)]
struct Listed {
    name: String,
    /// By LUN. None if the image has been removed.
    images: Vec<Option<String>>,
    initiators: Vec<String>,
    networks: Vec<String>,
    chap_user: Option<String>,
    mutual_user: Option<String>,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        let Self::Target(verb) = self;
        let catalog = Catalog::open(&session.host, &session.client().await?).await;
        let catalog = catalog.context("iSCSI targets need the pool `meta`")?;
        let (done, target) = match verb {
            TargetVerb::Add { iqn, images, rules } => {
                ("Added", catalog.add(&iqn, &images, rules.admission()?).await?)
            }
            TargetVerb::Set { iqn, no_chap, rules } => {
                let has_chap = catalog.find(&iqn).await?.admission.chap.is_some();
                if has_chap && rules.chap_user.is_none() && !no_chap {
                    bail!(
                        "{iqn} demands CHAP, and `set` replaces all its rules; give --chap-user \
                         and --chap-secret-file again, or --no-chap to turn it off"
                    );
                }
                ("Changed", catalog.set_admission(&iqn, rules.admission()?).await?)
            }
            TargetVerb::Ls => return list(session, &catalog).await,
            TargetVerb::Rm { iqn } => {
                catalog.remove(&iqn).await?;
                let data = json!({ "removed": iqn });
                return session.show(&data, || format!("Removed the target {iqn}.\n"));
            }
        };
        let it = Listed::of(&catalog, target).await?;
        let (disks, admitted) = (counted(it.images.len(), "disk"), it.admitted());
        let chap = it.chap().map_or("off".into(), |kind| format!("on, {kind}"));
        session.show(&it, || {
            format!(
                "{done} the target {}, with {disks}, for {admitted}. CHAP is {chap}.\n",
                it.name
            )
        })
    }
}

impl Rules {
    fn admission(self) -> Result<Admission> {
        let credential = |user: Option<String>, file: Option<PathBuf>| {
            user.zip(file).map(|(user, file)| credential(user, &file)).transpose()
        };
        Ok(Admission {
            initiators: self.initiators,
            networks: self.networks,
            chap: credential(self.chap_user, self.chap_secret_file)?,
            mutual: credential(self.mutual_user, self.mutual_secret_file)?,
        })
    }
}

/// A secret is never an argument, which every user of the host could see.
fn credential(user: String, path: &Path) -> Result<Credential> {
    let mut secret = Vec::new();
    File::open(path)
        .and_then(|file| file.take(SECRET_FILE_BYTES_MAX).read_to_end(&mut secret))
        .with_context(|| format!("cannot read {}", path.display()))?;
    for ending in [b'\n', b'\r'] {
        secret.pop_if(|last| *last == ending);
    }
    Credential::new(user, secret).with_context(|| format!("cannot use {}", path.display()))
}

impl Listed {
    async fn of(catalog: &Catalog, target: Target) -> Result<Self> {
        let mut images = Vec::new();
        for disk in target.disks {
            images.push(catalog.spec(disk).await?.map(|spec| spec.to_string()));
        }
        let Admission { initiators, networks, chap, mutual } = target.admission;
        let [chap_user, mutual_user] = [chap, mutual].map(|it| it.map(|it| it.user));
        Ok(Self { name: target.name, images, initiators, networks, chap_user, mutual_user })
    }

    fn chap(&self) -> Option<&'static str> {
        self.chap_user
            .as_ref()
            .map(|_| if self.mutual_user.is_some() { "mutual" } else { "one-way" })
    }

    fn admitted(&self) -> String {
        match (self.initiators.join(", "), self.networks.join(", ")) {
            (who, from) if who.is_empty() && from.is_empty() => "loopback gateways only".into(),
            (who, from) if from.is_empty() => who,
            (who, from) if who.is_empty() => format!("any in {from}"),
            (who, from) => format!("{who} in {from}"),
        }
    }
}

async fn list(session: &Session, catalog: &Catalog) -> Result<()> {
    let mut targets = Vec::new();
    for target in catalog.list().await? {
        targets.push(Listed::of(catalog, target).await?);
    }
    session.show(&json!({ "targets": targets }), || {
        let mut table = Table::new(["TARGET", ">LUN", "IMAGE", "CHAP", "ADMITS"]);
        for target in &targets {
            let chap = target.chap().unwrap_or("none");
            for (lun, image) in target.images.iter().enumerate() {
                let image = image.as_deref().unwrap_or("(removed)");
                table.row([&target.name, &lun, &image, &chap, &target.admitted()]);
            }
        }
        table.to_string()
    })
}
