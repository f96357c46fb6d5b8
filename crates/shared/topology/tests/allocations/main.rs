//! Tests of a node's allocations, by example and over random histories.

#![cfg(test)]

mod annotation;
mod fixtures;
mod histories;
mod rules;
mod strategies;
