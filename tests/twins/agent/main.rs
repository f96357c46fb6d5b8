//! The agent's twin.
#![cfg(test)]
