//! The node agent's seam to the host: cgroups and systemd.
