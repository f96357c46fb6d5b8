//! The HTTP ports of the node agent.
