//! What a seed decides: the cluster, and what happens to it when.

use proptest::prelude::*;
use proptest::sample::select;

use super::workloads::{self, Workloads};
use super::{manifests, patches, removals};
use crate::clock;
use crate::config::{Draft, Flags, Texts};
use crate::input::{Place, text};
use crate::loader::{Blueprint, Sources};
use crate::template::configure;

#[derive(Debug, Clone)]
pub struct Scenario {
    /// Each runs on its own control-plane node.
    pub agents: usize,
    pub workers: usize,
    /// Otherwise the agents start before the nodes have registered.
    pub nodes_exist: bool,
    pub settle_ms: u64,
    /// Without them the agents have only the built-in steps and a rule for their own node.
    pub has_add_ons: bool,
    /// With the add-ons: a patch that restarts the DaemonSet, and removals.
    pub has_patches: bool,
    /// With the add-ons: a Deployment among the manifests, and short trials.
    pub workloads: Option<Workloads>,
    /// Whether the manifests are applied with `force`.
    pub forces: bool,
    pub numbering: Numbering,
    /// The last edition has the shared object in a step of its own.
    pub moves: bool,
    /// The last agent's files have none of the site's tables, unless it is the only one.
    pub has_plain_agent: bool,
    /// At the end a person may push, and delete what is in the way.
    pub allows_remedies: bool,
    /// Seeds latencies and jitter.
    pub noise: u64,
    /// Each after a pause in milliseconds.
    pub actions: Vec<(u64, Action)>,
    /// The edition of the configuration that all agents end with. They start with 0.
    pub last_edition: usize,
}

/// What goes up with the edition.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Numbering {
    None,
    Version,
    Revision,
}

/// The requests that a fault hits.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Aim {
    All,
    Writes,
    /// These two are for the manifests' objects.
    Applies,
    Deletions,
    /// Writes to the site's Secrets.
    SiteWrites,
}

/// Agents and nodes are numbers, taken modulo how many there are. Times are in milliseconds.
#[derive(Debug, Clone)]
pub enum Action {
    Kill {
        agent: usize,
        down_for: u64,
    },
    Reload {
        agent: usize,
        edition: usize,
    },
    /// A machine with another ID takes the agent's place. Without `keeps_node`, its Node is deleted too.
    Reimage {
        agent: usize,
        edition: usize,
        keeps_node: bool,
    },
    /// A person's command, which is killed after that time.
    Push {
        edition: usize,
        allows_downgrade: bool,
        lasts: u64,
    },
    Rollback {
        lasts: u64,
    },
    /// Someone deletes an object, and a finalizer holds it for that time.
    DeleteSlowly {
        object: usize,
        lasts: u64,
    },
    NewCredentials {
        agent: usize,
    },
    /// Hits `count` of the agent's requests, after letting `skip` pass.
    Fault {
        agent: usize,
        fault: Fault,
        aim: Aim,
        skip: usize,
        count: usize,
    },
    DelayWatches {
        agent: usize,
        by: u64,
    },
    CutWatches {
        agent: usize,
    },
    /// They stay open and carry nothing.
    FreezeWatches {
        agent: usize,
    },
    /// Watches that resume get 410.
    Compact,
    Outage {
        lasts: u64,
    },
    Rival(Meddling),
    /// The rival meddles again each time that it is undone.
    Fight {
        meddling: Meddling,
        lasts: u64,
    },
    /// The kubelet registers it again.
    DeleteNode {
        node: usize,
    },
    StallControllers {
        lasts: u64,
    },
    /// These two are only staged. The DaemonSet's status says 0 of 0 pods.
    LosePods,
    /// The kubelets register their Nodes at once, even while the controllers are stalled.
    RegisterNodes,
    Backup,
    /// `bumped` moves the revision ahead, as `etcdutl snapshot restore --bump-revision` does.
    /// With `silently`, the old servers keep their watches open.
    Restore {
        bumped: bool,
        silently: bool,
    },
    Wipe {
        silently: bool,
    },
}

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Status(u16),
    RetryAfter(u64),
    Reset,
    Hang,
    LoseReply,
    /// A write is answered with 200 and not stored.
    Drop,
    /// The request takes this long to arrive, and lands even if its sender has died.
    SlowRequest(u64),
    SlowReply(u64),
    /// A rival acts just before the server takes the request.
    RaceBefore(Meddling),
    RaceAfter(Meddling),
    /// The agent is killed as it sends the request, and starts again with this edition.
    Crash(usize),
}

