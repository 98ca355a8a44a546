//! What a playbook would make of one host.

use crate::scheduling::label::Labels;
use crate::scheduling::node::NodeName;
use crate::scheduling::taint::Taint;

pub struct Machine {
    pub name: NodeName,
    pub is_control_plane: bool,
    /// It is a control-plane host, and the playbook would untaint it.
    pub untainted: bool,
    /// The inventory does not say otherwise.
    pub schedulable: bool,
    pub labels: Labels,
    pub taints: Vec<Taint>,
}
