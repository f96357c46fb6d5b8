#![cfg(test)]

mod histories;
mod rules;
mod world;
