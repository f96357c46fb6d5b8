//! The controllers' twin.
#![cfg(test)]
