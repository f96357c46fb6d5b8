//! The variables that tell a container where a Service is, such as `KUBERNETES_SERVICE_HOST`.

use plimsoll_node_objects::LinkedService;

use super::expansion::Env;

/// Adds the variables of one Service: Kubernetes' own, and those that imitate Docker's links.
pub fn add(env: &mut Env, service: &LinkedService) {
    let prefix = variable_name(&service.metadata.name);
    let ip = &service.spec.cluster_ip;
    let is_ipv6 = ip.contains(':');
    let url_host = if is_ipv6 {
        format!("[{ip}]")
    } else {
        ip.clone()
    };
    let mut set = |suffix: &str, value: &str| {
        env.insert(format!("{prefix}_{suffix}"), value.into());
    };
    set("SERVICE_HOST", ip);
    for (index, port) in service.spec.ports.iter().enumerate() {
        let number = port.port.to_string();
        let protocol = port.protocol.to_lowercase();
        let url = format!("{protocol}://{url_host}:{number}");
        if index == 0 {
            set("SERVICE_PORT", &number);
            set("PORT", &url);
        }
        if let Some(name) = &port.name {
            set(&format!("SERVICE_PORT_{}", variable_name(name)), &number);
        }
        let link = format!("PORT_{number}_{}", port.protocol);
        set(&format!("{link}_PROTO"), &protocol);
        set(&format!("{link}_PORT"), &number);
        set(&format!("{link}_ADDR"), ip);
        set(&link, &url);
    }
}

fn variable_name(name: &str) -> String {
    name.to_uppercase().replace('-', "_")
}
