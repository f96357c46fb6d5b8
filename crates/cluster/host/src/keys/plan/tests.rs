//! A model of three control-plane nodes, under upgrades, outages, crashes and rotations in a seeded
//! order.

use super::*;

#[derive(Default)]
struct Node {
    is_upgraded: bool,
    /// The keys that its API server runs with, while it runs.
    serving: Option<Uses>,
    report: Option<Report>,
}

struct Model {
    plan: Option<Plan>,
    nodes: [Node; 3],
    /// The key that each Secret is stored with.
    secrets: [Option<String>; 4],
    keys_made: u32,
}

fn address(number: usize) -> IpAddr {
    [192, 0, 2, u8::try_from(number).unwrap()].into()
}

fn released() -> Uses {
    Uses {
        service_accounts: Use::only("first"),
        ..Uses::default()
    }
}

impl Model {
    fn start(&mut self, number: usize) {
        let node = &mut self.nodes[number];
        node.serving = Some(
            self.plan
                .as_ref()
                .filter(|_| node.is_upgraded)
                .map_or_else(released, |it| it.uses.clone()),
        );
        if node.is_upgraded {
            node.report.get_or_insert_default();
        }
    }

    /// With `crashes`, the node dies after it has acted and before it has told etcd.
    fn look(&mut self, number: usize, crashes: bool) {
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
        let (mut plan, mut report) = (self.plan.clone(), node.report);
        match (next(plan.as_ref(), &reports, address(number)), &self.plan) {
            (Next::MakePlan, _) => plan = Some(Plan::first(serving.clone())),
            (Next::BeginEncrypting, Some(old)) => plan = Some(old.begin(Kind::Secrets)),
            (Next::ConsiderRetiring, Some(old)) => plan = Some(old.retire(Kind::ServiceAccounts)),
            (Next::TakeStep, Some(old))
                if old.untried().is_some_and(|change| change.key.is_none()) =>
            {
                self.keys_made += 1;
                plan = Some(old.offer(&self.keys_made.to_string()));
            }
            (Next::TakeStep, Some(old)) => {
                if !serving.will_do_for(&old.uses) {
                    *serving = old.uses.clone();
                }
                report = Some(Report {
                    step: old.step,
                    ..Report::default()
                });
            }
            (Next::Advance, Some(old)) => {
                if old.is_at(Kind::Secrets, Stage::Sign) {
                    self.secrets.fill(serving.secrets.active.clone());
                }
                plan = Some(old.advance(Timestamp::UNIX_EPOCH, 0));
            }
            _ => {}
        }
        if crashes {
            node.serving = None;
        } else {
            (self.plan, node.report) = (plan, report);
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
                            Kind::Secrets
                        } else {
                            Kind::ServiceAccounts
                        });
                    }
                }
                _ => model.look(number, random.u8(..10) == 0),
            }
            model.check();
        }
        for number in 0..3 {
            model.nodes[number].is_upgraded = true;
            model.start(number);
        }
        (0..150).for_each(|turn| model.look(turn % 3, false));
        let plan = model.plan.unwrap();
        assert_eq!(
            (&plan.change, plan.uses.names().count()),
            (&None, 2),
            "seed {seed}"
        );
        assert!(
            model
                .secrets
                .iter()
                .all(|key| key.is_some() && *key == plan.uses.secrets.active),
            "seed {seed}"
        );
    }
}

#[test]
fn a_lost_key_is_replaced_only_before_it_is_used() {
    let offered = Plan::first(released())
        .begin(Kind::Secrets)
        .offer("lost")
        .offer("new");
    assert_eq!(Vec::from_iter(offered.uses.names()), ["new", "first"]);
    assert_eq!(Vec::from_iter(offered.needed()), ["first"]);
    let in_use = offered.advance(Timestamp::UNIX_EPOCH, 0);
    assert_eq!(Vec::from_iter(in_use.needed()), ["new", "first"]);
    assert_eq!(in_use.offer("late").uses, in_use.uses);
}

#[test]
fn a_users_own_encryption_is_left_alone() {
    let plan = Plan::first(released());
    let with = |has_own_encryption| {
        Reports::from([(
            address(0),
            Some(Report {
                step: 1,
                has_own_encryption,
            }),
        )])
    };
    assert_eq!(
        next(Some(&plan), &with(false), address(0)),
        Next::BeginEncrypting
    );
    assert_eq!(next(Some(&plan), &with(true), address(0)), Next::Wait);
}
