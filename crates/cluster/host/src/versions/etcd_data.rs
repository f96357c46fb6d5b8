//! Guarding etcd's data when another minor of etcd is about to open it.
//!
//! etcd converts its data by itself, once every member runs the new minor. It can't go back, or
//! skip a minor.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use plimsoll_model::Version;

use crate::config::HostConfig;
use crate::etcd::database_file;
use crate::state::host_state::HostState;
use crate::state::snapshot::{self, Manifest};

/// Fails if this node's etcd can't open its data. Returns etcd's version if it will convert it.
pub fn check(config: &HostConfig) -> Result<Option<Version>> {
    // If the file tells no version, etcd itself judges it.
    let Some(data) = database_file::cluster_version(database(config).as_ref()) else {
        return Ok(None);
    };
    let program = config.tools.version("etcd")?;
    let path = config.tools.path("etcd")?.display();
    let (data, steps) = (data.without_patch(), program.minors_after(data));
    ensure!(
        steps >= 0,
        "{path} is {program}, which is a downgrade: the data is of etcd {data}. Install that, or \
         restore a snapshot from before the upgrade"
    );
    ensure!(
        steps <= 1,
        "{path} is {program}, which skips a minor: the data is of etcd {data}. Run every \
         control-plane node with etcd {} first",
        data.next_minor()
    );
    Ok((steps == 1).then_some(program))
}

/// Saves a snapshot from the files of a member that is stopped, before etcd `next` opens them.
pub fn save_snapshot(config: &HostConfig, next: Version) -> Result<()> {
    let layout = &config.layout;
    // Restored data has its snapshot already.
    if HostState::load(layout)?.restored {
        return Ok(());
    }
    let file = snapshot::path_before(layout, "etcd", next.without_patch())?;
    let save = || {
        let scratch = snapshot::scratch_beside(&file)?;
        let copy = scratch.path().join(snapshot::DATABASE);
        database_file::copy_as_snapshot(database(config).as_ref(), &copy)?;
        snapshot::write(&file, Manifest::read(config)?, &copy)
    };
    let name = Path::display(&file);
    save().with_context(|| format!("cannot save {name}, so etcd {next} isn't started"))?;
    tracing::info!("saved {name}, since etcd {next} will convert the data");
    Ok(())
}

fn database(config: &HostConfig) -> String {
    format!("{}/member/snap/db", config.etcd_data)
}
