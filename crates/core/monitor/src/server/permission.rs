//! Who may ask what of a monitor. No I/O.

use shoal_placement::{ClusterMap, NodeId, Right, Rights, Scope};
use shoal_wire::Identity;

use crate::Clearance;
use crate::protocol::Refusal::{self, Denied, NotNow};
use crate::protocol::{Command, kind};

/// Whom an answer is for. The names of objects are their users' data.
#[derive(Clone, Copy)]
pub enum Audience {
    /// An admin or a node, which may read every object anyway.
    Trusted,
    Narrow,
}

impl Audience {
    pub fn of(map: &ClusterMap, caller: &Identity) -> Self {
        if rights(map, caller).is_ok_and(|it| it.is_admin()) { Self::Trusted } else { Self::Narrow }
    }

    /// For an object's name, or for words of an OSD that may hold one.
    pub fn show(self, text: &str) -> &str {
        match self {
            Self::Trusted => text,
            Self::Narrow => "(shown only to admins)",
        }
    }
}

pub fn rights(map: &ClusterMap, caller: &Identity) -> Result<Rights, Refusal> {
    match Clearance::of(map, caller) {
        Clearance::Cleared(rights) => Ok(rights),
        Clearance::Awaits(epoch) => Err(NotNow(format!("it has not seen epoch {epoch}"))),
        Clearance::Refused(why) => Err(Denied(why)),
    }
}

/// Whether `caller` may make this kind of request at all.
pub fn screen(map: &ClusterMap, caller: &Identity, kind: u16) -> Result<(), Refusal> {
    match (caller, kind) {
        (_, kind::ERA | kind::LEVELS) | (Identity::Joiner, kind::COMMAND) => Ok(()),
        // These are how a node finds out that it has been removed.
        (
            Identity::Node(_),
            kind::MAPS | kind::MAP_PIECE | kind::LATEST_EPOCH | kind::SEATED | kind::OFFER,
        ) => Ok(()),
        _ => rights(map, caller).map(drop),
    }
}

pub fn require_admin(map: &ClusterMap, caller: &Identity, action: &str) -> Result<(), Refusal> {
    if rights(map, caller)?.is_admin() && matches!(caller, Identity::Client(_)) {
        return Ok(());
    }
    Err(Denied(format!("{caller} may not {action}: use the admin's credential")))
}

pub fn require_node(caller: &Identity, action: &str) -> Result<NodeId, Refusal> {
    match caller {
        Identity::Node(node) => Ok(NodeId(*node)),
        _ => Err(Denied(format!("{caller} may not {action}: only a node does"))),
    }
}

/// Whether `caller` may give this kind of command at all.
pub fn authorise(map: &ClusterMap, caller: &Identity, command: &Command) -> Result<(), Refusal> {
    let admin = |action| require_admin(map, caller, action);
    let node = |action| require_node(caller, action).and(rights(map, caller)).map(drop);
    match (command, caller) {
        (Command::Join(_), Identity::Joiner) => Ok(()),
        (Command::Join(_), _) => admin("add a node without a join token"),
        (Command::RegisterOsd(_) | Command::BootOsds(_), _) => node("run OSDs"),
        (
            Command::CreatePool(_)
            | Command::SetPool(_)
            | Command::ConvertPool(_)
            | Command::RemovePool(_),
            _,
        ) => admin("change pools"),
        (Command::Move(_), _) => node("change its address"),
        (Command::Propose(_), _) => node("change placement groups"),
        (Command::Fence(_), _) => {
            let right = rights(map, caller)?.over_any(|it| matches!(it, Scope::Image(..)));
            (right >= Some(Right::Write)).then_some(()).ok_or_else(|| {
                Denied(format!("{caller} may not fence a client, since it may write no image"))
            })
        }
        (Command::Announce(_), _) => node("announce a release"),
        (Command::Finalize(_), _) => admin("finalize an upgrade"),
        (Command::Scrub(()), _) => admin("start a scrub"),
        (Command::Operate(_), _) => admin("change OSDs, nodes or settings"),
        // It has the authority's key anyway. This is the way back when every admin's file is lost.
        (Command::Admit(_), Identity::Node(id)) if map.is_monitor(NodeId(*id)) => Ok(()),
        (Command::Admit(_) | Command::Revoke(_), _) => admin("change credentials"),
        (Command::Record(_), Identity::Node(_)) => node("write to the audit log"),
        (Command::Record(_), _) => admin("write to the audit log"),
    }
}
