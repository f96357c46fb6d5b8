//! The agent's twin: seeded pods run under our agent and under kubelet, each in a sandbox of its
//! own, and must come out the same.
//!
//! | Job | Modules |
//! |---|---|
//! | Make a case from a seed | [`generate`], [`case`], [`images`] |
//! | Run an agent, and see what it does | [`node`], [`web`], [`record`], [`inside`], [`leftovers`] |
//! | Record its calls to the runtime | [`proxy`], [`protobuf`], [`calls`] |
//! | Wait until both are at rest | [`play`], [`rest`], [`backlog`] |
//! | Make them comparable | [`snapshot`], [`names`] |
//! | Overlook what we intend | [`overlook`], [`excuses`], [`parting`] |
//! | Play many cases, and shrink one that fails | [`run`], [`tally`] |
//! | Hold the generator to the API's schema | [`schema`], [`refusals`] |
#![cfg(test)]
#![recursion_limit = "256"]

mod backlog;
mod calls;
mod case;
mod excuses;
mod generate;
mod images;
mod inside;
mod leftovers;
mod names;
mod node;
mod overlook;
mod parting;
mod play;
mod protobuf;
mod proxy;
mod record;
mod refusals;
mod rest;
mod run;
mod schema;
mod snapshot;
mod tally;
mod web;

#[test]
fn pods_fare_the_same_under_both_agents() {
    run::run(plimsoll_twins::seeds::choose(48, 2000));
}