#[derive(Debug, Clone, Copy)]
pub enum Meddling {
    /// Puts the control-plane taint back.
    Retaint(usize),
    /// With a new value each time.
    MaintenanceTaint(usize),
    OwnTaint(usize),
    OwnLabel(usize),
    StripLabels(usize),
    StripTolerations,
    /// Sets `pool=db` on the first worker, over whatever a rule has set.
    ResetPool,
    Cordon(usize),
    Heartbeat(usize),
    DeleteApplied(usize),
    EditApplied(usize),
    /// Deletes one of the manifests' objects, and creates another of that name.
    Namesake(usize),
    DeleteHead,
    DeleteInventory,
    /// Of the active generation.
    DeletePart,
    /// Puts the patched ConfigMap's own value back, as `kubeadm upgrade` does.
    RevertPatch,
    DeletePatched,
    /// With a finalizer, or without.
    CreateUnwanted(bool),
    /// The Deployment's pod stops being Ready, until its controller has replaced it.
    CrashPod,
}

pub const EDITIONS: usize = 3;

fn meddling() -> impl Strategy<Value = Meddling> {
    use Meddling::*;
    let on_node = [Retaint, Retaint, MaintenanceTaint, OwnTaint, OwnLabel, StripLabels, Cordon, Heartbeat];
    prop_oneof![
        5 => (0..on_node.len(), 0..5_usize).prop_map(move |(kind, node)| on_node[kind](node)),
        1 => select(&[StripTolerations, ResetPool, CrashPod, CrashPod][..]),
        1 => select(&[DeleteApplied(0), DeleteApplied(1), DeleteApplied(2), EditApplied(0), EditApplied(1)][..]),
        1 => select(&[Namesake(1), Namesake(1), Namesake(2), Namesake(3), DeleteHead, DeleteInventory, DeletePart][..]),
        1 => select(&[RevertPatch, RevertPatch, DeletePatched, CreateUnwanted(false), CreateUnwanted(true)][..]),
    ]
}

/// Mostly short, so that things collide, and now and then longer than a watch.
fn duration() -> impl Strategy<Value = u64> {
    prop_oneof![5 => 0..40_u64, 4 => 40..3000_u64, 1 => 3000..50_000_u64]
}

fn fault() -> impl Strategy<Value = Fault> {
    prop_oneof![
        4 => select(&[401, 403, 404, 409, 410, 429, 500, 503][..]).prop_map(Fault::Status),
        1 => (1..20_u64).prop_map(Fault::RetryAfter),
        4 => select(&[Fault::Reset, Fault::Hang, Fault::LoseReply, Fault::Drop][..]),
        2 => duration().prop_map(|delay| Fault::SlowRequest(delay.min(30_000))),
        2 => duration().prop_map(Fault::SlowReply),
        2 => meddling().prop_map(Fault::RaceBefore),
        2 => meddling().prop_map(Fault::RaceAfter),
        3 => (0..EDITIONS).prop_map(Fault::Crash),
    ]
}

fn action() -> impl Strategy<Value = Action> {
    use Action::*;
    let agent = || 0..3_usize;
    let flag = any::<bool>;
    let on_agent = prop_oneof![
        3 => (agent(), duration()).prop_map(|(agent, down_for)| Kill { agent, down_for }),
        6 => (agent(), 0..EDITIONS).prop_map(|(agent, edition)| Reload { agent, edition }),
        1 => agent().prop_map(|agent| NewCredentials { agent }),
        2 => (agent(), 0..EDITIONS, flag()).prop_map(|(agent, edition, keeps_node)| Reimage { agent, edition, keeps_node }),
        9 => (agent(), fault(), select(&[Aim::All, Aim::Writes][..]), 0..6_usize, 1..5_usize)
            .prop_map(|(agent, fault, aim, skip, count)| Fault { agent, fault, aim, skip, count }),
        4 => (agent(), fault(), select(&[Aim::Applies, Aim::Deletions, Aim::SiteWrites][..]), 0..2_usize, 1..3_usize)
            .prop_map(|(agent, fault, aim, skip, count)| Fault { agent, fault, aim, skip, count }),
        2 => (agent(), duration()).prop_map(|(agent, by)| DelayWatches { agent, by }),
        1 => agent().prop_map(|agent| CutWatches { agent }),
        2 => agent().prop_map(|agent| FreezeWatches { agent }),
    ];
    let on_cluster = prop_oneof![
        3 => (0..EDITIONS, flag(), duration()).prop_map(|(edition, allows_downgrade, lasts)| Push { edition, allows_downgrade, lasts }),
        1 => duration().prop_map(|lasts| Rollback { lasts }),
        1 => (0..4_usize, duration()).prop_map(|(object, lasts)| DeleteSlowly { object, lasts }),
        1 => Just(Compact),
        1 => duration().prop_map(|lasts| Outage { lasts }),
        10 => meddling().prop_map(Rival),
        2 => (meddling(), duration()).prop_map(|(meddling, lasts)| Fight { meddling, lasts }),
        2 => (0..5_usize).prop_map(|node| DeleteNode { node }),
        1 => duration().prop_map(|lasts| StallControllers { lasts }),
        2 => Just(Backup),
        2 => (flag(), flag()).prop_map(|(bumped, silently)| Restore { bumped, silently }),
        1 => flag().prop_map(|silently| Wipe { silently }),
    ];
    prop_oneof![on_agent, on_cluster]
}

