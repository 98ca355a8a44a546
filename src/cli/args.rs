//! The command line, and its help.

use std::path::PathBuf;

use clap::{ArgAction, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::config::{Flags, ObjectName, Span};
use crate::fleet::kubeconfig_of;
use crate::input::vault::PasswordFile;
use crate::input::{InputError, Place};
use crate::rollout::Share;
use crate::scheduling::node::NodeName;
use crate::scheduling::taint::Taint;

/// Finishes and maintains the bootstrap of a Kubernetes control-plane node.
///
/// It waits for the API, removes the control-plane taint, proves that by reading the node again,
/// labels infra nodes that are schedulable, reports readiness, and then keeps all of that true.
/// On a kubeadm node it needs no flags and no configuration.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  nodestrap plan                       Show what would change
  nodestrap run --once --timeout 5m    Bootstrap this node and exit
  nodestrap status                     Ask the running service
  nodestrap push sites/*               Roll these files out to many sites, in batches
  nodestrap explain                    Find out why pods do not run
  nodestrap fleet sites/*              See many sites at once

Exit codes: 0 done, 1 not converged or something found, 2 bad usage, configuration or input."
)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// The configuration; conf.d/*.toml beside it is read too [default: /etc/nodestrap/config.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The credentials [default: the setting, $KUBECONFIG, then /etc/kubernetes/admin.conf]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// This node [default: the setting, the kubelet's certificate, then the host name]
    #[arg(long, global = true, value_name = "NAME")]
    node_name: Option<NodeName>,
    /// The password of Ansible vaults; repeat it for several [default: $ANSIBLE_VAULT_PASSWORD_FILE, then the systemd
    /// credential nodestrap-vault-password]
    #[arg(long, global = true, value_name = "FILE")]
    vault_password_file: Vec<PathBuf>,
    /// Log each decision and what woke it; with -vv also each request [default: $NODESTRAP_LOG, as debug or trace]
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

impl Args {
    pub fn debug_level(&self) -> Result<LevelFilter, InputError> {
        const VARIABLE: &str = "NODESTRAP_LOG";
        let word = std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().to_lowercase();
        match (self.verbose, word.as_str()) {
            (0, "" | "info") => Ok(LevelFilter::OFF),
            (0, "debug") | (1, _) => Ok(LevelFilter::DEBUG),
            (0, "trace") | (2.., _) => Ok(LevelFilter::TRACE),
            (0, _) => Err(Place::named(VARIABLE).error("it takes info, debug or trace")),
        }
    }

    pub fn flags(&self) -> Flags {
        let (site, facts) = match &self.command {
            Command::Check(sites) | Command::Images { sites, .. } => (None, sites.facts.clone()),
            Command::Render { site, facts, .. } => (site.clone(), facts.clone()),
            Command::Plan { site, .. } => (site.clone(), None),
            _ => (None, None),
        };
        let remote = match &self.command {
            Command::Status { site, .. } | Command::Explain { site, .. } | Command::History { site, .. } => {
                site.as_deref()
            }
            _ => None,
        };
        // A site's folder is laid over a configuration only if there is one to lay it over.
        let folder = remote.filter(|site| site.is_dir() && self.config.is_some());
        Flags {
            site: site.or(folder.map(PathBuf::from)),
            facts,
            config: self.config.clone(),
            kubeconfig: self.kubeconfig.clone().or(remote.map(kubeconfig_of)),
            node_name: self.node_name.clone(),
            vault_passwords: PasswordFile::choose(&self.vault_password_file),
        }
    }
}

impl Command {
    pub fn shows_secrets(&self) -> bool {
        matches!(
            self,
            Self::Plan { show_secrets: true, .. }
                | Self::Render { show_secrets: true, .. }
                | Self::Images { show_secrets: true, .. }
        )
    }
}

const SITE_HELP: &str = "A site's folder, whose files lie over those beside the configuration";
const REMOTE_HELP: &str = "A site's folder, or its kubeconfig";
const FACTS_HELP: &str = "kubeadm's configuration, which gives the facts in place of the cluster";

#[derive(clap::Args)]
pub struct SiteFlags {
    /// Sites' folders, whose files lie over those beside the configuration
    #[arg(long = "site", value_name = "DIR", num_args = 1..)]
    pub folders: Vec<PathBuf>,
    #[arg(long, value_name = "FILE", help = FACTS_HELP)]
    facts: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ChangeFlags {
    /// Sites' folders, each with its kubeconfig, in the order of their turns [default: the kubeconfig's cluster]
    #[arg(value_name = "SITE")]
    pub sites: Vec<PathBuf>,
    /// How many sites each batch has, as counts or percentages of all; the last repeats
    #[arg(long, value_name = "SIZES", default_value = "1,10%,100%", value_delimiter = ',', value_parser = Share::parse_batch, requires = "sites")]
    pub batch: Vec<Share>,
    /// Stop when more sites than this have failed; a count or a percentage
    #[arg(long, value_name = "SITES", default_value = "0", requires = "sites")]
    pub max_failures: Share,
    /// Show what would change, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// A site fails if no agent is ready this long after its turn began
    #[arg(long, value_name = "DURATION", default_value = "15m")]
    pub timeout: Span,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct WaitCommand {
    /// Names as status shows them
    #[arg(value_name = "STEP")]
    pub steps: Vec<String>,
    /// Exit with 1 if it is not so by then
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Span>,
    /// It must stay so for this long, without a break
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    pub settle: Span,
    /// On a worker, exit with 0 and not with 1
    #[arg(long)]
    pub allow_worker: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Converge, report ready, and keep watching
    #[command(after_help = "\
Examples:
  nodestrap run                        As the service does; SIGHUP reloads the configuration
  nodestrap run --once --timeout 5m    In a script
  nodestrap run --once --kubeconfig ~/.kube/config --node-name cp-1")]
    Run {
        /// Exit when ready, or with 1 when a step is blocked
        #[arg(long)]
        once: bool,
        /// Exit with 1 if not ready by then, such as 90s or 5m
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Span>,
    },
    /// Show what run would change and wait for; writes nothing
    #[command(after_help = "\
Examples:
  nodestrap plan --config new.toml
  nodestrap plan --exit-code
  nodestrap plan --config image/config.toml --site sites/lyon-3
  nodestrap plan --graph
  nodestrap plan --json | jq '.steps[].changes[]'")]
    Plan {
        #[arg(long, value_name = "DIR", help = SITE_HELP)]
        site: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Print the step graph as Mermaid, without asking the cluster
        #[arg(long, conflicts_with = "json")]
        graph: bool,
        /// Also exit 1 if anything would change or has drifted
        #[arg(long, conflicts_with = "graph")]
        exit_code: bool,
        /// Also print the values of Secrets and vaults, and the whole messages of the server, Helm and Kustomize
        #[arg(long, conflicts_with = "graph")]
        show_secrets: bool,
    },
    /// Show the running service's steps, or another site's agents; exits 0 only while ready
    #[command(after_help = "\
Examples:
  nodestrap status
  nodestrap status --json | jq -r .summary
  nodestrap status sites/lyon-3

With a site or --kubeconfig, it shows what each agent there says on its Node.")]
    Status {
        #[arg(help = REMOTE_HELP)]
        site: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Also print the whole messages of the server, Helm and Kustomize, which may quote secrets; needs root
        #[arg(long)]
        show_secrets: bool,
    },
    /// Wait until the running service is ready, or until these steps are satisfied
    #[command(after_help = "\
Examples:
  nodestrap wait --timeout 10m
  nodestrap wait api node
  nodestrap wait health.apply.cni

It also waits for a service that has not started yet.")]
    Wait(WaitCommand),
    /// Make these files the active generation, at one site or at many in batches, and wait until it is ready
    #[command(after_help = "\
Examples:
  nodestrap push
  nodestrap push --config site/config.toml --kubeconfig site/admin.conf
  nodestrap push --config image/config.toml --dry-run sites/*
  nodestrap push --config image/config.toml --batch 1,5,25% sites/lab sites/*

Run it again to go on after an interruption. With no SITE, away from a control-plane node, it uses ~/.kube/config.")]
    Push {
        /// Accept a version below the active one, and make the site forget the higher ones
        #[arg(long)]
        allow_downgrade: bool,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// Undo the last change, at one site or at many in batches, and wait until they are ready
    #[command(after_help = "\
Examples:
  nodestrap rollback
  nodestrap rollback --to 3
  nodestrap rollback --dry-run sites/*

Sites that never got the last change stay as they are. A second rollback changes nothing.")]
    Rollback {
        /// The number that history shows [default: the generation before the last change]
        #[arg(long, value_name = "GENERATION")]
        to: Option<u64>,
        #[command(flatten)]
        change: ChangeFlags,
    },
    /// List the site's generations, with version, origin, time and outcome; writes nothing
    #[command(after_help = "\
Examples:
  nodestrap history
  nodestrap history sites/lyon-3
  nodestrap history --json | jq -r '.generations[-1].version'")]
    History {
        #[arg(help = REMOTE_HELP)]
        site: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Validate the configuration, offline
    #[command(after_help = "\
Examples:
  nodestrap check
  nodestrap check --config new.toml
  nodestrap check --config image/config.toml --facts image/kubeadm.yaml --site sites/*")]
    Check(SiteFlags),
    /// Print the images that the manifests, patches and charts name, one a line
    #[command(after_help = "\
Examples:
  nodestrap images
  nodestrap images --config image/config.toml --facts image/kubeadm.yaml --site sites/*

With several sites it prints the images of all. Standard error says what it cannot see.")]
    Images {
        #[command(flatten)]
        sites: SiteFlags,
        /// Also print images that come from a vault
        #[arg(long)]
        show_secrets: bool,
    },
    /// Print the objects that the apply and helm steps would send, as YAML
    #[command(after_help = "\
Examples:
  nodestrap render
  nodestrap render apply.cni --show-secrets | kubectl diff --server-side -f -
  nodestrap render --config image/config.toml --facts image/kubeadm.yaml --site sites/lyon-3

It asks the cluster only if a template uses one of its facts, and --facts is not given.")]
    Render {
        /// Only this apply or helm step, or what this patch or nodes step sets
        step: Option<String>,
        #[arg(long, value_name = "DIR", help = SITE_HELP)]
        site: Option<PathBuf>,
        #[arg(long, value_name = "FILE", help = FACTS_HELP)]
        facts: Option<PathBuf>,
        /// Print the values of Secrets and vaults too
        #[arg(long)]
        show_secrets: bool,
    },
    /// Say why pods do not run or nodes are not Ready, and what is at risk; writes nothing
    #[command(after_help = "\
Examples:
  nodestrap explain
  nodestrap explain sites/lyon-3
  nodestrap explain --taint NodeWithImpairedVolumes=true:NoExecute
  nodestrap explain --json | jq -r '.findings[].remedy.commands[]'

It exits with 1 if it finds something. Away from a control-plane node it uses ~/.kube/config.")]
    Explain {
        #[arg(help = REMOTE_HELP)]
        site: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Read pods, workloads, Events and MachineSets in this namespace only
        #[arg(short, long, value_name = "NAME")]
        namespace: Option<ObjectName>,
        /// Also show the node-critical DaemonSets that this taint would evict or keep off
        #[arg(long, value_name = "KEY[=VALUE]:EFFECT")]
        taint: Vec<Taint>,
    },
    /// Show a row for each site, the worst first; writes nothing
    #[command(after_help = "\
Examples:
  nodestrap fleet sites/*
  nodestrap fleet --json sites/* | jq -r '.sites[] | select(.verdict != \"ready\") | .site'

Each site has 10 seconds to answer. It exits 0 only if all are ready.")]
    Fleet {
        /// Sites' folders, or their kubeconfigs [default: each file in $KUBECONFIG, or else the usual one]
        #[arg(value_name = "SITE")]
        sites: Vec<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print an Ansible inventory as one configuration for the whole cluster
    #[command(after_help = "\
Examples:
  nodestrap import inventory/hosts.yaml > config.toml
  nodestrap import hosts.ini -e @vars/main.yml -e kubernetes_allow_pods_on_control_plane=false
  ansible-inventory -i dynamic.py --list | nodestrap import /dev/stdin

It knows Kubespray, openshift-ansible and geerlingguy.kubernetes. Whatever cannot be carried over
is named on standard error.")]
    Import {
        /// An INI, YAML or JSON file, or a folder of them
        inventory: PathBuf,
        /// Variables that the playbook adds, as KEY=VALUE, @FILE or JSON; they win over the inventory's
        #[arg(short, long, value_name = "VARS")]
        extra_vars: Vec<String>,
        /// Print the hosts, their groups and the variables that were read, as JSON
        #[arg(long)]
        list: bool,
    },
    /// Write the manual pages and shell completions into a folder, for packages
    #[command(hide = true)]
    Manuals { folder: PathBuf },
}
