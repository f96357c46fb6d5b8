//! A model of three control-plane nodes, under upgrades, outages, crashes and rotations in a seeded
//! order.

use super::*;
use crate::pki::key_sets::KeySet;

#[derive(Default)]
struct Node {
    is_upgraded: bool,
    /// The keys that its API server runs with, while it runs.
    serving: Option<KeySets>,
    report: Option<NodeReport>,
}

struct Model {
    plan: Option<KeyPlan>,
    nodes: [Node; 3],
    /// The key that each Secret is stored with.
    secrets: [Option<String>; 4],
    keys_made: u32,
}

fn address(number: usize) -> IpAddr {
    [192, 0, 2, u8::try_from(number).unwrap()].into()
}

fn before_encryption() -> KeySets {
    KeySets {
        service_accounts: KeySet::only("first"),
        ..KeySets::default()
    }
}

impl Model {
    fn start(&mut self, number: usize) {
        let node = &mut self.nodes[number];
        node.serving = Some(
            self.plan
                .as_ref()
                .filter(|_| node.is_upgraded)
                .map_or_else(before_encryption, |plan| plan.key_sets.clone()),
        );
        if node.is_upgraded {
            node.report.get_or_insert_default();
        }
    }

    /// With `crashes`, the node dies after it has acted and before it has told etcd.
    fn reconcile(&mut self, number: usize, crashes: bool) {
        let reports = self
            .nodes
            .iter()
            .enumerate()
            .map(|(number, node)| (address(number), node.report))
            .collect();
        let node = &mut self.nodes[number];
        let Some(serving) = node.serving.as_mut().filter(|_| node.is_upgraded) else {
            return;
        };
        let mut plan = self.plan.clone();
        let mut report = node.report;
        match (
            next_action(plan.as_ref(), &reports, address(number)),
            &self.plan,
        ) {
            (KeyAction::MakePlan, _) => plan = Some(KeyPlan::first(serving.clone())),
            (KeyAction::BeginEncrypting, Some(old)) => plan = Some(old.begin(KeyKind::Secrets)),
            (KeyAction::ConsiderRetiring, Some(old)) => {
                plan = Some(old.retire(KeyKind::ServiceAccounts))
            }
            (KeyAction::TakeStep, Some(old))
                if old
                    .pending_change()
                    .is_some_and(|change| change.key.is_none()) =>
            {
                self.keys_made += 1;
                plan = Some(old.with_new_key(&self.keys_made.to_string()));
            }
            (KeyAction::TakeStep, Some(old)) => {
                if !serving.satisfies(&old.key_sets) {
                    *serving = old.key_sets.clone();
                }
                report = Some(NodeReport {
                    step: old.step,
                    ..NodeReport::default()
                });
            }
            (KeyAction::Advance, Some(old)) => {
                if old.is_at(KeyKind::Secrets, RotationStage::Sign) {
                    self.secrets.fill(serving.secrets.active.clone());
                }
                plan = Some(old.advance(Timestamp::UNIX_EPOCH, 0));
            }
            _ => {}
        }
        if crashes {
            node.serving = None;
        } else {
            self.plan = plan;
            node.report = report;
        }
    }

    fn check(&self) {
        let servers = || self.nodes.iter().filter_map(|node| node.serving.as_ref());
        for reader in servers() {
            assert!(
                self.secrets
                    .iter()
                    .flatten()
                    .all(|key| reader.secrets.accepted.contains(key))
            );
            let mut signers =
                servers().filter_map(|writer| writer.service_accounts.active.as_ref());
            assert!(signers.all(|key| reader.service_accounts.accepted.contains(key)));
        }
    }
}

#[test]
fn every_server_reads_every_secret_whatever_happens_and_all_end_up_encrypted() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut model = Model {
            plan: None,
            nodes: Default::default(),
            secrets: Default::default(),
            keys_made: 0,
        };
        for _ in 0..1000 {
            let number = random.usize(..3);
            match random.u8(..20) {
                0 => model.nodes[number].serving = None,
                1..=4 => {
                    model.nodes[number].is_upgraded |= random.u8(..10) == 0;
                    model.start(number);
                }
                5..=7 => {
                    if let Some(server) = &model.nodes[number].serving {
                        model.secrets[random.usize(..4)].clone_from(&server.secrets.active);
                    }
                }
                8 => {
                    if let Some(plan) = model.plan.as_mut().filter(|plan| plan.change.is_none()) {
                        *plan = plan.begin(if random.bool() {
                            KeyKind::Secrets
                        } else {
                            KeyKind::ServiceAccounts
                        });
                    }
                }
                _ => model.reconcile(number, random.u8(..10) == 0),
            }
            model.check();
        }
        for number in 0..3 {
            model.nodes[number].is_upgraded = true;
            model.start(number);
        }
        for round in 0..150 {
            model.reconcile(round % 3, false);
        }
        let plan = model.plan.unwrap();
        assert_eq!(
            (&plan.change, plan.key_sets.names().count()),
            (&None, 2),
            "seed {seed}"
        );
        assert!(
            model
                .secrets
                .iter()
                .all(|key| key.is_some() && *key == plan.key_sets.secrets.active),
            "seed {seed}"
        );
    }
}

#[test]
fn the_stored_format_stays() {
    let stored = serde_json::json!({
        "step": 2,
        "uses": {
            "secrets": {"active": null, "accepted": []},
            "serviceAccounts": {"active": "first", "accepted": ["first"]},
        },
        "change": {"kind": "secrets", "stage": "trust", "key": null},
        "formerSignersSince": null,
        "staleLogIndex": 0,
    });
    let plan = KeyPlan::first(before_encryption()).begin(KeyKind::Secrets);
    assert_eq!(serde_json::json!(plan), stored);
}

#[test]
fn a_lost_key_is_replaced_only_before_it_is_used() {
    let offered = KeyPlan::first(before_encryption())
        .begin(KeyKind::Secrets)
        .with_new_key("lost")
        .with_new_key("new");
    assert_eq!(Vec::from_iter(offered.key_sets.names()), ["new", "first"]);
    assert_eq!(Vec::from_iter(offered.needed()), ["first"]);
    let in_use = offered.advance(Timestamp::UNIX_EPOCH, 0);
    assert_eq!(Vec::from_iter(in_use.needed()), ["new", "first"]);
    assert_eq!(in_use.with_new_key("late").key_sets, in_use.key_sets);
}

#[test]
fn a_users_own_encryption_is_left_alone() {
    let plan = KeyPlan::first(before_encryption());
    let with = |has_own_encryption| {
        NodeReports::from([(
            address(0),
            Some(NodeReport {
                step: 1,
                has_own_encryption,
            }),
        )])
    };
    assert_eq!(
        next_action(Some(&plan), &with(false), address(0)),
        KeyAction::BeginEncrypting
    );
    assert_eq!(
        next_action(Some(&plan), &with(true), address(0)),
        KeyAction::Wait
    );
}
