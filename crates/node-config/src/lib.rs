//! The flags and configuration files of the node agent.