pub fn scenario() -> impl Strategy<Value = Scenario> {
    let cluster = (
        1..=3_usize,
        0..=2_usize,
        any::<bool>(),
        select(&[0, 2000][..]),
        prop::bool::weighted(0.7),
        any::<(bool, bool)>(),
    );
    let site = (
        select(&[Numbering::None, Numbering::Version, Numbering::Revision][..]),
        any::<bool>(),
        prop::bool::weighted(0.2),
        prop::option::of((0..EDITIONS, prop::bool::weighted(0.7))),
    );
    let actions = prop::collection::vec((duration(), action()), 0..24);
    (cluster, site, any::<u64>().no_shrink(), actions, 0..EDITIONS).prop_map(
        |(cluster, site, noise, actions, last_edition)| {
            let (agents, workers, nodes_exist, settle_ms, has_add_ons, (forces, patches)) = cluster;
            let (numbering, moves, has_plain_agent, workloads) = site;
            let workloads = workloads.filter(|_| has_add_ons).map(|(edition, rolls_back)| Workloads {
                bad_edition: Some(edition).filter(|&edition| edition != last_edition),
                rolls_back,
            });
            Scenario {
                agents,
                workers,
                nodes_exist,
                settle_ms,
                has_add_ons,
                has_patches: has_add_ons && patches,
                workloads,
                forces,
                numbering,
                moves,
                has_plain_agent,
                allows_remedies: true,
                noise,
                actions,
                last_edition,
            }
        },
    )
}

impl Scenario {
    /// The control-plane nodes come first.
    pub fn node(&self, number: usize) -> String {
        match number % (self.agents + self.workers) {
            number if number < self.agents => format!("cp-{}", number + 1),
            number => format!("w{}", number - self.agents + 1),
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = String> {
        (0..self.agents + self.workers).map(|number| self.node(number))
    }

    /// What a rule sets the label `pool` of `w1` to.
    pub fn pool(&self, edition: usize) -> Option<&'static str> {
        [Some("gpu"), None, Some("tpu")][edition].filter(|_| self.has_add_ons)
    }

    /// The key of the taints that the DaemonSet must tolerate.
    pub fn tolerated(&self, edition: usize) -> &'static str {
        ["a", "b", "a"][edition]
    }

    pub fn is_plain(&self, agent: &str) -> bool {
        self.has_plain_agent && self.agents > 1 && agent == self.node(self.agents - 1)
    }

    /// Without an edition, the files have none of the site's tables, and no rule for a worker.
    pub fn blueprint(&self, edition: Option<usize>) -> Blueprint {
        let (config, inputs) = configure(
            Draft::parse(&self.configuration(edition), &Place::named("the scenario")).unwrap(),
            &Default::default(),
        )
        .unwrap();
        let [shared, own] = manifests::of(edition.unwrap_or(0));
        let app = self.workloads.map(|_| workloads::manifest(edition.unwrap_or(0)));
        let own = text::join([own].into_iter().chain(app), "\n");
        inputs.files.keep("both.json".as_ref(), &format!("{shared}\n{own}"));
        inputs.files.keep("shared.json".as_ref(), &shared.to_string());
        inputs.files.keep("own.json".as_ref(), &own);
        let sources = Sources::new(&Flags::default(), Texts::default(), inputs, config, clock::now());
        Blueprint::new(&sources, sources.content(None).unwrap())
    }

    fn configuration(&self, edition: Option<usize>) -> String {
        let mut lines = vec![
            format!("untaint.settle = '{}ms'", self.settle_ms),
            "infra.replace_after = '10s'".into(),
            "nodes.own = { labels = 'armada=enabled', remove_taints = ['maintenance'] }".into(),
        ];
        let Some(edition) = edition.filter(|_| self.has_add_ons) else { return lines.join("\n") };
        lines.extend(
            self.pool(edition)
                .map(|pool| format!("nodes.pool = {{ names = ['w1'], labels = 'pool={pool}' }}")),
        );
        lines.extend((self.numbering == Numbering::Version).then(|| format!("version = '1.{edition}'")));
        let revision = if self.numbering == Numbering::Revision { edition } else { 0 };
        let keys = format!("prune = true, force = {}", self.forces);
        let moves = self.moves && edition == EDITIONS - 1;
        let path = if moves { "own.json" } else { "both.json" };
        let key = self.tolerated(edition);
        lines.extend(moves.then(|| format!("apply.shared = {{ path = 'shared.json', {keys} }}")));
        lines.extend([
format!("apply.site = {{ path = '{path}', {keys}, revision = {revision} }}"),
"wait.net = { resource = 'daemonset/net', namespace = 'kube-system' }".into(),
format!("tolerate.net = {{ daemonset = 'net', namespace = 'kube-system', taints = ['{key}:NoExecute'] }}"), ]);
        lines.extend(self.workloads.map(Workloads::table));
        if self.has_patches {
            lines.push(patches::table(edition));
            lines.extend(removals::tables(edition));
        }
        lines.join("\n")
    }
}
